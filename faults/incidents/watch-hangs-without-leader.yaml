apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/89488
description: |
  A watch stays open and silent while its etcd member is cut off from the others.
  The apiserver did not ask etcd to end its watches when there is no leader, so no client had a reason to turn to
  another apiserver. This cuts one member off, which has an apiserver to itself.
  A current apiserver first tries again by itself for 30 s.
vars: {silence: 12s}
lab:
  kubernetes: "${{ version }}"
  etcd: [{}, {}, {}]
  apiservers: [{etcd: etcd-1}, {etcd: etcd-3}]
  programs: [{name: watcher, apiserver: apiserver-2, command: exec kubectl get configmaps --watch}]
rules:
  - name: cut-off
    match: {link: peer, from: etcd-3}
    when: {manual: true}
    fault: partition
steps:
  - moveLeader: etcd-1
  - expect: {run: kubectl create configmap first, within: 20s}
  - expect: {log: watcher, contains: first, within: 20s}
  - enable: cut-off
  - run: kubectl create configmap second
  - symptom: {log: watcher, contains: second, atMost: 0, throughout: 3s}
    cases: [reported, control]
  # etcd ends such watches after three election timeouts without a leader.
  - symptom: {running: watcher, throughout: "${{ silence }}"}
    cases: [reported, fixed, current]
cases:
  reported: {vars: {version: 1.18.2}, symptom: present}
  control: {vars: {version: 1.18.2}, faults: false, symptom: absent}
  fixed: {vars: {version: 1.20.3}, symptom: absent}
  current: {vars: {version: 1.34.3, silence: 60s}, symptom: absent}
