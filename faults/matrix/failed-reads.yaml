apiVersion: kubefault/v1
kind: Plan
description: A few reads get a 500.
rules:
  - name: first-read
    match: &match {link: kube, verb: read, resource: "*"}
    when: {count: 1}
    fault: &fault {error: internal}
  - name: later-reads
    match: *match
    when: {probability: 0.3, count: 5}
    fault: *fault
    optional: true
