apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/argoproj/argo-cd/issues/6915
description: |
  A list fails halfway, since its continue token is too old.
  A client that takes longer between pages than etcd keeps history gets a 410. This delays one page past two
  compactions, which come every 2 s and not every 5 minutes. It does not run Argo CD itself.
vars: {snapshots: ""}
lab:
  kubernetes: "${{ version }}"
  apiservers: [{flags: [--etcd-compaction-interval=2s, "${{ snapshots }}"]}]
rules:
  - name: slow-page
    match: {link: kube, resource: configmaps, query: {continue: "*"}}
    when: {manual: true, count: 1}
    fault: {delay: 8s}
steps:
  - run: kubectl create configmap first && kubectl create configmap second
  - enable: slow-page
  - symptom:
      run: kubectl get configmaps --chunk-size=1
      proxy: true
      contains: too old to display a consistent list result
cases:
  reported: {vars: {version: 1.21.2}, symptom: present}
  control: {vars: {version: 1.21.2}, faults: false, symptom: absent}
  current: {vars: {version: 1.34.3, snapshots: --feature-gates=ListFromCacheSnapshot=false}, symptom: present}
