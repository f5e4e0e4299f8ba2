apiVersion: kubefault/v1
kind: Plan
description: A few calls are turned away with 429 and a Retry-After.
rules:
  - name: first-call
    match: &match {link: kube, resource: "*"}
    when: {count: 1}
    fault: &fault {error: too-many-requests}
  - name: later-calls
    match: *match
    when: {probability: 0.3, count: 5}
    fault: *fault
    optional: true
