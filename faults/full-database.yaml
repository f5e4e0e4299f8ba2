apiVersion: kubefault/v1
kind: Plan
description: etcd has reached its quota. Reads and deletes still work.
rules:
  - name: no-space
    match: {link: etcd, verb: [create, update]}
    fault: {error: no-space}
