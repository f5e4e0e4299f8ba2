apiVersion: kubefault/v1
kind: Scenario
description: Cybozu's Accurate makes a sub-namespace, behind its admission webhooks, with its settings in a volume.
source: https://github.com/cybozu-go/accurate
lab:
  certManager: simulated
  controllerManagers: [{name: kcm}]
  programs: [{name: operator, command: '"$OPERATOR"', deployment: accurate/accurate-controller-manager, start: false}]
steps:
  - run: kubectl apply --server-side -k "$CHECKOUT/config/default"
  # Its settings are left to the user.
  - run: "kubectl create configmap -n accurate accurate-config --from-literal=config.yaml='{labelKeys: [team]}'"
  - start: operator
  - run: kubectl create namespace shop && kubectl label namespace shop accurate.cybozu.com/type=root team=sales
  - run: |
      kubectl create -f - <<END
      {"apiVersion": "accurate.cybozu.com/v2", "kind": "SubNamespace", "metadata": {"namespace": "shop", "name": "cart"}}
      END
  - expect: {objects: {resource: namespaces, name: cart, has: metadata.labels.team=sales}, within: 30s}
  - expect: {run: kubectl delete namespace shop, contains: denied the request}
  - run: kubectl delete -n shop subnamespace cart --wait=false
  - expect: {objects: {resource: namespaces, name: cart}, atMost: 0, within: 60s}
