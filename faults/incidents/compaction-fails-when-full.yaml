apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/94029
description: |
  A full etcd cannot be compacted, which is what would free it.
  The apiserver writes a marker before each compaction, and a full etcd refuses that write. This refuses only that
  write. It does not show a really full etcd, which refuses all other puts too.
lab:
  kubernetes: "${{ version }}"
  apiservers: [{flags: [--etcd-compaction-interval=2s]}]
rules:
  - name: full
    match: {link: etcd, method: Txn, key: compact_rev_key}
    when: {manual: true}
    fault: {error: no-space}
steps:
  - enable: full
  - symptom: {log: apiserver-1, matches: "compact failed: etcdserver: mvcc: database space exceeded", within: 8s}
  - expect: {calls: {link: etcd, method: Txn, key: compact_rev_key}}
cases:
  reported: {vars: {version: 1.15.0}, symptom: present}
  control: {vars: {version: 1.15.0}, faults: false, symptom: absent}
  current: {vars: {version: 1.34.3}, symptom: present}
