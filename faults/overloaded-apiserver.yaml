apiVersion: kubefault/v1
kind: Plan
description: The apiserver is overloaded. Calls are slow, and a fifth are turned away with 429.
rules:
  - name: queueing
    match: {link: kube}
    fault: {delay: {p50: 100ms, p99: 3s}}
  - name: turned-away
    match: {link: kube}
    when: {probability: 0.2}
    fault: {error: too-many-requests}
