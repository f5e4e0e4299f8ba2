apiVersion: kubefault/v1
kind: Plan
description: A few watches get a 410, so their owners have to list again.
rules:
  - name: expired
    match: {link: kube}
    when: {for: 1s, every: 1s, count: 5}
    fault: {watch: expire}
