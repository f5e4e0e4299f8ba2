apiVersion: kubefault/v1
kind: Scenario
description: |
  Does the cluster keep taking writes while etcd's disk gets slower and slower?
  `kubefault run slow-etcd.yaml --out review` rehearses that in a lab, and if that passes, runs it on staging.
cases: {rehearsal: {}, staging: {}}
lab:
  controllerManagers: [{name: kcm}]
cluster:
  cases: [staging]
  context: staging
  proxies: [unix:cp1.sock, unix:cp2.sock, unix:cp3.sock]
steadyState:
  baseline: 10s
  recoverWithin: 1m
  checks:
    - {name: ready, run: kubectl get --raw /readyz, failures: 2}
    - name: writes
      run: kubectl annotate --overwrite configmap kubefault-canary "at=$(date +%s)"
      timeout: 5s
      failures: 2
    - name: few-errors
      cases: [staging]
      prometheus: http://127.0.0.1:9090
      query: (sum(rate(apiserver_request_total{code=~"5.."}[1m])) or vector(0)) / sum(rate(apiserver_request_total[1m]))
      atMost: 0.01
x-writes: &writes {link: etcd, verb: write}
rules:
  - {name: low, match: *writes, when: {manual: true}, fault: {delay: 100ms}}
  - {name: medium, match: *writes, when: {manual: true}, fault: {delay: 500ms}}
  - {name: high, match: *writes, when: {manual: true}, fault: {delay: 2s}}
steps:
  - run: kubectl get configmap kubefault-canary || kubectl create configmap kubefault-canary
  - enable: low
  - sleep: 10s
  - disable: low
  - enable: medium
  - sleep: 10s
  - disable: medium
  - enable: high
  - sleep: 10s
