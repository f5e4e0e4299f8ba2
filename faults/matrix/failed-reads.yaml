apiVersion: kubefault/v1
kind: Plan
description: A few reads get a 500.
rules:
  # Leader election and Events would use up the faults before they reach a reconciler.
  - name: first-read
    match: &match {link: kube, verb: read, resource: "*", not: {resource: [leases, events]}}
    when: {count: 1}
    fault: &fault {error: internal}
  - name: later-reads
    match: *match
    when: {probability: 0.3, count: 5}
    fault: *fault
    optional: true
