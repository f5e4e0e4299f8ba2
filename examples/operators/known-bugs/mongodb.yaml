apiVersion: kubefault/v1
kind: Scenario
description: Percona's MongoDB operator at c12b69e2. Each case is a workload.
source: https://github.com/percona/percona-server-mongodb-operator
lab:
  kubernetes: 1.20.3
  pods: simulated
  certManager: simulated
  controllerManagers: [{name: kcm}]
  programs:
    - {name: operator, command: '"$OPERATOR"', deployment: default/percona-server-mongodb-operator, start: false}
vars: {small: true, arbiter: false, sharding: false} # a small cluster has one member, and no TLS
cases:
  recreate: {}
  arbiter: {vars: {arbiter: true}}
  sharding: {vars: {sharding: true}}
  own-tls: {vars: {small: false}}
  cert-manager: {vars: {small: false}}
steps:
  - run: kubectl apply -f "$CHECKOUT/deploy/bundle.yaml" && kubectl wait --for=condition=Established crd --all
  - run: kubectl apply --server-side --force-conflicts --validate=false -f "$SCENARIO_DIR/cert-manager-v1alpha2.yml"
    cases: [cert-manager]
  - start: operator
  - run: &create |
      kubectl create --validate=false -f - <<END
      apiVersion: psmdb.percona.com/v1-7-0
      kind: PerconaServerMongoDB
      metadata: {name: db, finalizers: [delete-psmdb-pvc]}
      spec:
        crVersion: 1.7.0
        image: mongodb
        allowUnsafeConfigurations: ${{ small }}
        secrets: {users: db-users}
        replsets:
          - name: rs0
            size: 1
            arbiter: {enabled: ${{ arbiter }}, size: 1}
            volumeSpec: {persistentVolumeClaim: {resources: {requests: {storage: 1Gi}}}}
        sharding:
          enabled: ${{ sharding }}
          configsvrReplSet: {size: 1, volumeSpec: {emptyDir: {}}}
          mongos: {size: 1}
      END
  - expect: &running {objects: {resource: pods, name: db-rs0-0, has: status.phase=Running}, within: 30s}

  - {cases: [recreate], run: kubectl delete psmdb db --wait=false}
  - cases: [recreate]
    expect: {objects: {resource: [perconaservermongodbs, pods, persistentvolumeclaims], name: [db, "db-*", "mongod-data-*"]}, atMost: 0, within: 30s}
  - {cases: [recreate], run: *create}
  - {cases: [recreate], expect: *running}

  - cases: [arbiter, sharding]
    expect: &with-extra {objects: {resource: pods, name: &extra [db-rs0-arbiter-0, db-cfg-0], has: status.phase=Running}, within: 30s}
  - cases: [arbiter, sharding]
    run: |
      kubectl patch psmdb db --type=json -p '[
        {"op": "replace", "path": "/spec/replsets/0/arbiter/enabled", "value": false},
        {"op": "replace", "path": "/spec/sharding/enabled", "value": false}]'
  - {cases: [arbiter, sharding], expect: {objects: {resource: pods, name: *extra}, atMost: 0, within: 30s}}
  - cases: [arbiter, sharding]
    run: |
      kubectl patch psmdb db --type=json -p '[
        {"op": "replace", "path": "/spec/replsets/0/arbiter/enabled", "value": ${{ arbiter }}},
        {"op": "replace", "path": "/spec/sharding/enabled", "value": ${{ sharding }}}]'
  - {cases: [arbiter, sharding], expect: *with-extra}
