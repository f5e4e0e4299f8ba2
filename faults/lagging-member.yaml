apiVersion: kubefault/v1
kind: Plan
description: The first etcd member applies changes 3 seconds late, so its watches and consistent reads do too.
rules:
  - name: late-events
    match: {link: etcd, listener: etcd-1}
    fault: {watch: {lag: 3s}}
  - name: late-reads
    match: {link: etcd, listener: etcd-1, verb: read, serializable: false}
    fault: {delay: 3s}
