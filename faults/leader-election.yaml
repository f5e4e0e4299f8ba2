apiVersion: kubefault/v1
kind: Plan
description: Every 30 seconds etcd spends 2 seconds on electing a leader. Reads fail, and writes stall.
rules:
  - name: reads-fail
    optional: true  # a recent apiserver serves most reads from its cache
    match: {link: etcd, method: Range, serializable: false}
    when: {for: 2s, every: 30s}
    fault: {error: leader-changed}
  - name: writes-stall
    match: {link: etcd, verb: write}
    when: {for: 2s, every: 30s}
    fault: hang
