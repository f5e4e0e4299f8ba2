apiVersion: kubefault/v1
kind: Scenario
description: What kubectl sees when the apiserver meets each kind of fault on its way to etcd.
lab:
  kubernetes: "${{ kubernetes }}"
  etcd: "${{ etcd }}"
x-write: &write {link: etcd, verb: update, resource: configmaps, name: demo}
x-manual: &manual {manual: true}
rules:
  - {name: full, match: *write, when: *manual, fault: {error: no-space}}
  - {name: ambiguous, match: *write, when: *manual, fault: {timeout: {after: 100ms, commit: true}}}
  - {name: race, match: *write, when: {manual: true, count: 1}, fault: conflict}
  - {name: old, match: {<<: *write, verb: get}, when: *manual, fault: {stale: frozen}}
  - {name: held, match: {link: etcd, resource: pods}, when: *manual, fault: {watch: hold}}
  - {name: cut, match: {link: etcd, client: apiserver-1}, when: *manual, fault: partition}
  - {name: broken, match: {link: etcd}, when: {manual: true, for: 100ms}, fault: {partition: reset}}
steps:
  - expect: {run: kubectl get --raw /healthz, contains: ok}
  - run: kubectl create configmap demo

  - enable: full
  - symptom: {run: kubectl annotate configmap demo full=yes, contains: database space exceeded}
  - disable: full
  - symptom: {run: kubectl get configmap demo -o yaml, contains: "full:", atMost: 0}

  - enable: ambiguous
  - symptom: {run: kubectl annotate configmap demo ambiguous=yes, contains: "etcdserver: request timed out"}
  - disable: ambiguous
  - expect: {run: kubectl get configmap demo -o yaml, contains: "ambiguous:"}

  - enable: race
  - symptom:
      run: kubectl get configmap demo -o yaml | sed s/ambiguous/raced/ | kubectl replace -f -
      contains: the object has been modified
  - disable: race

  - enable: old
  - run: kubectl create configmap unrelated
  - run: etcdctl del /registry/configmaps/default/demo
  - symptom: {run: kubectl get configmap demo -o name, matches: ^configmaps?/demo$}
  - disable: old
  - expect: {run: kubectl get configmap demo, contains: NotFound}

  - enable: held
  - run: |
      echo '{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "unseen"},
        "spec": {"containers": [{"name": "a", "image": "a"}]}}' | kubectl create -f -
  - symptom: {run: "kubectl get --raw '/api/v1/pods?resourceVersion=0'", contains: unseen, atMost: 0, throughout: 2s}
  - disable: held
  - expect: {run: "kubectl get --raw '/api/v1/pods?resourceVersion=0'", contains: unseen, within: 30s}

  - enable: cut
  - symptom: {run: kubectl get configmap unrelated --request-timeout=1s, exit: 1}
  - disable: cut
  - enable: broken
  - expect: {run: kubectl get configmap unrelated --request-timeout=5s, within: 60s}
  - expect: {run: kubectl get --raw /healthz, contains: ok, within: 60s}
cases:
  "1.9": {vars: {kubernetes: 1.9.6, etcd: 3.2.21}}
  "1.22": {vars: {kubernetes: 1.22.4, etcd: 3.4.16}}
  "1.34": {vars: {kubernetes: 1.34.3, etcd: 3.5.16}}
  control: {vars: {kubernetes: 1.34.3, etcd: 3.5.16}, faults: false}
