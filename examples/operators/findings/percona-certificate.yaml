apiVersion: kubefault/v1
kind: Scenario
description: |
  Percona's XtraDB Cluster operator at b3b0b10a7 asks cert-manager for two certificates. If it is restarted between them, it never asks for the second.
  It takes the first one's Secret for the user's own, since cert-manager gives that no owner (`reconcileSSL` in pkg/controller/pxc/tls.go).
  This is what the fix for K8SPXC-897 has left.
source: https://github.com/percona/percona-xtradb-cluster-operator
lab:
  certManager: simulated
  programs:
    - {name: operator, command: '"$OPERATOR"', deployment: pxc-operator/percona-xtradb-cluster-operator, start: false}
rules:
  - name: crash
    match: {link: kube, client: operator, verb: create, resource: certificates, name: minimal-cluster-ssl}
    when: {count: 1}
    fault: {hang: {commit: true}}
    then: [{restart: operator}]
steps:
  - run: kubectl create namespace pxc-operator && kubectl apply --server-side -n pxc-operator -f "$CHECKOUT/deploy/cw-bundle.yaml"
  - start: operator
  - expect: {objects: {resource: validatingwebhookconfigurations}, within: 20s}
  - run: |
      kubectl patch --local -f "$CHECKOUT/deploy/cr-minimal.yaml" --type=merge -p '{"spec": {"tls": {"enabled": true}, "unsafeFlags": {"tls": false}}}' -o json |
        kubectl create -f -
  # The operator makes this after its certificates.
  - expect: {objects: {resource: statefulsets, name: minimal-cluster-pxc}, within: 60s}
  - expect: {objects: {resource: secrets, name: minimal-cluster-ssl-internal}, within: 15s}
