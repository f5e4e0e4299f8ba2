apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/etcd-io/etcd/issues/14893
description: |
  A healthy leader steps down when a follower's network comes back.
  While it was cut off, the follower called one election after another, and so returns with a higher term. With
  `--pre-vote`, which is the default from 3.5 on, it first asks whether it could win.
x-member: &member {version: "${{ version }}", flags: ["${{ flag }}"]}
vars: {flag: ""}
lab: {etcd: [*member, *member, *member], apiservers: []}
rules:
  - name: cut-off
    match: {link: peer, from: follower}
    when: {manual: true}
    fault: partition
steps:
  - moveLeader: etcd-1
  - enable: cut-off
  - wait: {log: etcd-2, contains: is starting a new election, atLeast: 2, within: 8s}
  - run: ETCDCTL_ENDPOINTS=$(cat etcd-1.endpoint) etcdctl put still works
  - expect: {log: etcd-1, contains: lost leader, atMost: 0}
  - disable: cut-off
  - symptom: {log: etcd-1, contains: lost leader, within: 8s}
cases:
  reported: {vars: {version: 3.4.16}, symptom: present}
  control: {vars: {version: 3.4.16}, faults: false, symptom: absent}
  pre-vote: {vars: {version: 3.4.16, flag: --pre-vote}, symptom: absent}
  fixed: {vars: {version: 3.5.16}, symptom: absent}
