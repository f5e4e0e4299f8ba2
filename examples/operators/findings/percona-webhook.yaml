apiVersion: kubefault/v1
kind: Scenario
description: |
  Percona's XtraDB Cluster operator at b3b0b10a7 sets up its webhook once, and only logs a failure (`Start` in pkg/webhook/hook.go).
  After a first start, it then runs with no validation. After a restart it serves a certificate from a new CA while the
  webhook's configuration keeps the old one, so that every write to a PerconaXtraDBCluster is refused until the next restart.
source: https://github.com/percona/percona-xtradb-cluster-operator
lab:
  programs:
    - {name: operator, command: '"$OPERATOR"', deployment: pxc-operator/percona-xtradb-cluster-operator, start: false}
cases: {first-start: {}, restart: {}}
rules:
  - name: one-failure
    match: {link: kube, client: operator, verb: [create, update], resource: validatingwebhookconfigurations}
    when: {manual: true, count: 1}
    fault: {error: internal}
steps:
  - run: kubectl create namespace pxc-operator && kubectl apply --server-side -n pxc-operator -f "$CHECKOUT/deploy/cw-bundle.yaml"
  - {cases: [first-start], enable: one-failure}
  - start: operator
  - expect: {objects: {resource: validatingwebhookconfigurations}, within: 20s}
  - {cases: [restart], enable: one-failure}
  - {cases: [restart], restart: operator}
  # The new process first waits for the old one's lease.
  - cases: [restart]
    expect: {run: 'kubectl create --dry-run=server -f "$CHECKOUT/deploy/cr-minimal.yaml"', within: 40s}
