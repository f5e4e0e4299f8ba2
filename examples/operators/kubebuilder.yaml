apiVersion: kubefault/v1
kind: Scenario
description: kubebuilder's testdata/project-v4, with its defaulting and conversion webhooks.
source: https://github.com/kubernetes-sigs/kubebuilder
lab:
  certManager: simulated
  programs:
    - {name: operator, command: '"$OPERATOR"', deployment: project-v4-system/project-v4-controller-manager, start: false}
steps:
  - run: kubectl apply --server-side -k "$CHECKOUT/config/default"
  - start: operator
  - expect: {log: operator, contains: Starting workers, within: 30s}
  - run: |
      kubectl create -f - <<END
      {"apiVersion": "crew.testproject.org/v1", "kind": "Captain", "metadata": {"name": "ahab"}, "spec": {}}
      {"apiVersion": "crew.testproject.org/v1", "kind": "FirstMate", "metadata": {"name": "starbuck"}, "spec": {}}
      END
  - expect: {log: operator, contains: Defaulting for Captain}
  - expect: {run: kubectl get firstmates.v2.crew.testproject.org -o yaml, contains: crew.testproject.org/v2}
  # Its own webhook for pods has to run before its Pod can be made.
  - expect: {objects: {resource: pods, name: "*-operator", has: status.phase=Running}, within: 10s}
