apiVersion: kubefault/v1
kind: Plan
description: etcd's disk is slow. Writes take long, and consistent reads wait behind them.
rules:
  - name: slow-writes
    match: {link: etcd, method: [Txn, Put, DeleteRange, LeaseGrant]}
    fault: {delay: {p50: 150ms, p99: 2s}}
  - name: slow-reads
    optional: true  # a recent apiserver serves most reads from its cache
    match: {link: etcd, method: Range, serializable: false}
    fault: {delay: {p50: 20ms, p99: 1s}}
