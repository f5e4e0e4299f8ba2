apiVersion: kubefault/v1
kind: Scenario
description: |
  Accurate at ca1815b leaves a sub-namespace behind that no SubNamespace owns.
  A leader freezes as it creates the namespace. Its successor creates and later deletes it, and then the old request
  arrives. Leader election does not fence writes, and nothing in Accurate removes a sub-namespace without a SubNamespace.
source: https://github.com/cybozu-go/accurate
x-replica: &replica {command: '"$OPERATOR"', deployment: accurate/accurate-controller-manager, start: false}
lab:
  certManager: simulated
  controllerManagers: [{name: kcm}]
  programs: [{name: first, <<: *replica}, {name: second, <<: *replica}]
rules:
  - name: frozen
    match: {link: kube, client: first, verb: create, resource: namespaces, name: cart}
    when: {count: 1}
    fault: hang
    then: [{pause: first}, {start: second}]
steps:
  - run: kubectl apply --server-side -k "$CHECKOUT/config/default"
  - run: "kubectl create configmap -n accurate accurate-config --from-literal=config.yaml='{labelKeys: [team]}'"
  - start: first
  - expect: {run: kubectl create namespace shop, within: 30s}
  - run: kubectl label namespace shop accurate.cybozu.com/type=root
  - expect:
      run: |
        kubectl create -f - <<END
        {"apiVersion": "accurate.cybozu.com/v2", "kind": "SubNamespace", "metadata": {"namespace": "shop", "name": "cart"}}
        END
      within: 30s
  - expect: {objects: &cart {resource: namespaces, name: cart}, within: 60s}
  - run: kubectl delete -n shop subnamespace cart
  - expect: {objects: *cart, atMost: 0, within: 60s}
  - disable: frozen
  - resume: first
  - expect: {objects: *cart, atMost: 0, throughout: 5s}
