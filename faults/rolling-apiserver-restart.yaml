apiVersion: kubefault/v1
kind: Plan
description: |
  The apiservers behind a balancer restart in turn, one every 30 seconds.
  A client's watches end and its connection is reset. It gets a new one at once, to a server without watch history.
rules:
  - name: draining
    match: {link: kube}
    when: {after: 2s, for: 100ms, every: 30s}
    fault: {watch: close}
  - name: gone
    match: {link: kube}
    when: {after: 3s, for: 100ms, every: 30s}
    fault: {partition: {mode: reset, connections: existing}}
  - name: no-history
    match: {link: kube}
    when: {after: 3100ms, for: 20s, every: 30s}
    fault: {watch: expire}
