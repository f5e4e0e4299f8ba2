apiVersion: kubefault/v1
kind: Scenario
description: A Deployment and a StatefulSet roll out twice, and a Job runs to its end. The target is `kcm`.
lab:
  kubernetes: 1.34.3
  # With a newer etcd the controller-manager uses streaming lists, which are never stale.
  etcd: [{version: 3.4.16}]
  pods: simulated
  controllerManagers: [{name: kcm}]
steps:
  - expect: {objects: {resource: serviceaccounts, namespace: default}, within: 30s}
  - settle: 1s
  - run: kubectl create -f "$SCENARIO_DIR/apps.yml"
  - expect: {objects: {resource: deployments, has: status.availableReplicas=2}, within: 20s}
  - expect: {objects: {resource: statefulsets, has: status.availableReplicas=2}, within: 20s}
  - expect: {objects: {resource: jobs, has: "status.conditions[Complete].status=True"}, within: 20s}
  - run: kubectl set image deployment/web statefulset/store app=example:2
  - expect: {objects: {resource: pods, has: "spec.containers[app].image=example:1"}, atMost: 0, within: 20s}
  - expect: {objects: {resource: pods, has: status.phase=Running}, atLeast: 4, within: 20s}
