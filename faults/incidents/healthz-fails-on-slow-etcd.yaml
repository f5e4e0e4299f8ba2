apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/98557
description: |
  /healthz says "etcd failed" although etcd is only slow.
  The apiserver gives its etcd check 2 s, and a failed probe gets it restarted. This shows the failed check at 2.5 s,
  and that longer limits survive it. It does not show the restart, which is the kubelet's doing.
vars: {version: 1.34.3, health: "", ready: ""}
lab:
  kubernetes: "${{ version }}"
  apiservers: [{flags: ["${{ health }}", "${{ ready }}"]}]
rules:
  - name: slow-probe
    match: {link: etcd, key: /registry/health}
    when: {manual: true}
    fault: {delay: 2500ms}
steps:
  - enable: slow-probe
  - symptom: {run: kubectl get --raw /healthz, contains: "[-]etcd failed", within: 10s}
  - disable: slow-probe
  - expect: {run: kubectl get --raw /healthz, matches: ^ok$, within: 20s}
cases:
  reported: {vars: {version: 1.20.3}, symptom: present}
  control: {vars: {version: 1.20.3}, faults: false, symptom: absent}
  current: {symptom: present}
  longer-limits: {vars: {health: --etcd-healthcheck-timeout=5s, ready: --etcd-readycheck-timeout=5s}, symptom: absent}
