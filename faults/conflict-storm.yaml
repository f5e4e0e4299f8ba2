apiVersion: kubefault/v1
kind: Plan
description: Half of the writes that carry a resourceVersion lose a race.
rules:
  - name: conflicts
    match: {link: kube, verb: [update, patch, delete]}
    when: {probability: 0.5}
    fault: conflict
