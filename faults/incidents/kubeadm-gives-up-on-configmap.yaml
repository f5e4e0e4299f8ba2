apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubeadm/issues/3022
description: |
  kubeadm gives up when one create of a ConfigMap fails.
  A control plane that is still settling can fail any call once. kubeadm retries from 1.30 on. This fails one create
  in the phase that installs kube-proxy. It does not show a whole `kubeadm init`.
lab:
  kubernetes: "${{ version }}"
  apiservers: [{flags: [--allow-privileged]}]
  tools: {kubeadm: "${{ version }}"}
rules:
  - name: one-error
    match: {link: kube, verb: create, resource: configmaps, namespace: kube-system}
    when: {manual: true, count: 1}
    fault: {error: internal}
steps:
  - enable: one-error
  - symptom:
      run: >-
        kubeadm init phase addon kube-proxy --kubeconfig "$KUBECONFIG"
        --kubernetes-version v${{ version }} --apiserver-advertise-address 192.0.2.1
      proxy: true
      contains: unable to create ConfigMap
  - symptom: {run: kubectl --namespace kube-system get daemonset kube-proxy, contains: NotFound}
cases:
  reported: {vars: {version: 1.29.4}, symptom: present}
  control: {vars: {version: 1.29.4}, faults: false, symptom: absent}
  fixed: {vars: {version: 1.30.3}, symptom: absent}
  current: {vars: {version: 1.34.3}, symptom: absent}
