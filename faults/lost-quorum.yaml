apiVersion: kubefault/v1
kind: Plan
description: |
  etcd has lost its quorum. Writes and consistent reads time out, and watches that need a leader end.
  Unlike in a real outage, the apiserver's health probes still pass.
rules:
  - name: no-new-watches
    description: It takes a member an election timeout or two to miss its leader.
    match: {link: etcd, header: {hasleader: "true"}}
    when: {after: 2s}
    fault: {error: no-leader}
  - name: writes-wait
    description: From then on a write gets an error that etcd's client hides, until the caller's own deadline.
    match: {link: etcd, method: [Txn, Put, DeleteRange]}
    when: {after: 2s}
    fault: hang
  - name: calls-time-out
    match: {link: etcd, method: [Range, Txn, Put, DeleteRange, LeaseGrant], not: {serializable: true}}
    fault: timeout
  - name: watches-end
    match: {link: etcd, header: {hasleader: "true"}}
    when: {after: 4s}
    fault: {watch: {error: no-leader}}
