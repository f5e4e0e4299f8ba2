apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/73277
description: |
  A client logs an error for each of its watches when the apiserver closes its connection with GOAWAY.
  Nothing is wrong, and the watches start again. The fix takes that for an ordinary end.
lab:
  kubernetes: "${{ version }}"
  controllerManagers: [{name: kcm, flags: [--controllers=ttl], start: false}]
rules:
  - name: goes-away
    match: {link: kube, client: kcm}
    when: {manual: true, for: 1s}
    fault: {goaway: {code: NO_ERROR}}
steps:
  - start: kcm
  - expect: {calls: {link: kube, client: kcm, verb: watch, resource: nodes}, within: 30s}
  - run: kubectl get nodes
  - enable: goes-away
  - symptom: {log: kcm, contains: "Unable to decode an event from the watch stream: http2: server sent GOAWAY", within: 5s}
cases:
  reported: {vars: {version: 1.9.6}, symptom: present}
  control: {vars: {version: 1.9.6}, faults: false, symptom: absent}
  fixed: {vars: {version: 1.20.3}, symptom: absent}
