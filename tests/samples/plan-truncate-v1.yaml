# Both forms of `truncate`. Never edit it: later releases have to open it as it is.
apiVersion: kubefault/v1
kind: Plan
rules:
  - {name: size, match: {link: etcd, verb: list}, fault: {truncate: 64KiB}}
  - {name: share, match: {link: kube, verb: list}, fault: {truncate: 12.5%}}
