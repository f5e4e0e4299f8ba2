apiVersion: kubefault/v1
kind: Scenario
description: |
  A former leader of RabbitMQ's cluster operator at 06cda8e8 damages a new cluster that has a deleted one's name.
  It freezes in the middle of a reconciliation. Its successor deletes the cluster and makes the new one, and then it goes
  on: it finds children and pods by name, and does not ask whose they are.
source: https://github.com/rabbitmq/cluster-operator
x-replica: &replica {command: '"$OPERATOR"', deployment: rabbitmq-system/rabbitmq-cluster-operator, start: false}
lab:
  pods: simulated
  certManager: simulated
  controllerManagers: [{name: kcm}]
  programs: [{name: first, <<: *replica}, {name: second, <<: *replica}]
rules:
  - name: frozen
    match: {link: kube, client: first, verb: update, resource: "${{ resource }}", name: "${{ name }}"}
    when: {count: 1}
    fault: hang
    then: [{pause: first}, {start: second}]
steps:
  - run: kubectl apply --server-side -k "$CHECKOUT/config/installation"
  - start: first
  - &create
    expect:
      run: >-
        echo '{"apiVersion": "rabbitmq.com/v1beta1", "kind": "RabbitmqCluster", "metadata": {"name": "mq"}}' | kubectl create -f -
      within: 30s
  - &available
    expect: {objects: {resource: rabbitmqclusters, has: "status.conditions[ClusterAvailable].status=True"}, within: 90s}
  - run: kubectl patch rabbitmqcluster mq --type=merge -p '{"spec":{"replicas":3}}'
    cases: [volumes]
  - expect: {objects: {resource: persistentvolumeclaims, has: status.phase=Bound}, atLeast: 3, within: 90s}
    cases: [volumes]
  - run: kubectl delete rabbitmqcluster mq --wait=false
  - expect: {objects: {resource: [rabbitmqclusters, persistentvolumeclaims], namespace: default}, atMost: 0, within: 90s}
  - *create
  - *available
  - settle: 2s
  - disable: frozen
  - resume: first
  - expect: {created: {resource: persistentvolumes}, atMost: 4, throughout: 15s}
    cases: [volumes]
  - expect: {objects: {resource: pods, has: metadata.labels.skipPreStopChecks=true}, atMost: 0, throughout: 10s}
    cases: [label]
cases:
  # It makes the deleted cluster the owner of the new one's children, so they are collected, volumes and all.
  volumes: {vars: {resource: configmaps, name: mq-server-conf}}
  # It labels the new pod so that it skips the checks that guard data when it stops.
  label: {vars: {resource: pods, name: mq-server-0}}
