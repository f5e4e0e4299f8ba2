apiVersion: kubefault/v1
kind: Scenario
description: Percona's XtraDB Cluster operator, with the webhook that it installs itself. Create, delete, create.
source: https://github.com/percona/percona-xtradb-cluster-operator
lab:
  pods: simulated
  controllerManagers: [{name: kcm}]
  programs:
    - {name: operator, command: '"$OPERATOR"', deployment: pxc-operator/percona-xtradb-cluster-operator, start: false}
steps:
  - run: kubectl create namespace pxc-operator && kubectl apply --server-side -n pxc-operator -f "$CHECKOUT/deploy/cw-bundle.yaml"
  - start: operator
  - expect: {objects: {resource: validatingwebhookconfigurations}, within: 30s}
  # No MySQL runs. Once its pod was Ready, every reconcile would end at the login.
  - {pod: minimal-cluster-pxc-0, becomes: unready, always: true}
  - run: kubectl create -f "$CHECKOUT/deploy/cr-minimal.yaml"
  - expect: &running {objects: {resource: pods, name: "minimal-cluster-*", has: status.phase=Running}, atLeast: 2, within: 60s}
  - run: kubectl delete -f "$CHECKOUT/deploy/cr-minimal.yaml" --wait=false
  - expect: {objects: {resource: [perconaxtradbclusters, pods], namespace: default}, atMost: 0, within: 60s}
  - run: kubectl create -f "$CHECKOUT/deploy/cr-minimal.yaml"
  - expect: *running
