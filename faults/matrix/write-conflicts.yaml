apiVersion: kubefault/v1
kind: Plan
description: A few writes that carry a resourceVersion lose a race.
rules:
  # Leader election and Events would use up the faults before they reach a reconciler.
  - name: first-write
    match: &match {link: kube, verb: [update, patch, delete], not: {resource: [leases, events]}}
    when: {count: 1}
    fault: &fault conflict
  - name: later-writes
    match: *match
    when: {probability: 0.3, count: 5}
    fault: *fault
    optional: true
