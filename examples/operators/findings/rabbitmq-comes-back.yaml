apiVersion: kubefault/v1
kind: Scenario
description: |
  RabbitMQ's cluster operator at 06cda8e8 creates a RabbitmqCluster again that its user has deleted, with the default spec.
  `removeFinalizer` calls `CreateOrUpdate` on an object that has only a name. A second reconciliation starts while the
  cache still has the cluster, and gets there once it has gone. On a busy machine that happens with no fault at all.
source: https://github.com/rabbitmq/cluster-operator
lab:
  pods: simulated
  certManager: simulated
  controllerManagers: [{name: kcm}]
  programs:
    - {name: operator, command: '"$OPERATOR"', deployment: rabbitmq-system/rabbitmq-cluster-operator, start: false}
rules:
  - name: late-events
    match: {link: kube, client: operator, resource: rabbitmqclusters}
    when: {manual: true}
    fault: {watch: {lag: 1500ms}}
  - name: slow-exec
    match: {link: kube, client: operator, resource: pods, subresource: exec}
    when: {manual: true}
    fault: {delay: 4s}
steps:
  - run: kubectl apply --server-side -k "$CHECKOUT/config/installation"
  - start: operator
  - expect:
      run: >-
        echo '{"apiVersion": "rabbitmq.com/v1beta1", "kind": "RabbitmqCluster", "metadata": {"name": "mq"}}' | kubectl create -f -
      within: 30s
  - expect: {objects: {resource: rabbitmqclusters, has: "status.conditions[ClusterAvailable].status=True"}, within: 60s}
  - enable: [late-events, slow-exec]
  - run: kubectl delete rabbitmqcluster mq --wait=false
  - expect: {created: {resource: rabbitmqclusters}, atMost: 1, throughout: 20s}
