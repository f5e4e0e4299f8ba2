apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/90217
description: |
  A webhook that may be ignored hangs, and the controller-manager loses its leadership.
  The webhook also reviews Leases, and the apiserver waits for it longer than a renewal may take. The timings of the
  election are scaled down. It is safe with a timeout that leaves time to renew.
vars: {timeout: 10s}
lab:
  kubernetes: "${{ version }}"
  webhooks: [{name: policy, resources: [leases], failurePolicy: Ignore, timeout: "${{ timeout }}"}]
  controllerManagers:
    - name: kcm
      flags:
        - --controllers=ttl
        - --leader-elect=true
        - --leader-elect-lease-duration=8s
        - --leader-elect-renew-deadline=6s
        - --leader-elect-retry-period=1s
rules:
  - name: hangs
    match: {link: webhook}
    when: {manual: true}
    fault: hang
steps:
  - expect: {log: kcm, matches: "(?i)successfully acquired lease", within: 30s}
  - enable: hangs
  - symptom: {log: kcm, contains: leaderelection lost, within: 14s}
cases:
  reported: {vars: {version: 1.18.2}, symptom: present}
  control: {vars: {version: 1.18.2}, faults: false, symptom: absent}
  current: {vars: {version: 1.34.3}, symptom: present}
  short-timeout: {vars: {version: 1.34.3, timeout: 1s}, symptom: absent}
