apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/85221
description: |
  A node is declared lost while its kubelet renews its Lease all along.
  The node controller goes by its own cache of Leases, so a stalled watch looks like dead nodes. This holds that watch
  beside a real kubelet, which flaps back at once. It does not show why the reporter's watch stalled.
lab:
  kubernetes: "${{ version }}"
  controllerManagers:
    - {name: kcm, flags: [--controllers=nodelifecycle, --node-monitor-period=1s, --node-monitor-grace-period=5s, --v=4]}
  nodes: [{name: worker-1, config: {nodeStatusUpdateFrequency: 2s, nodeStatusReportFrequency: 5m, nodeLeaseDurationSeconds: 4}}]
rules:
  - name: stalled-watch
    match: {link: kube, client: kcm, resource: leases}
    when: {manual: true}
    fault: {watch: hold}
steps:
  - expect: {log: kcm, matches: "(?i)controller observed a new node", within: 60s}
  - expect: {run: kubectl get node worker-1, contains: " Ready", within: 20s, throughout: 3s}
  - enable: stalled-watch
  - symptom: {log: kcm, contains: "hasn't been updated", within: 15s}
  - expect: {calls: {link: kube, client: "system:node:worker-1", verb: update, resource: leases}, atLeast: 3}
  - disable: stalled-watch
  - expect: {run: kubectl get node worker-1, contains: " Ready", within: 20s}
cases:
  reported: {vars: {version: 1.20.3}, symptom: present}
  control: {vars: {version: 1.20.3}, faults: false, symptom: absent}
  current: {vars: {version: 1.34.3}, symptom: present}
