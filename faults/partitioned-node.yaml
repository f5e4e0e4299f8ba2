apiVersion: kubefault/v1
kind: Plan
description: |
  Kubelets cannot reach the apiserver for 90 seconds.
  To cut off one node, put its name in place of the star. A lab needs --nodes for it.
rules:
  - name: cut-off
    match: {link: kube, client: "system:node:*"}
    when: {for: 90s}
    fault: partition
