apiVersion: kubefault/v1
kind: Plan
description: Every watch is 5 seconds behind, so controllers act on old caches.
rules:
  - name: late-events
    match: {link: kube}
    fault: {watch: {lag: 5s}}
