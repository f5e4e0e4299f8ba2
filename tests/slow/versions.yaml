apiVersion: kubefault/v1
kind: Scenario
description: Every kind of component starts, and works through the proxy, in each series that the table of versions tells apart.
lab:
  kubernetes: "${{ version }}"
  controllerManagers: [{name: kcm}]
  schedulers: [{name: scheduler}]
  nodes: [{name: worker-1}]
steps:
  - expect: {run: kubectl get node worker-1, contains: " Ready", proxy: true}
  - run: |
      kubectl create -f - <<END
      {"apiVersion": "v1", "kind": "ReplicationController", "metadata": {"name": "web"}, "spec": {"template": {
        "metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}}}}
      END
  - expect: {run: kubectl get pods -o wide, contains: worker-1, within: 60s}
  - expect: {calls: {link: kube, client: "system:node:worker-1", verb: write}, within: 30s}
cases:
  "1.9": {vars: {version: 1.9.6}}
  "1.15": {vars: {version: 1.15.0}}
  "1.20": {vars: {version: 1.20.3}}
  "1.23": {vars: {version: 1.23.5}}
  "1.25": {vars: {version: 1.25.3}}
  "1.34": {vars: {version: 1.34.3}}
