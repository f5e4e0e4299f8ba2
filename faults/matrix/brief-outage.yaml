apiVersion: kubefault/v1
kind: Plan
description: From the first write on, the apiserver is gone for two seconds.
rules:
  - name: gone
    match: {link: kube}
    when: {trigger: {verb: write}, for: 2s}
    fault: {partition: reset}
