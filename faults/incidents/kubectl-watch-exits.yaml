apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/42552
description: |
  `kubectl get --watch` exits silently, with code 0.
  A server may end a watch at any time, and does after 30 to 60 minutes. kubectl does not start another. This ends one
  at once. It does not show what ended the reporter's.
lab:
  kubernetes: "${{ version }}"
  programs: [{name: watcher, command: exec kubectl get configmaps --watch}]
rules:
  - name: ends
    match: {link: kube, client: watcher, resource: configmaps}
    when: {manual: true, count: 1}
    fault: {watch: close}
steps:
  - expect: {calls: {link: kube, client: watcher, verb: watch}, within: 20s}
  - run: kubectl create configmap first
  - expect: {log: watcher, contains: first, within: 10s}
  - enable: ends
  - symptom: {exited: watcher, exit: 0, within: 5s}
  - expect: {log: watcher, matches: "(?i)error", atMost: 0}
cases:
  reported: {vars: {version: 1.9.6}, symptom: present}
  control: {vars: {version: 1.9.6}, faults: false, symptom: absent}
  current: {vars: {version: 1.34.3}, symptom: present}
