apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/52498
description: |
  After an etcd member restarts, nodes stay NotReady for good.
  Three masters (1.7.5) stood behind a balancer that hashes on the client's address. Kubelets logged "there is a
  meaningful conflict" with a first version below the current one, and restarts did not help. Here a member really
  restarts, and then the apiserver that the kubelet is hashed to misses node events, so that its watch cache stays behind.
  It does not show that the reporter's etcd lost events, although etcd 3.2.16 fixed a bug of that kind.
vars: {version: 1.9.6, controller: node, cache: ""}
lab:
  kubernetes: "${{ version }}"
  etcd: [{name: etcd-1, version: 3.2.21}, {name: etcd-2, version: 3.2.21}, {name: etcd-3, version: 3.2.21}]
  apiservers:
    - {name: apiserver-1, flags: ["${{ cache }}"]}
    - {name: apiserver-2, flags: ["${{ cache }}"]}
    - {name: apiserver-3, flags: ["${{ cache }}"]}
  # An address ending in .2 hashes to apiserver-1, and one ending in .3 to apiserver-2.
  balance: source-hash
  controllerManagers:
    - name: kcm
      address: 127.0.0.3
      flags: ["--controllers=${{ controller }}", --node-monitor-period=1s, --node-monitor-grace-period=8s, --v=4]
  nodes:
    - name: worker-1
      address: 127.0.0.2
      flags: [--node-status-update-frequency=1s]
      cases: [reported, control, no-watch-cache]
    - name: worker-1
      address: 127.0.0.2
      config: {nodeStatusUpdateFrequency: 1s, nodeLeaseDurationSeconds: 4}
      cases: [fixed, current]
    - {name: worker-1, address: 127.0.0.2, start: false, cases: [cgroup-v2]}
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
  - name: lost-events
    match: {link: etcd, client: apiserver-1, resource: nodes}
    when: {manual: true}
    fault: {watch: {mode: drop, heal: none}}
    # Without its cache, an apiserver may have no watch to lose events from.
    optional: true
x-status: &status kubectl --kubeconfig apiserver-2.kubeconfig get --raw /api/v1/nodes/worker-1
steps:
  - {run: curl --version, cases: [cgroup-v2]}
  - expect: {log: kcm, matches: "(?i)controller observed a new node", within: 60s}
  # The restart comes first, since a reconnect can heal the cache.
  - restart: etcd-2
  - expect: {run: *status, contains: '"type":"Ready","status":"True"', within: 30s, throughout: 2s}
  - enable: lost-events
  - symptom: {run: *status, contains: '"type":"Ready","status":"Unknown"', within: 20s}
  - symptom: {log: worker-1, contains: there is a meaningful conflict}
    cases: [reported, control, no-watch-cache, fixed, current]
  - {symptom: {log: heartbeat, contains: there is a meaningful conflict}, cases: [cgroup-v2]}
  - {expect: {fired: lost-events}, cases: [reported, cgroup-v2, fixed]}
  # It stays so when no more events are lost.
  - disable: lost-events
  - symptom: {run: *status, contains: '"type":"Ready","status":"Unknown"', throughout: 5s}
cases:
  reported: {symptom: present}
  control: {faults: false, symptom: absent}
  cgroup-v2: {symptom: present}
  no-watch-cache: {vars: {cache: --watch-cache=false}, symptom: absent}
  fixed: {vars: {version: 1.15.0, controller: nodelifecycle}, symptom: absent}
  current: {vars: {version: 1.34.3, controller: nodelifecycle}, symptom: absent}
