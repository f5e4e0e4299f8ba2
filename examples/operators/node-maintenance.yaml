apiVersion: kubefault/v1
kind: Scenario
description: medik8s' node maintenance operator drains the node, and its webhook refuses a node that does not exist.
source: https://github.com/medik8s/node-maintenance-operator
lab:
  pods: simulated
  controllerManagers: [{name: kcm}]
  programs:
    - name: operator
      command: '"$OPERATOR"'
      deployment: node-maintenance-operator-system/node-maintenance-operator-controller-manager
      start: false
steps:
  - run: kubectl apply --server-side -k "$CHECKOUT/config/default"
  # Its own role lacks these. It reads a Namespace through its cache, and deletes a Lease to end a maintenance.
  - run: |
      kubectl create clusterrole namespaces --verb=list,watch --resource=namespaces
      kubectl create clusterrole leases --verb=delete --resource=leases
      kubectl create clusterrolebinding namespaces --clusterrole=namespaces --group=system:serviceaccounts:node-maintenance-operator-system
      kubectl create clusterrolebinding leases --clusterrole=leases --group=system:serviceaccounts:node-maintenance-operator-system
  - start: operator
  - expect: {run: 'kubectl create -f "$CHECKOUT"/config/samples/nodemaintenance_*.yaml', contains: no node with name node02}
  - run: kubectl create deployment web --image=web
  - expect: &running {objects: {resource: pods, name: "web-*", has: status.phase=Running}, within: 20s}
  - run: &maintain sed s/node02/simulated/ "$CHECKOUT"/config/samples/nodemaintenance_*.yaml | kubectl create -f -
  - expect: &drained {objects: {resource: nodemaintenances, has: status.phase=Succeeded}, within: 60s}
  - expect: {objects: {resource: pods, name: "web-*", has: status.phase=Running}, atMost: 0}
  - run: kubectl delete nodemaintenances --all --wait=false
  - expect: {objects: {resource: nodemaintenances}, atMost: 0, within: 30s}
  - expect: *running
  - run: *maintain
  - expect: *drained
