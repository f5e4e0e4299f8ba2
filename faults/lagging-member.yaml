apiVersion: kubefault/v1
kind: Plan
description: |
  The first etcd member applies changes 3 seconds late. So its watches, its consistent reads and its answers to writes
  are late, and its serializable reads are old.
rules:
  - name: late-events
    match: {link: etcd, listener: etcd-1}
    fault: {watch: {lag: 3s}}
  - name: late-reads
    optional: true  # a recent apiserver serves most reads from its cache
    match: {link: etcd, listener: etcd-1, verb: read, serializable: false}
    fault: {delay: 3s}
  - name: late-replies
    match: {link: etcd, listener: etcd-1, method: [Txn, Put, DeleteRange, LeaseGrant]}
    fault: {delay: {duration: 3s, phase: response}}
  - name: old-reads
    description: An apiserver makes no such read.
    optional: true
    match: {link: etcd, listener: etcd-1, verb: read, serializable: true}
    fault: {stale: {age: 3s}}
