//! What a lab stands in for: the scheduler, kubelets, storage and cert-manager.

use crate::support::assert_contains;
use crate::support::process::kubefault_on;

const LAB: &str = "lab: {pods: simulated, apiservers: {flags: [--disable-admission-plugins=ServiceAccount]}}";

#[test]
fn a_pod_gets_a_node_and_an_endpoint_and_terminates_gracefully() {
    let scenario = r#"
lab: {pods: simulated, controllerManagers: [{}]}
x-server: &server {resource: pods, name: server}
x-endpoint: &endpoint {resource: endpoints, name: server, has: "subsets[].addresses[].nodeName=simulated"}
steps:
  - expect: {objects: {resource: serviceaccounts, namespace: default}, within: 60s}
  - run: kubectl run server --image=none --privileged --port=80 --expose && kubectl run task --image=none --restart=Never
  - expect: {objects: *endpoint, within: 60s}
  - expect: {objects: {resource: pods, name: task, has: status.phase=Succeeded}, within: 60s}
  - {pod: server, becomes: unready}
  - expect: {objects: *endpoint, atMost: 0, within: 60s}
  - {pod: default/serv*, becomes: ready}
  - expect: {objects: *endpoint, within: 60s}
  - expect:
      run: echo '{"gracePeriodSeconds":3600}' | kubectl delete --raw /api/v1/namespaces/default/pods/server -f -
      matches: '"deletionTimestamp".*"phase":"Running"'
  - expect: {objects: *server, atMost: 0, within: 60s}
"#;
    kubefault_on("run", scenario, &[]).succeeded();
}

#[test]
fn a_pod_has_an_empty_log() {
    let steps = r#"
steps:
  - run: kubectl run server --image=none
  - expect: {objects: {resource: pods, has: status.phase=Running}, within: 60s}
  - run: kubectl logs server > log && test ! -s log
"#;
    kubefault_on("run", &format!("{LAB}{steps}"), &[]).succeeded();
}

#[test]
fn a_step_has_every_later_pod_start_unready() {
    let steps = r#"
x-ready: &ready {resource: pods, has: "status.conditions[Ready].status=True"}
steps:
  - {pod: db-*, becomes: unready, always: true}
  - run: for name in db-1 db-2 web; do kubectl run $name --image=none; done
  - expect: {objects: {resource: pods, has: status.phase=Running}, atLeast: 3, within: 60s}
  - expect: {objects: {<<: *ready, name: db-*}, atMost: 0}
  - expect: {objects: {<<: *ready, name: web}}
"#;
    kubefault_on("run", &format!("{LAB}{steps}"), &[]).succeeded();
}

#[test]
fn a_step_fails_a_running_pod_or_the_next_one() {
    let steps = r#"
x-ready: &ready {resource: pods, has: "status.conditions[Ready].status=True"}
steps:
  - {pod: task-*, becomes: failed, next: true}
  - run: for name in task-1 task-2; do kubectl run $name --image=none --restart=Never; done; kubectl run server --image=none
  - expect: {objects: {resource: pods, name: task-1, has: status.phase=Failed}, within: 60s}
  - expect: {objects: {resource: pods, name: task-2, has: status.phase=Succeeded}, within: 60s}
  - expect: {objects: {<<: *ready, name: server}, within: 60s}
  - {pod: server, becomes: failed}
  - expect: {objects: {resource: pods, name: server, has: status.phase=Failed}, within: 60s}
  - {pod: sever, becomes: unready}
"#;
    let failed = kubefault_on("run", &format!("{LAB}{steps}"), &[]).exited(1);
    assert_contains(&failed.stderr, "step 8");
    assert_contains(&failed.stderr, "default/sever");
}

#[test]
fn a_cordon_keeps_pods_waiting_and_a_claim_is_bound() {
    let steps = r#"
steps:
  - run: kubectl cordon simulated && kubectl run server --image=none
  - run: >-
      echo '{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
      "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}' | kubectl create -f -
  - expect: {objects: {resource: persistentvolumeclaims, has: status.phase=Bound}, within: 60s}
  - expect: {objects: {resource: persistentvolumes, has: spec.claimRef.name=data}}
  - expect: {objects: {resource: pods, has: status.phase=Pending}, throughout: 1s}
  - run: kubectl uncordon simulated
  - expect: {objects: {resource: pods, has: status.phase=Running}, within: 60s}
"#;
    kubefault_on("run", &format!("{LAB}{steps}"), &[]).succeeded();
}

#[test]
fn a_certificate_gets_its_secret() {
    let scenario = r#"
lab: {certManager: simulated}
steps:
  - run: >-
      echo '{"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": {"name": "web"},
      "spec": {"secretName": "web-tls", "dnsNames": ["web.default.svc"]}}' | kubectl create -f -
  - run: kubectl wait --for=condition=Ready certificate/web --timeout=60s
  - expect: {objects: {resource: secrets, name: web-tls, has: "data.tls.crt=*BEGIN CERTIFICATE*"}, within: 60s}
"#;
    kubefault_on("run", scenario, &[]).succeeded();
}

#[test]
fn what_could_not_work_is_refused_with_its_reason() {
    let program = |keys: &str| format!("lab: {{programs: {{command: 'true', {keys}}}}}\nsteps: [run: 'true']");
    for (body, reason) in [
        ("lab: {pods: simulated, nodes: [{}]}\nsteps: [run: 'true']", "needs an apiserver and no nodes"),
        ("lab: {certManager: simulated, apiservers: []}\nsteps: [run: 'true']", "needs an apiserver"),
        ("steps: [{pod: a, becomes: failed}]", "needs `pods: simulated`"),
        ("lab: {pods: simulated}\nsteps: [pod: a]", "`becomes` is missing"),
        ("steps: [{sleep: 1s, next: true}]", "goes beside `pod`"),
        (&program("serviceAccount: operator"), "expected NAMESPACE/NAME"),
        (&program("serviceAccount: a/b/../c"), "expected NAMESPACE/NAME"),
        (&program("deployment: a/b"), "set `start: false`"),
        (&program("deployment: a/b, serviceAccount: a/b, start: false"), "is taken from the `deployment`"),
        (&program("container: manager"), "goes with `deployment`"),
    ] {
        assert_contains(&kubefault_on("check", body, &[]).exited(2).stderr, reason);
    }
}
