apiVersion: kubefault/v1
kind: Plan
description: |
  Once a minute the apiserver restarts.
  It ends its watches, is down for 5 seconds, and comes back without its watch history.
rules:
  - name: draining
    match: {link: kube}
    when: {after: 1900ms, for: 100ms, every: 1m}
    fault: {watch: close}
  - name: down
    match: {link: kube}
    when: {after: 2s, for: 5s, every: 1m}
    fault: {partition: refuse}
  - name: history-gone
    match: {link: kube}
    when: {after: 7s, for: 30s, every: 1m}
    fault: {watch: expire}
