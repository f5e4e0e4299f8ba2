apiVersion: kubefault/v1
kind: Plan
description: |
  etcd has lost its quorum. Writes and consistent reads time out, and watches that need a leader end.
  Unlike in a real outage, the apiserver's health probes still pass.
rules:
  - name: no-new-watches
    match: {link: etcd, header: {hasleader: "true"}}
    fault: {error: no-leader}
  - name: calls-time-out
    match: {link: etcd, method: [Range, Txn, Put, DeleteRange, LeaseGrant], not: {serializable: true}}
    fault: timeout
  - name: watches-end
    match: {link: etcd, header: {hasleader: "true"}}
    when: {after: 3s}
    fault: {watch: {error: no-leader}}
