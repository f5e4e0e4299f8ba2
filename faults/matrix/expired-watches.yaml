apiVersion: kubefault/v1
kind: Plan
description: A few watches get a 410 in place of an event, so their owners learn of it only by listing again.
rules:
  # Each rule hits an informer once at most. client-go doubles its wait every time, up to a minute.
  - name: at-change
    match: {link: kube, event: [ADDED, MODIFIED]}
    when: {count: 3}
    fault: &fault {watch: expire}
  - name: at-deletion
    match: {link: kube, event: DELETED}
    when: {count: 2}
    fault: *fault
    optional: true
