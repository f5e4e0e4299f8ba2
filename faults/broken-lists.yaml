apiVersion: kubefault/v1
kind: Plan
description: A balancer drops lists, streaming ones too. A client gets the first KiB of the answer, and then a broken stream.
rules:
  - name: broken-list
    match: {link: kube, verb: list}
    when: {probability: 0.5}
    fault: {truncate: 1KiB}
