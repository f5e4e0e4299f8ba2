apiVersion: kubefault/v1
kind: Plan
description: A few writes get a 504, although they were applied.
rules:
  # Leader election and Events would use up the faults before they reach a reconciler.
  - name: first-write
    match: &match {link: kube, verb: write, not: {resource: [leases, events]}}
    when: {count: 1}
    fault: &fault {timeout: {after: 500ms, commit: true}}
  - name: later-writes
    match: *match
    when: {probability: 0.3, count: 5}
    fault: *fault
    optional: true
