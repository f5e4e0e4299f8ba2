apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/pull/98059
description: |
  One hung call costs the controller-manager its leadership.
  A renewal of the Lease had as long as the whole renew deadline, so there was no time for a second try. This hangs one
  renewal, with all timings scaled down. It does not show what hung the call in the field.
lab:
  kubernetes: "${{ version }}"
  controllerManagers:
    - name: kcm
      flags:
        - --controllers=ttl
        - --leader-elect=true
        - --leader-elect-lease-duration=6s
        - --leader-elect-renew-deadline=4s
        - --leader-elect-retry-period=1s
rules:
  - name: hung-renewal
    match: {link: kube, client: kcm, verb: update, resource: leases, name: kube-controller-manager}
    when: {manual: true, count: 1}
    fault: hang
steps:
  - expect: {log: kcm, matches: "(?i)successfully acquired lease", within: 30s}
  - enable: hung-renewal
  - symptom: {log: kcm, contains: leaderelection lost, within: 10s}
  - symptom: {exited: kcm, exit: 255, within: 2s}
cases:
  reported: {vars: {version: 1.20.3}, symptom: present}
  control: {vars: {version: 1.20.3}, faults: false, symptom: absent}
  fixed: {vars: {version: 1.21.2}, symptom: absent}
  current: {vars: {version: 1.34.3}, symptom: absent}
