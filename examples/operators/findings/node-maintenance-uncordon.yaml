apiVersion: kubefault/v1
kind: Scenario
description: |
  medik8s' node maintenance operator at 3a54cd15 uncordons a node that is under maintenance.
  After a restart, its cache can still show an earlier NodeMaintenance that is being deleted. It ends that maintenance
  again without asking whether a newer one holds the node, and pods are scheduled there.
source: https://github.com/medik8s/node-maintenance-operator
lab:
  pods: simulated
  controllerManagers: [{name: kcm}]
  programs:
    - name: operator
      command: '"$OPERATOR"'
      deployment: node-maintenance-operator-system/node-maintenance-operator-controller-manager
      start: false
rules:
  - name: first-uncordon
    match: {link: kube, client: operator, verb: patch, resource: nodes}
    when: {manual: true, count: 1}
    fault: {delay: 1ms}
  - name: old-lists
    match: {link: kube, client: operator, verb: list, resource: nodemaintenances, query: {resourceVersion: "0"}}
    when: {trigger: {rule: first-uncordon}}
    fault: {stale: frozen}
  - name: late-events
    match: {link: kube, client: operator, resource: nodemaintenances}
    when: {manual: true}
    fault: {watch: hold}
    optional: true
x-maintain: &maintain sed s/node02/simulated/ "$CHECKOUT"/config/samples/nodemaintenance_*.yaml | kubectl create -f -
x-drained: &drained {objects: {resource: nodemaintenances, has: status.phase=Succeeded}, within: 60s}
steps:
  - run: |
      kubectl apply --server-side -k "$CHECKOUT/config/default"
      kubectl create clusterrole lacking --verb=list,watch,delete --resource=namespaces,leases
      kubectl create clusterrolebinding lacking --clusterrole=lacking --group=system:serviceaccounts:node-maintenance-operator-system
  - start: operator
  - expect: {run: *maintain, within: 30s}
  - expect: *drained
  - settle: 1s
  - enable: first-uncordon
  - run: kubectl delete nodemaintenances --all
  - expect: {run: *maintain, within: 30s}
  - expect: *drained
  - run: kubectl create deployment web --image=web
  - kill: operator
  - enable: late-events
  # The new process first waits for the old one's lease.
  - start: operator
  - expect: {log: operator, contains: Reconcile completed, within: 60s}
  - expect: {objects: {resource: pods, name: "web-*", has: status.phase=Running}, atMost: 0, throughout: 5s}
