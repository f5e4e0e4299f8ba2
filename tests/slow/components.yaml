apiVersion: kubefault/v1
kind: Scenario
description: Steps stop and start each kind of component, and a jailed kubelet is confined.
lab:
  etcd: [3.5.16, 3.5.16, 3.5.16]
  apiservers: [{name: apiserver-1}, {name: apiserver-2}]
  nodes: [{name: jailed, apiserver: apiserver-1, start: false, config: {nodeLeaseDurationSeconds: 4, maxPods: 7}}]
steps:
  - kill: [etcd-1, etcd-2]
  - expect: {exited: etcd-1, exit: 137}
  - expect: {run: etcdctl --command-timeout=1s put k v, exit: 1}
  - start: [etcd-1, etcd-2]
  - expect: {run: kubectl get configmap a || kubectl create configmap a, within: 90s}

  - kill: apiserver-2
  - expect: {run: kubectl get configmap a && kubectl get configmap a, proxy: true}
  - start: apiserver-2
  - expect: {run: kubectl --kubeconfig apiserver-2.kubeconfig get configmap a}

  - start: jailed
  - restart: jailed
  - expect: {run: "kubectl get node jailed -o jsonpath={.status.capacity.pods}", matches: ^7$}
  - expect: {calls: {link: kube, client: "system:node:jailed", source: 127.0.1.1, listener: kube-1}}
  - run: |
      set -ex
      for process in $(grep -l 'hostname-override=jaile[d]' /proc/[0-9]*/cmdline); do pid=${process%/cmdline}; done
      grep '^Uid:' $pid/status | grep -v '[[:space:]]0[[:space:]]'
      test "$(wc -l < $pid/net/route)" -le 1
      test "$(readlink $pid/ns/net)" != "$(readlink /proc/self/ns/net)"
      # Only its own scratch file systems can be written.
      test -z "$(grep '^[^ ]* [^ ]* [^ ]* [^ ]* [^ ]* rw' $pid/mountinfo | grep -v ' - tmpfs ')"
