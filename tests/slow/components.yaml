apiVersion: kubefault/v1
kind: Scenario
description: Steps stop and start each kind of component, and a jailed kubelet is confined.
lab:
  etcd: [{name: etcd-1}, {name: etcd-2}, {name: etcd-3}]
  apiservers: [{name: apiserver-1}, {name: apiserver-2}]
  nodes: [{name: jailed, apiserver: apiserver-1, start: false, config: {nodeLeaseDurationSeconds: 4, maxPods: 7}}]
steps:
  - kill: [etcd-1, etcd-2]
  - expect: {exited: etcd-1, exit: 137}
  - expect: {run: etcdctl --command-timeout=1s put k v, exit: 1}
  - start: [etcd-1, etcd-2]
  - expect: {run: kubectl create configmap a, within: 60s}

  - kill: apiserver-2
  - expect: {run: kubectl get configmap a && kubectl get configmap a, proxy: true}
  - start: apiserver-2
  - expect: {run: kubectl --kubeconfig apiserver-2.kubeconfig get configmap a}

  - start: jailed
  - restart: jailed
  - expect: {run: "kubectl get node jailed -o jsonpath={.status.capacity.pods}", matches: ^7$}
  - expect: {calls: {link: kube, client: "system:node:jailed", source: 127.0.1.1, listener: kube-1}}
  - run: |
      set -e
      for process in $(grep -l 'hostname-override=jaile[d]' /proc/[0-9]*/cmdline); do pid=${process%/cmdline}; done
      grep '^Uid:' $pid/status | grep -v '[[:space:]]0[[:space:]]'
      test "$(grep -c : $pid/net/dev)" = "$(grep -c ' lo:\|tunl0:\|sit0:' $pid/net/dev)"
      test "$(readlink $pid/ns/net)" != "$(readlink /proc/self/ns/net)"
      # Only its own four scratch file systems can be written.
      test "$(cut -d' ' -f5,6 $pid/mountinfo | grep ' rw' | cut -d' ' -f1 | sort | xargs)" = '/run /tmp /var/lib /var/log'
