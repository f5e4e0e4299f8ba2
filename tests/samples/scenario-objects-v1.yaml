apiVersion: kubefault/v1
kind: Scenario
description: What a finding of `explore` can hold.
lab:
  pods: simulated
  programs:
    - {name: operator, command: sleep 600, start: false}
mask:
  - {resource: configmaps, namespace: default, name: "lock-*"}
  - {group: example.com, resource: databases, field: [status.lastBackup, "spec.users[*].token"]}
  - {field: metadata.annotations.updated}
rules:
  - name: crash
    match: {link: kube, client: operator, verb: create, group: "", resource: secrets, subresource: ""}
    when: {manual: true, nth: 2}
    fault: {hang: {commit: true}}
    then:
      - kill: operator
      - start: operator
      - wait: {calls: {link: kube, client: operator}, over: 500ms, within: 10s}
steps:
  - start: operator
  - {enable: crash, keepCounts: true}
  - wait: {fired: crash, within: 2s}
  - {settle: 2s, timeout: 40s}
  - expect: {running: operator, throughout: 10s}
  - expect: {created: {group: "", resource: secrets, namespace: default, name: orders}, atMost: 2}
  - expect: {objects: {resource: pods, name: "orders-*", has: "status.conditions[Ready].status=True"}, atLeast: 2, atMost: 2, within: 10s}
