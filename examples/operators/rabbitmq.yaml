apiVersion: kubefault/v1
kind: Scenario
description: RabbitMQ's cluster operator. A cluster is created, grown, deleted and created again.
source: https://github.com/rabbitmq/cluster-operator
lab:
  pods: simulated
  certManager: simulated
  controllerManagers: [{name: kcm}]
  programs:
    - {name: operator, command: '"$OPERATOR"', deployment: rabbitmq-system/rabbitmq-cluster-operator, start: false}
steps:
  - run: kubectl apply --server-side -k "$CHECKOUT/config/installation"
  - start: operator
  - run: &create |
      kubectl create -f - <<END
      {"apiVersion": "rabbitmq.com/v1beta1", "kind": "RabbitmqCluster", "metadata": {"name": "mq"}, "spec": {"replicas": 1}}
      END
  - expect: &available {objects: {resource: rabbitmqclusters, has: "status.conditions[ClusterAvailable].status=True"}, within: 40s}
  - run: kubectl patch rabbitmqcluster mq --type=merge -p '{"spec":{"replicas":3}}'
  - expect: {objects: {resource: persistentvolumeclaims, has: status.phase=Bound}, atLeast: 3, within: 40s}
  - run: kubectl delete rabbitmqcluster mq --wait=false
  - expect: {objects: {resource: [rabbitmqclusters, persistentvolumeclaims], namespace: default}, atMost: 0, within: 60s}
  - run: *create
  - expect: *available
