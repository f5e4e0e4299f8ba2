apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubeadm/issues/937
description: |
  kubeadm dies because one write of its Node times out in etcd.
  On slow cloud disks, `kubeadm init` 1.9.7 sometimes ended with "error marking master: etcdserver: request timed out".
  This shows that one such timeout still ends the real kubeadm, since neither it nor the apiserver retries. It survives
  only if the apiserver gives up first. It does not show the words "error marking master": kubeadm 1.9 is not to be had.
vars: {apiserverFlag: ""}
lab:
  kubernetes: "${{ version }}"
  apiservers: [{flags: ["${{ apiserverFlag }}"]}]
  tools: {kubeadm: "${{ version }}"}
rules:
  - name: slow-disk
    match: {link: etcd, verb: update, resource: nodes}
    when: {manual: true, count: 1}
    fault: timeout
steps:
  # kubeadm reads /etc/kubernetes, so it gets a root folder of its own. That takes a user namespace.
  - run: unshare --map-root-user true || exit 126
  - run: |
      mkdir -p root/etc/kubernetes && cp "$KUBECONFIG" root/etc/kubernetes/admin.conf
      cat > root/kubeadm.yaml <<END
      apiVersion: kubeadm.k8s.io/${{ configVersion }}
      kind: InitConfiguration
      localAPIEndpoint: {advertiseAddress: 192.0.2.1}
      nodeRegistration: {name: master, criSocket: "unix:///run/none.sock"}
      ---
      apiVersion: kubeadm.k8s.io/${{ configVersion }}
      kind: ClusterConfiguration
      kubernetesVersion: v${{ version }}
      END
      kubectl create -f - <<END
      {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "master", "labels": {"kubernetes.io/hostname": "master"}}}
      END
  - enable: slow-disk
  - symptom:
      run: unshare --map-root-user kubeadm --rootfs root init phase mark-control-plane --config /kubeadm.yaml
      matches: "(?i)error patching node.*etcdserver: request timed out"
      exit: 1
  - symptom: {run: kubectl get node master --show-labels, contains: node-role.kubernetes.io, atMost: 0}
cases:
  reported: {vars: {version: 1.17.2, configVersion: v1beta2}, symptom: present}
  control: {vars: {version: 1.17.2, configVersion: v1beta2}, faults: false, symptom: absent}
  current: {vars: {version: 1.34.3, configVersion: v1beta4}, symptom: present}
  short-request-timeout:
    vars: {version: 1.34.3, configVersion: v1beta4, apiserverFlag: --request-timeout=5s}
    symptom: absent
