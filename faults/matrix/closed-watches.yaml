apiVersion: kubefault/v1
kind: Plan
description: A few watches end cleanly, and have to be resumed.
rules:
  - name: closed
    match: {link: kube}
    when: {count: 5}
    fault: {watch: timeout}
