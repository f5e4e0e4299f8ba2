apiVersion: kubefault/v1
kind: Plan
seed: 1
rules:
  # hit: create configmaps default/demo
  - name: some
    match: {link: kube, verb: create, group: "", resource: configmaps, subresource: ""}
    when: {nth: [1]}
    fault: {error: internal}
