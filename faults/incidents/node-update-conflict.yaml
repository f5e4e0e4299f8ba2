apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/coreos/coreos-kubernetes/issues/898
description: |
  A new worker's update meets a conflict, and then its Node is not found.
  Workers (1.6.4) registered and then logged "not found", while the apiserver logged a conflict and a PUT got 409.
  This shows both halves, and that the first does not cause the second: the conflict is harmless, and the Node goes only
  when it is deleted, as the report's node controller did. It does not show why that was, probably a failed cloud lookup.
vars: {version: 1.9.6}
lab:
  kubernetes: "${{ version }}"
  apiservers: [{flags: [--v=4]}]
  nodes:
    - {name: worker-1, flags: [--node-status-update-frequency=1s], cases: [reported, control]}
    - {name: worker-1, config: {nodeStatusUpdateFrequency: 1s, nodeLeaseDurationSeconds: 4}, cases: [current]}
    - {name: worker-1, start: false, cases: [cgroup-v2]}
  tools: {kubectl: 1.34.3}
rules:
  - name: race
    match: {link: etcd, verb: update, resource: nodes}
    when: {manual: true, count: 1}
    fault: conflict
steps:
  - run: |
      echo '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "worker-1"}}' |
        kubectl --kubeconfig worker-1.kubeconfig create --validate=false -f -
    cases: [cgroup-v2]
  # The kubelet is stopped meanwhile, so that the one conflict is the fault's, and hits the update below.
  - {kill: worker-1, cases: [reported, control, current]}
  - enable: race
  # Like a controller's update, it sends the resourceVersion that it read.
  - symptom:
      run: |
        kubectl get node worker-1 -o json | kubectl label --local -f - touched=yes -o json |
          kubectl replace --validate=false -f -
      contains: the object has been modified
  - symptom: {log: apiserver-1, contains: "failed because of a conflict, going to retry", within: 2s}
  - {start: worker-1, cases: [reported, control, current]}
  - expect: {run: kubectl get node worker-1, throughout: 3s}

  - run: kubectl delete node worker-1
  - expect: {log: worker-1, matches: 'nodes \\?"worker-1\\?" not found', within: 15s}
    cases: [reported, control, current]
  - expect: {run: kubectl --kubeconfig worker-1.kubeconfig get node worker-1, contains: not found, throughout: 3s}
cases:
  reported: {symptom: present}
  control: {faults: false, symptom: absent}
  cgroup-v2: {symptom: present}
  current: {vars: {version: 1.34.3}, symptom: present}
