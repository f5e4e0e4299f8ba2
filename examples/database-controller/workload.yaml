apiVersion: kubefault/v1
kind: Scenario
description: A Database is created, deleted, created again and scaled down.
lab:
  pods: simulated
  # No controller-manager runs here, which would make service accounts and release volumes.
  apiservers: [{flags: ["--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection"]}]
  programs:
    - name: controller
      command: ${PYTHON:-python3} -B "$SCENARIO_DIR/controller.py" --bug ${{ bug }}
      start: false
x-orders: &orders {group: example.com, resource: databases, name: orders}
steps:
  - run: kubectl create -f "$SCENARIO_DIR/crd.json" && kubectl wait --for=condition=Established crd --all
  - start: controller
  - run: kubectl create -f "$SCENARIO_DIR/database.yml"
  - expect: {objects: {<<: *orders, has: status.running=2}, within: 10s}
  - run: kubectl delete database orders --wait=false
  - expect: {objects: {resource: [databases, pods]}, atMost: 0, within: 10s}
  - run: kubectl create -f "$SCENARIO_DIR/database.yml"
  - expect: {objects: {<<: *orders, has: status.running=2}, within: 10s}
  - run: "kubectl patch database orders --type=merge --patch='{\"spec\": {\"replicas\": 1}}'"
  - expect: {objects: {<<: *orders, has: status.running=1}, within: 10s}
cases:
  half-done: {vars: {bug: half-done}}
  stale-read: {vars: {bug: stale-read}}
  missed-event: {vars: {bug: missed-event}}
  fixed: {vars: {bug: none}}
