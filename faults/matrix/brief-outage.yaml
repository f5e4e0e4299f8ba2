apiVersion: kubefault/v1
kind: Plan
description: From the first write on, the apiserver is gone for two seconds.
rules:
  # During leader election, no reconciler is at work yet.
  - name: gone
    match: {link: kube}
    when: {trigger: {verb: write, not: {resource: [leases, events]}}, for: 2s}
    fault: {partition: reset}
