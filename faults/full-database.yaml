apiVersion: kubefault/v1
kind: Plan
description: etcd has reached its quota. Reads and deletes still work.
rules:
  - name: no-space
    match: {link: etcd, method: [Put, Txn, LeaseGrant], not: {verb: [read, delete]}}
    fault: {error: no-space}
