apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/k3s-io/k3s/issues/5946
description: |
  No namespace can be deleted while the metrics API is down.
  The namespace controller has to know every resource before it lets a namespace go. That is as designed. A current
  apiserver remembers an API's resources through an outage, so there it shows only after the apiserver has restarted.
lab:
  kubernetes: "${{ version }}"
  aggregatedAPIs: [{name: metrics-server, apiVersion: metrics.k8s.io/v1beta1, resource: pods}]
  controllerManagers: [{name: kcm, flags: [--controllers=namespace]}]
rules:
  - name: down
    match: {link: aggregated}
    when: {manual: true}
    fault: {partition: refuse}
steps:
  - run: kubectl create namespace doomed
  - enable: down
  - {restart: apiserver-1, cases: [current]}
  - run: kubectl delete namespace doomed --wait=false
  - symptom: {log: kcm, matches: "deletion of namespace doomed failed: unable to retrieve the complete list", within: 45s}
    cases: [current]
  - symptom: {log: kcm, matches: "deletion of namespace doomed failed: unable to retrieve the complete list", within: 15s}
    cases: [reported, control, no-restart]
  - symptom: {run: kubectl get namespace doomed, contains: Terminating}
cases:
  reported: {vars: {version: 1.22.4}, symptom: present}
  control: {vars: {version: 1.22.4}, faults: false, symptom: absent}
  current: {vars: {version: 1.34.3}, symptom: present}
  no-restart: {vars: {version: 1.34.3}, symptom: absent}
