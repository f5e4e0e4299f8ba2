apiVersion: kubefault/v1
kind: Plan
description: Every watch is a second behind.
rules:
  - name: late
    match: {link: kube}
    fault: {watch: {lag: 1s}}
