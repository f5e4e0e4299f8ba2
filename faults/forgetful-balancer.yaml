apiVersion: kubefault/v1
kind: Plan
description: |
  A load balancer forgets its flows: open connections fall silent, and new ones work.
  After two minutes it answers the old ones with a reset. This repeats every five minutes.
rules:
  - name: forgotten-flows
    match: {link: kube}
    when: {after: 5s, for: 2m, every: 5m}
    fault: {partition: {mode: blackhole, connections: existing, heal: reset}}
