apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/91073
description: |
  An informer lists in vain, again and again, with "Too large resource version".
  It asks for the version that it has last seen, and the cache of a restarted apiserver may never get that far. The fix
  lists once more without a version. This gives that error to each list which names one, after one watch has expired.
lab:
  kubernetes: "${{ version }}"
  controllerManagers: [{name: kcm, flags: [--controllers=ttl]}]
rules:
  - name: cache-is-behind
    match:
      link: kube
      client: kcm
      verb: list
      resource: nodes
      query: {resourceVersion: "*"}
      not: {query: {resourceVersion: ["", "0"]}}
    when: {manual: true}
    fault: {error: too-large-resource-version}
  - name: watch-ends
    match: {link: kube, client: kcm, resource: nodes}
    when: {manual: true, count: 1}
    fault: {watch: expire}
x-node: &node >-
  echo '{"apiVersion": "v1", "kind": "Node", "metadata": {"generateName": "n"}}' | kubectl create -f -
steps:
  - run: *node
  - expect: {calls: {link: kube, client: kcm, verb: patch, resource: nodes}, within: 30s}
  - enable: [cache-is-behind, watch-ends]
  - run: *node
  - symptom: {log: kcm, contains: Too large resource version, atLeast: 2, within: 45s}
    cases: [reported, fixed]
  - symptom: {calls: {link: kube, client: kcm, verb: patch, resource: nodes}, atMost: 0, throughout: 5s}
cases:
  reported: {vars: {version: 1.18.2}, symptom: present}
  control: {vars: {version: 1.18.2}, faults: false, symptom: absent}
  fixed: {vars: {version: 1.20.3}, symptom: absent}
