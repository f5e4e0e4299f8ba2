apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/58002
description: |
  A node stays NotReady because its resourceVersion went backwards.
  A kubelet (1.6.9) logged "there is a meaningful conflict" with a first version above the current one, until etcd's
  leader was changed. Here the kubelet's apiserver reaches an etcd that has lost its newest history; the controller-
  manager uses a healthy one. It does not show how the reporter's etcd came to lose that history.
vars: {version: 1.9.6, controller: node, quorum: ""}
lab:
  kubernetes: "${{ version }}"
  apiservers: [{name: apiserver-1, flags: ["${{ quorum }}"]}, {name: apiserver-2}]
  controllerManagers:
    - name: kcm
      apiserver: apiserver-2
      flags: ["--controllers=${{ controller }}", --node-monitor-period=1s, --node-monitor-grace-period=6s, --v=4]
  nodes:
    - name: worker-1
      apiserver: apiserver-1
      flags: [--node-status-update-frequency=1s]
      cases: [reported, control, quorum-read]
    - name: worker-1
      apiserver: apiserver-1
      config: {nodeStatusUpdateFrequency: 1s, nodeLeaseDurationSeconds: 4}
      cases: [fixed, current]
    - {name: worker-1, apiserver: apiserver-1, start: false, cases: [cgroup-v2]}
  programs:
    # What the 1.9 kubelet does each second, for hosts on which it cannot run.
    - name: heartbeat
      cases: [cgroup-v2]
      command: |
        kubectl --kubeconfig worker-1.kubeconfig proxy --unix-socket=api.sock &
        call() { path=$1; shift; curl -sS --max-time 5 --unix-socket api.sock "http://localhost/api/v1/$path" "$@" | grep -A1 Failure; }
        until curl -so /dev/null --unix-socket api.sock http://localhost/version; do sleep 0.2; done
        call nodes -H 'Content-Type: application/json' -d '{"metadata": {"name": "worker-1"}}'
        while sleep 1; do
          call 'nodes/worker-1?resourceVersion=0'
          call nodes/worker-1/status -X PATCH -H 'Content-Type: application/strategic-merge-patch+json' -d '{"status":
            {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "'"$(date -u +%FT%TZ)"'"}]}}'
        done
  tools: {kubectl: 1.34.3}
rules:
  - name: lost-history
    match: {link: etcd, client: apiserver-1, resource: nodes}
    when: {manual: true}
    fault: {rewind: {versions: 2}}
x-status: &status kubectl --kubeconfig apiserver-2.kubeconfig get --raw /api/v1/nodes/worker-1
steps:
  - {run: curl --version, cases: [cgroup-v2]}
  - expect: {log: kcm, matches: "(?i)controller observed a new node", within: 60s}
  # The history that is lost must be that of a Ready node.
  - expect: {run: *status, contains: '"type":"Ready","status":"True"', within: 20s, throughout: 4s}
  - enable: lost-history
  - {symptom: {log: worker-1, contains: there is a meaningful conflict, within: 15s}, cases: [reported, control, quorum-read, fixed, current]}
  - {symptom: {log: heartbeat, contains: there is a meaningful conflict, within: 15s}, cases: [cgroup-v2]}
  - symptom: {run: *status, contains: '"type":"Ready","status":"Unknown"', within: 15s}
  - disable: lost-history
  - expect: {run: *status, contains: '"type":"Ready","status":"True"', within: 20s}
cases:
  reported: {symptom: present}
  control: {faults: false, symptom: absent}
  cgroup-v2: {symptom: present}
  quorum-read: {description: The thread's advice does not help., vars: {quorum: --etcd-quorum-read=true}, symptom: present}
  fixed: {vars: {version: 1.15.0, controller: nodelifecycle}, symptom: absent}
  current: {vars: {version: 1.34.3, controller: nodelifecycle}, symptom: absent}
