apiVersion: kubefault/v1
kind: Plan
description: A few calls are turned away with 429 and a Retry-After.
rules:
  # Leader election and Events would use up the faults before they reach a reconciler.
  - name: first-call
    match: &match {link: kube, resource: "*", not: {resource: [leases, events]}}
    when: {count: 1}
    fault: &fault {error: too-many-requests}
  - name: later-calls
    match: *match
    when: {probability: 0.3, count: 5}
    fault: *fault
    optional: true
