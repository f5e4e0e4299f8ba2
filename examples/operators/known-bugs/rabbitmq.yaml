apiVersion: kubefault/v1
kind: Scenario
description: RabbitMQ's cluster operator at 4f13b9a9. A cluster is created, deleted, created again, and given a larger volume.
source: https://github.com/rabbitmq/cluster-operator
lab:
  tools: {kubectl: 1.22.4} # later ones refuse its kustomization
  pods: simulated
  controllerManagers: [{name: kcm}]
  programs:
    - {name: operator, command: '"$OPERATOR"', deployment: rabbitmq-system/rabbitmq-cluster-operator, start: false}
steps:
  - run: kubectl apply --server-side -k "$CHECKOUT/config/installation" && kubectl wait --for=condition=Established crd --all
  - run: |
      kubectl create -f - <<END
      {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "none", "allowVolumeExpansion": true, "metadata": {"name": "growing"}}
      END
  - start: operator
  - run: &create |
      kubectl create -f - <<END
      {"apiVersion": "rabbitmq.com/v1beta1", "kind": "RabbitmqCluster", "metadata": {"name": "mq"},
       "spec": {"replicas": 1, "persistence": {"storageClassName": "growing", "storage": "10Gi"}}}
      END
  - expect: &running {objects: {resource: pods, name: mq-server-0, has: status.phase=Running}, within: 30s}
  - run: kubectl delete rabbitmqcluster mq --wait=false
  - expect: {objects: {resource: [rabbitmqclusters, pods, persistentvolumeclaims], namespace: default}, atMost: 0, within: 30s}
  - run: *create
  - expect: *running
  - settle: 1s
  - run: kubectl patch rabbitmqcluster mq --type=merge -p '{"spec":{"persistence":{"storage":"15Gi"}}}'
  - expect:
      objects: {resource: statefulsets, has: "spec.volumeClaimTemplates[].spec.resources.requests.storage=15Gi"}
      within: 30s
