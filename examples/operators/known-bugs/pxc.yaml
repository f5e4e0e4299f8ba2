apiVersion: kubefault/v1
kind: Scenario
description: Percona's XtraDB Cluster operator at 29092c9b. Its proxy is changed three times, and the cluster is deleted and created again.
source: https://github.com/percona/percona-xtradb-cluster-operator
lab:
  kubernetes: 1.20.3
  pods: simulated
  controllerManagers: [{name: kcm}]
  programs:
    - {name: operator, command: '"$OPERATOR"', deployment: default/percona-xtradb-cluster-operator, start: false}
x-haproxy: &haproxy {resource: pods, name: db-haproxy-0, has: status.phase=Running}
x-proxysql: &proxysql {resource: pods, name: db-proxysql-0, has: status.phase=Running}
steps:
  - run: kubectl apply -f "$CHECKOUT/deploy/bundle.yaml" && kubectl wait --for=condition=Established crd --all
  - start: operator
  - run: &create |
      kubectl create --validate=false -f - <<END
      apiVersion: pxc.percona.com/v1-7-0
      kind: PerconaXtraDBCluster
      metadata: {name: db, finalizers: [delete-pxc-pvc]}
      spec:
        crVersion: 1.7.0
        secretsName: db-users
        sslSecretName: db-ssl
        sslInternalSecretName: db-ssl-internal
        pxc: {size: 3, image: pxc, volumeSpec: {persistentVolumeClaim: {resources: {requests: {storage: 1Gi}}}}}
        haproxy: {enabled: false, size: 1, image: haproxy}
        proxysql: {enabled: true, size: 1, image: proxysql, volumeSpec: {emptyDir: {}}}
      END
  - expect: {objects: *proxysql, within: 30s}
  - settle: 2s
  - run: &to-haproxy |
      kubectl patch pxc db --type=merge -p '{"spec": {"haproxy": {"enabled": true}, "proxysql": {"enabled": false}}}'
  - expect: {objects: *haproxy, within: 30s}
  - expect: {objects: {resource: pods, name: "db-proxysql-*"}, atMost: 0, within: 30s}
  - run: |
      kubectl patch pxc db --type=merge -p '{"spec": {"haproxy": {"enabled": false}, "proxysql": {"enabled": true}}}'
  - expect: {objects: *proxysql, within: 30s}
  - expect: {objects: {resource: pods, name: "db-haproxy-*"}, atMost: 0, within: 30s}
  - run: *to-haproxy
  - expect: {objects: *haproxy, within: 30s}
  - expect: {objects: {resource: pods, name: "db-proxysql-*"}, atMost: 0, within: 30s}
  - run: kubectl delete pxc db --wait=false
  - expect: {objects: {resource: [perconaxtradbclusters, pods, persistentvolumeclaims, secrets], name: [db, "db-pxc-*", "db-haproxy-*", "db-ssl*", "datadir-*"]}, atMost: 0, within: 40s}
  - run: *create
  - expect: {objects: *proxysql, within: 30s}
