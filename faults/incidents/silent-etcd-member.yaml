apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/128812
description: |
  Requests time out after the machine of one etcd member of three is switched off, though etcd keeps its quorum.
  The apiserver goes on sending a third of its calls to that member until a keepalive fails. This cuts the member off
  from its peers and its clients.
lab:
  kubernetes: "${{ version }}"
  etcd: [{}, {}, {}]
rules:
  - name: no-peers
    match: {link: peer, from: etcd-3}
    when: {manual: true}
    fault: partition
  - name: no-clients
    match: {link: etcd, upstream: etcd-3}
    when: {manual: true}
    fault: partition
x-reads: &reads for try in 1 2 3; do kubectl get configmap probe --request-timeout=2s || exit; done
steps:
  - moveLeader: etcd-1
  - run: kubectl create configmap probe
  - enable: [no-peers, no-clients]
  - run: ETCDCTL_ENDPOINTS=$(cat etcd-1.endpoint) etcdctl put still works
  - symptom: {run: *reads, matches: "(?i)timeout|deadline exceeded", exit: 1, within: 5s}
cases:
  reported: {vars: {version: 1.34.3}, symptom: present}
  control: {vars: {version: 1.34.3}, faults: false, symptom: absent}
