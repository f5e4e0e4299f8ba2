apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/pull/126671
description: |
  An apiserver exits if etcd fails it for a moment while it starts.
  It gave its first check of the Services' addresses and ports one try. This fails the calls on those ranges for 15 s.
lab:
  kubernetes: "${{ version }}"
rules:
  - name: ranges-fail
    match: {link: etcd, key: "/registry/ranges/*"}
    when: {manual: true, trigger: {link: etcd, key: "/registry/ranges/*"}, for: 15s}
    fault: {error: request-timed-out}
steps:
  - kill: apiserver-1
  - enable: ranges-fail
  - {start: apiserver-1, mayFail: true}
  - symptom: {log: apiserver-1, contains: unable to perform initial IP and Port allocation check}
  - symptom: {exited: apiserver-1}
cases:
  reported: {vars: {version: 1.30.3}, symptom: present}
  control: {vars: {version: 1.30.3}, faults: false, symptom: absent}
  fixed: {vars: {version: 1.34.3}, symptom: absent}
