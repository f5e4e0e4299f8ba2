apiVersion: kubefault/v1
kind: Scenario
description: kubeadm installs kube-proxy. The target is `kubeadm`.
lab:
  kubernetes: "${{ version }}"
  apiservers: [{flags: [--allow-privileged]}]
  tools: {kubeadm: "${{ version }}"}
  programs:
    - name: kubeadm
      command: >-
        kubeadm init phase addon kube-proxy --kubeconfig "$KUBECONFIG"
        --kubernetes-version v${{ version }} --apiserver-advertise-address 192.0.2.1
steps:
  - expect: {exited: kubeadm, exit: 0, within: 30s}
cases:
  old: {vars: {version: 1.29.4}}
  fixed: {vars: {version: 1.30.3}}
