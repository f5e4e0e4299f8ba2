apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/72051
description: |
  `kubectl api-resources` exits with an error while one aggregated API is down, and so breaks the scripts that use it.
  A current kubectl gets all resources from the apiserver, which remembers them through an outage.
lab:
  kubernetes: "${{ version }}"
  aggregatedAPIs: [{name: custom-metrics, apiVersion: custom.metrics.k8s.io/v1beta1}]
rules:
  - name: down
    match: {link: aggregated}
    when: {manual: true}
    fault: {partition: refuse}
steps:
  - expect: {run: kubectl api-resources, contains: custom.metrics.k8s.io, exit: 0, within: 20s}
  - enable: down
  - symptom:
      run: kubectl api-resources
      contains: "unable to retrieve the complete list of server APIs: custom.metrics.k8s.io/v1beta1"
      exit: 1
cases:
  reported: {vars: {version: 1.17.2}, symptom: present}
  control: {vars: {version: 1.17.2}, faults: false, symptom: absent}
  current: {vars: {version: 1.34.3}, symptom: absent}
