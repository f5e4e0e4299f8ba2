apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/76624
description: |
  A deleted pod is still listed.
  etcd sends a deletion without the previous value if that is compacted already, and the apiserver then skipped the
  event. This removes that value from one event. It does not show the race with a compaction that does so in etcd.
lab:
  kubernetes: "${{ version }}"
  tools: {kubectl: 1.34.3}
rules:
  - name: no-previous-value
    match: {link: etcd, resource: pods, event: DELETED}
    when: {manual: true, count: 1}
    fault: {watch: stripPrevKv}
x-cached: &cached kubectl get --raw '/api/v1/pods?resourceVersion=0'
steps:
  - run: |
      echo '{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ghost"},
        "spec": {"containers": [{"name": "a", "image": "a"}]}}' | kubectl create --validate=false -f -
  - expect: {run: *cached, contains: ghost, within: 10s}
  - enable: no-previous-value
  - run: kubectl delete --raw /api/v1/namespaces/default/pods/ghost
  - expect: {run: kubectl get pod ghost, contains: NotFound}
  # A cache that notices takes a moment to reload.
  - sleep: 5s
  - symptom: {run: *cached, contains: ghost, throughout: 2s}
cases:
  reported: {vars: {version: 1.9.6}, symptom: present}
  control: {vars: {version: 1.9.6}, faults: false, symptom: absent}
  fixed: {vars: {version: 1.15.0}, symptom: absent}
  current: {vars: {version: 1.34.3}, symptom: absent}
