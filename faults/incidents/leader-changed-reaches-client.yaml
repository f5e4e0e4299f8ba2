apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubeadm/issues/1843
description: |
  A read fails with "etcdserver: leader changed".
  Joining a control-plane node makes etcd elect a leader, and a read in flight failed all the way to the client.
  This shows that one such error reaches kubectl up to 1.22, and is retried from 1.23 on. It does not show the join.
lab:
  kubernetes: "${{ version }}"
rules:
  - name: election
    match: {link: etcd, verb: get, resource: configmaps, name: kubeadm-config, serializable: false}
    when: {manual: true, count: 1}
    fault: {error: leader-changed}
steps:
  - run: kubectl create configmap kubeadm-config
  - enable: election
  - symptom: {run: kubectl get configmap kubeadm-config, contains: "etcdserver: leader changed"}
cases:
  reported: {vars: {version: 1.22.4}, symptom: present}
  control: {vars: {version: 1.22.4}, faults: false, symptom: absent}
  fixed: {vars: {version: 1.23.5}, symptom: absent}
  current: {vars: {version: 1.34.3}, symptom: absent}
