apiVersion: kubefault/v1
kind: Scenario
description: |
  RabbitMQ's cluster operator at 06cda8e8 never enables a new cluster's feature flags after one failed call.
  It does that for a StatefulSet with the annotation `rabbitmq.com/createdAt`, which a second write adds, and only in
  the reconciliation that has created it. No broker runs here, so without the fault the annotation stays.
source: https://github.com/rabbitmq/cluster-operator
lab:
  pods: simulated
  certManager: simulated
  controllerManagers: [{name: kcm}]
  programs:
    - {name: operator, command: '"$OPERATOR"', deployment: rabbitmq-system/rabbitmq-cluster-operator, start: false}
rules:
  - name: one-failure
    match: {link: kube, client: operator, verb: update, resource: statefulsets}
    when: {count: 1}
    fault: {error: internal}
steps:
  - run: kubectl apply --server-side -k "$CHECKOUT/config/installation"
  - start: operator
  - expect:
      run: >-
        echo '{"apiVersion": "rabbitmq.com/v1beta1", "kind": "RabbitmqCluster", "metadata": {"name": "mq"}}' | kubectl create -f -
      within: 30s
  - expect: {objects: {resource: rabbitmqclusters, has: "status.conditions[ClusterAvailable].status=True"}, within: 60s}
  - expect: {objects: {resource: statefulsets, has: "metadata.annotations.rabbitmq.com/createdAt=*"}, within: 10s}
