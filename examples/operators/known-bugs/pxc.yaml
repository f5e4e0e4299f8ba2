apiVersion: kubefault/v1
kind: Scenario
description: Percona's XtraDB Cluster operator at 29092c9b. Each case is a workload.
source: https://github.com/percona/percona-xtradb-cluster-operator
lab:
  kubernetes: 1.20.3
  pods: simulated
  certManager: simulated
  controllerManagers: [{name: kcm}]
  programs:
    - {name: operator, command: '"$OPERATOR"', deployment: default/percona-xtradb-cluster-operator, start: false}
vars: {small: true, proxy: haproxy} # a small cluster has one member, and no TLS
cases:
  recreate: {}
  haproxy: {}
  proxysql: {vars: {proxy: proxysql}}
  own-tls: {vars: {small: false}}
  cert-manager: {vars: {small: false}}
steps:
  - run: kubectl apply -f "$CHECKOUT/deploy/bundle.yaml" && kubectl wait --for=condition=Established crd --all
  - run: kubectl apply --server-side --force-conflicts --validate=false -f "$SCENARIO_DIR/cert-manager-v1alpha2.yml"
    cases: [cert-manager]
  - start: operator
  - {pod: db-pxc-*, becomes: unready, always: true} # no MySQL runs
  - run: &create |
      kubectl create --validate=false -f - <<END
      apiVersion: pxc.percona.com/v1-7-0
      kind: PerconaXtraDBCluster
      metadata: {name: db, finalizers: [delete-pxc-pvc]}
      spec:
        crVersion: 1.7.0
        allowUnsafeConfigurations: ${{ small }}
        secretsName: db-users
        sslSecretName: db-ssl
        sslInternalSecretName: db-ssl-internal
        pxc: {size: 1, image: pxc, volumeSpec: {persistentVolumeClaim: {resources: {requests: {storage: 1Gi}}}}}
        ${{ proxy }}: {enabled: true, size: 1, image: proxy, volumeSpec: {emptyDir: {}}}
      END
  - expect: &running {objects: {resource: pods, name: [db-pxc-0, "db-${{ proxy }}-0"], has: status.phase=Running}, atLeast: 2, within: 30s}

  - {cases: [recreate], run: kubectl delete pxc db --wait=false}
  - cases: [recreate]
    expect: {objects: {resource: [perconaxtradbclusters, pods, persistentvolumeclaims], name: [db, "db-*", "datadir-*"]}, atMost: 0, within: 30s}
  - {cases: [recreate], run: *create}

  - cases: [haproxy, proxysql]
    run: |
      kubectl patch pxc db --type=merge -p '{"spec": {"${{ proxy }}": {"enabled": false}}}'
  - {cases: [haproxy, proxysql], expect: {objects: {resource: pods, name: "db-${{ proxy }}-*"}, atMost: 0, within: 30s}}
  - cases: [haproxy, proxysql]
    run: |
      kubectl patch pxc db --type=merge -p '{"spec": {"${{ proxy }}": {"enabled": true}}}'

  - {cases: [recreate, haproxy, proxysql], expect: *running}
