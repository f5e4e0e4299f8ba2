apiVersion: kubefault/v1
kind: Scenario
description: |
  medik8s' node maintenance operator at 3a54cd15 keeps a wrong status for good after one failed call.
  last-error: nothing ever clears `status.lastError`, so a maintenance that has succeeded still shows the error.
  pod-counts: `initMaintenanceStatus` sets the phase before it lists the pods. The error path stores that phase, so the
  counts are never set, and neither is any progress that follows from them.
source: https://github.com/medik8s/node-maintenance-operator
lab:
  pods: simulated
  controllerManagers: [{name: kcm}]
  programs:
    - name: operator
      command: '"$OPERATOR"'
      deployment: node-maintenance-operator-system/node-maintenance-operator-controller-manager
      start: false
cases:
  last-error: {vars: {verb: patch, resource: nodes}}
  pod-counts: {vars: {verb: list, resource: pods}}
rules:
  - name: one-failure
    match: {link: kube, client: operator, verb: "${{ verb }}", resource: "${{ resource }}"}
    when: {count: 1}
    fault: {error: internal}
steps:
  - run: |
      kubectl apply --server-side -k "$CHECKOUT/config/default"
      kubectl create clusterrole namespaces --verb=list,watch --resource=namespaces
      kubectl create clusterrolebinding namespaces --clusterrole=namespaces --group=system:serviceaccounts:node-maintenance-operator-system
  - start: operator
  - run: kubectl create deployment web --image=web
  - expect: {objects: {resource: pods, name: "web-*", has: status.phase=Running}, within: 30s}
  - expect: {run: 'sed s/node02/simulated/ "$CHECKOUT"/config/samples/nodemaintenance_*.yaml | kubectl create -f -', within: 30s}
  - expect: {objects: {resource: nodemaintenances, has: status.phase=Succeeded}, within: 60s}
  - cases: [last-error]
    expect: {objects: {resource: nodemaintenances, has: "status.lastError=*"}, atMost: 0, within: 10s}
  - cases: [pod-counts]
    expect: {objects: {resource: nodemaintenances, has: "status.evictionPods=*"}, within: 10s}
