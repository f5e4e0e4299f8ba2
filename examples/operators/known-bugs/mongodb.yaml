apiVersion: kubefault/v1
kind: Scenario
description: Percona's MongoDB operator at c12b69e2. An arbiter and sharding are turned off and on, and the cluster is deleted and created again.
source: https://github.com/percona/percona-server-mongodb-operator
lab:
  kubernetes: 1.20.3
  pods: simulated
  controllerManagers: [{name: kcm}]
  programs:
    - {name: operator, command: '"$OPERATOR"', deployment: default/percona-server-mongodb-operator, start: false}
x-extras: &extras {resource: pods, name: [db-rs0-arbiter-0, db-cfg-0]}
x-running: &running {objects: {<<: *extras, has: status.phase=Running}, atLeast: 2, within: 40s}
steps:
  - run: kubectl apply -f "$CHECKOUT/deploy/bundle.yaml" && kubectl wait --for=condition=Established crd --all
  - start: operator
  - run: &create |
      kubectl create --validate=false -f - <<END
      apiVersion: psmdb.percona.com/v1-7-0
      kind: PerconaServerMongoDB
      metadata: {name: db, finalizers: [delete-psmdb-pvc]}
      spec:
        crVersion: 1.7.0
        image: mongodb
        secrets: {users: db-users}
        replsets:
          - name: rs0
            size: 4
            arbiter: {enabled: true, size: 1}
            volumeSpec: {persistentVolumeClaim: {resources: {requests: {storage: 1Gi}}}}
        sharding:
          enabled: true
          configsvrReplSet: {size: 1, volumeSpec: {emptyDir: {}}}
          mongos: {size: 1}
      END
  - expect: *running
  - run: |
      kubectl patch psmdb db --type=json -p '[
        {"op": "replace", "path": "/spec/replsets/0/arbiter/enabled", "value": false},
        {"op": "replace", "path": "/spec/sharding/enabled", "value": false}]'
  - expect: {objects: *extras, atMost: 0, within: 40s}
  - run: |
      kubectl patch psmdb db --type=json -p '[
        {"op": "replace", "path": "/spec/replsets/0/arbiter/enabled", "value": true},
        {"op": "replace", "path": "/spec/sharding/enabled", "value": true}]'
  - expect: *running
  - run: kubectl delete psmdb db --wait=false
  - expect: {objects: {resource: [perconaservermongodbs, pods, persistentvolumeclaims], name: [db, "db-*", "mongod-data-*"]}, atMost: 0, within: 40s}
  - run: *create
  - expect: *running
