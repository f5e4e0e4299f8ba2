apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/44887
description: |
  Two controller-managers lead at once.
  A renewal had no deadline, so a leader whose call hung never learnt that it had lost. The timings are scaled down. The
  two differ only in their host names, so this needs user namespaces.
x-flags: &flags
  - --controllers=ttl
  - --leader-elect=true
  - --leader-elect-lease-duration=6s
  - --leader-elect-renew-deadline=4s
  - --leader-elect-retry-period=1s
lab:
  kubernetes: "${{ version }}"
  controllerManagers:
    - {name: first, hostname: first, flags: *flags}
    - {name: second, hostname: second, flags: *flags, start: false}
rules:
  - name: hung-lock
    match: {link: kube, client: first, resource: [endpoints, leases], name: kube-controller-manager}
    when: {manual: true}
    fault: hang
steps:
  - expect: {log: first, matches: "(?i)successfully acquired lease", within: 30s}
  - enable: hung-lock
  - start: second
  - symptom: {log: second, matches: "(?i)successfully acquired lease", within: 15s}
    cases: [reported, control]
  - expect: {log: second, matches: "(?i)successfully acquired lease", within: 15s}
    cases: [fixed]
  - symptom: {running: first, throughout: 5s}
    cases: [reported, fixed]
cases:
  reported: {vars: {version: 1.9.6}, symptom: present}
  control: {vars: {version: 1.9.6}, faults: false, symptom: absent}
  fixed: {vars: {version: 1.22.4}, symptom: absent}
