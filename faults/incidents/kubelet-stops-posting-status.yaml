apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/43516
description: |
  A healthy node turns NotReady with "Kubelet stopped posting node status", and does not come back.
  Here the kubelet's open connections fall silent. The 1.9 kubelet never dials again. A current one does once its
  HTTP/2 pings go unanswered, but not if only its heartbeats hang. The reporter later tied such stalls to a hung cloud
  API: this shows the effect of a stalled heartbeat, and not that cause.
vars: {version: 1.9.6, controller: node}
lab:
  kubernetes: "${{ version }}"
  controllerManagers:
    - name: kcm
      flags: ["--controllers=${{ controller }}", --node-monitor-period=1s, --node-monitor-grace-period=5s, --v=4]
  nodes:
    - {name: worker-1, flags: [--node-status-update-frequency=1s], cases: [reported, control]}
    - name: worker-1
      config: {nodeStatusUpdateFrequency: 2s, nodeLeaseDurationSeconds: 8}
      # By default the ping check takes 45 s.
      env: {HTTP2_READ_IDLE_TIMEOUT_SECONDS: "7", HTTP2_PING_TIMEOUT_SECONDS: "3"}
      cases: [fixed, hung-heartbeats]
    - {name: worker-1, start: false, cases: [cgroup-v2]}
  programs:
    # What the 1.9 kubelet does each second over its one connection, for hosts on which it cannot run.
    - name: heartbeat
      cases: [cgroup-v2]
      env: {HTTP2_READ_IDLE_TIMEOUT_SECONDS: "0"}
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
  - name: stall
    match: {link: kube, client: "system:node:worker-1"}
    when: {manual: true}
    fault: {partition: {mode: blackhole, connections: existing}}
    cases: [reported, control, cgroup-v2, fixed]
  - name: stall
    match: {link: kube, client: "system:node:worker-1", verb: write, resource: [leases, nodes]}
    when: {manual: true}
    fault: hang
    cases: [hung-heartbeats]
x-status: &status kubectl get --raw /api/v1/nodes/worker-1
steps:
  - {run: curl --version, cases: [cgroup-v2]}
  - expect: {log: kcm, matches: "(?i)controller observed a new node", within: 60s}
  - expect: {run: *status, contains: '"type":"Ready","status":"True"', within: 20s, throughout: 3s}
  - enable: stall
  - symptom: {log: kcm, contains: "hasn't been updated", within: 15s}
    cases: [reported, control, cgroup-v2, hung-heartbeats]
  # The fixed kubelet is lost too, until it dials again.
  - {expect: {log: kcm, contains: "hasn't been updated", within: 15s}, cases: [fixed]}
  - sleep: 15s
  - symptom: {run: *status, matches: '"type":"Ready","status":"Unknown"[^}]*Kubelet stopped posting node status', throughout: 5s}
  - disable: stall
  - expect: {run: *status, contains: '"type":"Ready","status":"True"', within: 30s}
cases:
  reported: {symptom: present}
  control: {faults: false, symptom: absent}
  cgroup-v2: {symptom: present}
  fixed: {vars: {version: 1.34.3, controller: nodelifecycle}, symptom: absent}
  hung-heartbeats: {vars: {version: 1.34.3, controller: nodelifecycle}, symptom: present}
