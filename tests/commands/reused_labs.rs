//! `matrix --lab` resets one lab for the next cell, and no cell sees what an earlier one has left.

use std::collections::BTreeSet;

use super::Desk;
use crate::support::process::Finished;
use crate::support::{assert_contains, plan};

/// Each lab has a port of its own.
const NOTE_LAB: &str = "grep -o 'https://[0-9.:]*' $KUBEFAULT_DIRECT_KUBECONFIG >> labs";
const THREE_CELLS: &str = "matrix --lab --plan slow.yaml --seeds 2 --out out";

const LEFT_BEHIND: &str = r#"
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Thing, plural: things}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: v1
kind: Service
metadata: {name: fixed}
spec: {type: NodePort, clusterIP: 10.96.0.77, ports: [{port: 80, nodePort: 30077}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: held, finalizers: [example.com/never]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: dead}
webhooks:
  - name: dead.example.com
    clientConfig: {url: "https://127.0.0.1:1"}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps, services]}]
    sideEffects: None
    admissionReviewVersions: [v1]
"#;

fn matrix(desk: &Desk, flags: &str, script: &str) -> (Finished, usize) {
    desk.folder.write("labs", "");
    let ran = desk.run(flags, &format!("set -e; {NOTE_LAB}; {script}"));
    (ran, desk.folder.read("labs").lines().collect::<BTreeSet<_>>().len())
}

#[test]
fn objects_addresses_and_webhooks_are_gone_and_what_was_removed_is_back() {
    let desk = Desk::new();
    desk.folder.write("left.yml", LEFT_BEHIND);
    // Each command fails if an earlier cell's has had any lasting effect.
    let script = r#"
        test "$(kubectl api-versions | grep -c example.com)" = 0
        test "$(kubectl get --raw "/api/v1/configmaps?resourceVersion=0" | grep -c '"held"')" = 0
        test -z "$(etcdctl get stray)"
        kubectl create -f left.yml
        kubectl delete clusterrole view
        kubectl label namespace default used=$$
        etcdctl put stray key"#;
    let (ran, labs) = matrix(&desk, THREE_CELLS, script);
    ran.succeeded();
    assert_eq!(labs, 1);
    assert!(desk.folder.path().join("out/slow/seed-2/apiserver-1.log").exists());
    assert_eq!(desk.json("out/report.json")["cells"][2]["rules"].as_array().unwrap().len(), 1);
}

#[test]
fn with_fresh_labs_each_cell_has_its_own() {
    let (ran, labs) = matrix(&Desk::new(), "matrix --lab --fresh-labs --plan slow.yaml", "kubectl get namespaces");
    ran.succeeded();
    assert_eq!(labs, 2);
    assert_contains(&Desk::new().run("matrix --fresh-labs", "true").exited(2).stderr, "no effect without --lab");
}

#[test]
fn a_stale_read_does_not_go_back_into_an_earlier_cell() {
    let desk = Desk::new();
    let rule = |name, count| {
        format!(
            "- {{name: {name}, optional: true, match: {{link: kube, verb: list, query: {{back: '{count}'}}}}, fault: {{stale: {{versions: {count}}}}}}}\n"
        )
    };
    desk.folder.write("stale.yaml", plan(&(rule("near", 1) + &rule("far", 4))));
    let script = r#"
        list() { kubectl get --raw "/api/v1/namespaces/default/configmaps?back=$1"; }
        test "$KUBEFAULT_CELL" != baseline || exec kubectl create configmap earlier
        kubectl create configmap first; list 0; kubectl create configmap second; kubectl create configmap third
        list 1 > near; list 4 > far"#;
    let (ran, labs) = matrix(&desk, "matrix --lab --plan stale.yaml", script);
    ran.succeeded();
    let [near, far] = ["near", "far"].map(|file| desk.folder.read(file));
    assert!(near.contains("second") && !near.contains("third"), "{near}");
    assert!(labs == 1 && far.contains("third") && !far.contains("earlier"), "{far}");
}

#[test]
fn a_lab_starts_afresh_after_what_a_reset_may_not_undo() {
    let desk = Desk::new();
    let script = "kubectl create quota none --hard=configmaps=0";
    let (ran, labs) = matrix(&desk, "matrix --lab --plan slow.yaml --out out", script);
    ran.succeeded();
    assert_eq!(labs, 2);
    assert_contains(&desk.folder.read("out/slow/seed-1/journal.jsonl"), "resourcequotas have changed");

    let range =
        "{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: more}, spec: {cidrs: [10.97.0.0/24]}}";
    desk.folder.write("range.yml", format!("---\n{range}"));
    let labs_after = |script| {
        let (ran, labs) = matrix(&desk, "matrix --lab --plan slow.yaml", script);
        ran.succeeded();
        labs
    };
    assert_eq!(labs_after("kubectl create -f range.yml"), 2);
    // As a controller-manager does.
    assert_eq!(
        labs_after(r#"kubectl patch servicecidr kubernetes -p '{"metadata": {"finalizers": ["example.com/a"]}}'"#),
        1
    );

    desk.folder.write(
        "deaf.yaml",
        plan("- {name: deaf, optional: true, match: {link: etcd, resource: secrets}, fault: {watch: drop}}"),
    );
    let (_, labs) = matrix(&desk, "matrix --lab --plan deaf.yaml --seeds 2", "kubectl create secret generic a");
    assert_eq!(labs, 2);
}

#[test]
fn a_failure_counts_only_if_a_fresh_lab_shows_it_too() {
    let desk = Desk::new();
    let fails_when_reused = r#"kubectl get namespaces; test "$(grep -cF "$(tail -n 1 labs)" labs)" = 1"#;
    let (ran, _) = matrix(&desk, "matrix --lab --plan slow.yaml", fails_when_reused);
    assert_contains(&ran.exited(3).stderr, "it failed in a reused lab, and in a fresh one the verdict was: passed");

    let (ran, labs) = matrix(&desk, "matrix --lab --plan failed-writes.yaml", "kubectl create configmap a");
    ran.exited(1);
    assert_eq!(labs, 2);
}

#[test]
fn a_watch_is_not_expired_for_an_event_that_an_earlier_cell_has_dropped() {
    let desk = Desk::new();
    desk.folder
        .write("lossy.yaml", plan("- {name: it, match: {link: kube, resource: configmaps}, fault: {watch: drop}}"));
    let script = r#"
        from=$(kubectl create configmap first -o jsonpath={.metadata.resourceVersion}); kubectl create configmap second
        kubectl get --raw "/api/v1/namespaces/default/configmaps?watch=1&timeoutSeconds=2&resourceVersion=$from" > events"#;
    let (ran, labs) = matrix(&desk, "matrix --lab --plan lossy.yaml --plan slow.yaml", script);
    ran.succeeded();
    assert_eq!(labs, 1);
    assert_contains(&desk.folder.read("events"), "second");
}
