apiVersion: kubefault/v1
kind: Scenario
description: |
  kubectl is told that its write timed out, although etcd applied it.
  A real etcd does this when it loses its leader, or its disk stalls, after a write was proposed.
rules:
  - name: ambiguous-write
    match: {link: etcd, verb: create, resource: configmaps, name: demo}
    when: {manual: true, count: 1}
    fault: {timeout: {commit: true}}
steps:
  - enable: ambiguous-write
  - symptom:
      run: kubectl create configmap demo --from-literal=answer=42
      contains: "etcdserver: request timed out"
  # With the fault or without it, the object is there.
  - expect:
      run: kubectl get configmap demo --output=jsonpath={.data}
      contains: '{"answer":"42"}'
cases:
  fault: {symptom: present}
  control: {faults: false, symptom: absent}
