apiVersion: kubefault/v1
kind: Plan
description: A balancer drops lists half way. A client gets the start of the answer, and then a broken stream.
rules:
  - name: half-a-list
    match: {link: kube, verb: list}
    when: {probability: 0.5}
    fault: {truncate: 50%}
