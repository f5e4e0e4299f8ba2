apiVersion: kubefault/v1
kind: Plan
rules:
  - name: short-watches
    match: {link: kube, resource: pods}
    fault: {watch: timeout}
