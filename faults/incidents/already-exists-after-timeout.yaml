apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/rancher/local-path-provisioner/issues/27
description: |
  A create times out, and every retry says "already exists".
  A provisioner could not get past a helper pod that it believed it had failed to create. This shows the pair of errors
  with kubectl, and that a retry by `apply` survives. It does not run the provisioner itself.
vars: {version: 1.34.3, commit: "true", retry: create}
lab:
  kubernetes: "${{ version }}"
rules:
  - name: ambiguous-create
    match: {link: etcd, verb: create, resource: pods}
    when: {manual: true, count: 1}
    fault: {timeout: {commit: "${{ commit }}"}}
steps:
  - run: |
      echo '{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "helper"},
        "spec": {"containers": [{"name": "a", "image": "a"}]}}' > pod.json
  - enable: ambiguous-create
  - symptom:
      run: kubectl create -f pod.json || kubectl ${{ retry }} -f pod.json
      matches: "(?s)etcdserver: request timed out.*already exists"
  - expect: {run: kubectl get pod helper}
cases:
  reported: {vars: {version: 1.9.6}, symptom: present}
  control: {vars: {version: 1.9.6}, faults: false, symptom: absent}
  current: {symptom: present}
  retry-by-apply: {vars: {retry: apply}, symptom: absent}
  not-applied: {vars: {commit: "false"}, symptom: absent}
