//! The steps and checks that read what a lab stores, and a rule's `then`.

use crate::support::assert_contains;
use crate::support::process::{Folder, kubefault_on};

#[test]
fn checks_count_objects_and_creations_and_say_what_is_there_instead() {
    let scenario = r#"
x-demo: &demo {resource: configmaps, namespace: default, name: "demo-*"}
steps:
  - expect: {objects: *demo, atMost: 0}
  - run: kubectl create configmap demo-1 && kubectl delete configmap demo-1
  - run: kubectl create configmap demo-1 --from-literal=colour=red && kubectl create configmap demo-2
  - expect: {objects: *demo, atLeast: 2, atMost: 2}
  - expect: {created: *demo, atLeast: 3, atMost: 3}
  - expect: {objects: {<<: *demo, has: data.colour=r*}, atLeast: 1, atMost: 1}
  - expect: {objects: {<<: *demo, has: data.colour=blue}}
"#;
    let failed = kubefault_on("run", scenario, &[]).exited(1);
    assert_contains(&failed.stderr, "step 7");
    assert_contains(&failed.stderr, "default/demo-1 has data.colour=red");
}

#[test]
fn has_compares_with_the_stored_value_and_a_failure_quotes_no_secret() {
    let long = "word ".repeat(60) + "end";
    let scenario = format!(
        r#"
x-secret: &secret {{resource: secrets, name: s}}
x-map: &map {{resource: configmaps, name: m}}
steps:
  - run: >-
      kubectl create secret generic s --from-literal=pw=made-up &&
      echo '{{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {{"name": "m", "finalizers": ["a.b/c"]}},
      "data": {{"long": "{long}", "time": "2026-01-02T03:04:05Z", "uid": "3adde984-c37e-4e03-97a9-4d13d0f28afd"}}}}' | kubectl create -f -
  - expect: {{objects: {{<<: *secret, has: data.pw=made-up}}}}
  - expect: {{objects: {{<<: *secret, has: data.pw=other}}, atMost: 0}}
  - expect: {{objects: {{<<: *secret, has: data.pw=(digest 9c38e65b)}}}}
  - expect: {{objects: {{<<: *map, has: data.long={long}}}}}
  - expect: {{objects: {{<<: *map, has: "data.time=2026-01-02T03:04:05Z"}}}}
  - expect: {{objects: {{<<: *map, has: "data.time=2026-01-02T03:04:06Z"}}, atMost: 0}}
  - expect: {{objects: {{<<: *map, has: data.uid=3adde984-c37e-4e03-97a9-4d13d0f28afd}}}}
  - expect: {{objects: {{<<: *map, has: metadata.resourceVersion=*}}}}
  - expect: {{objects: {{<<: *map, has: "metadata.managedFields[].manager=kubectl-create"}}}}
  - expect: {{objects: {{<<: *map, has: metadata.finalizers=a.b/c}}}}
  - expect: {{objects: {{resource: services, has: 'spec.ports[].port="443"'}}, within: 60s}}
  - expect: {{objects: {{<<: *secret, has: "data.pw=bWFkZS11cA=="}}, atMost: 0}}
"#
    );
    let failed = kubefault_on("run", &scenario, &[]).exited(1);
    assert_contains(&failed.stderr, "step 13");
    assert_contains(&failed.stderr, "default/s has data.pw=(withheld)");
}

#[test]
fn a_failure_withholds_a_secret_that_a_command_or_a_program_has_printed() {
    let scenario = r#"
lab: {programs: [{name: chatty, start: false, command: 'echo my password is $(cat $SCENARIO_DIR/pw); exit 3'}]}
steps:
  - run: printf sesame > $SCENARIO_DIR/pw && kubectl create secret generic s --from-file=$SCENARIO_DIR/pw
  - start: chatty
  - wait: {exited: chatty, within: 60s}
  - run: kubectl get secret s --output=jsonpath={.data}; exit 1
"#;
    let out = Folder::new();
    kubefault_on("run", scenario, &["--out", &out.join("")]).exited(1);
    let report = out.read("report.md");
    assert_contains(&report, r#"{"pw":"(withheld)"}"#);
    assert_contains(&report, "chatty: my password is (withheld)");
}

#[test]
fn a_field_that_no_object_has_without_faults_cannot_be_compared() {
    let scenario = "steps: [expect: {sameWithoutFaults: {resource: namespaces, field: status.phaze}}]";
    assert_contains(&kubefault_on("run", scenario, &[]).exited(4).stderr, "there is nothing to compare");
}

#[test]
fn settle_names_what_keeps_changing_unless_it_is_masked() {
    let scenario = r#"
mask: [{name: masked, field: metadata.labels}]
lab:
  programs:
    - {name: masked, env: {NAME: masked}, command: &churn 'kubectl create cm $NAME; while n=$((n + 1)); do kubectl label --overwrite cm $NAME n=$n; sleep 0.2; done'}
    - {name: restless, env: {NAME: restless}, command: *churn, start: false}
steps:
  - expect: {objects: {resource: configmaps, name: masked, has: metadata.labels.n=*}, within: 60s}
  - settle: 2s
  - stop: masked
  - start: restless
  - expect: {objects: {resource: configmaps, name: restless, has: metadata.labels.n=*}, within: 60s}
  - {settle: 5s, timeout: 6s}
"#;
    let failed = kubefault_on("run", scenario, &[]).exited(1);
    assert_contains(&failed.stderr, "step 6");
    assert_contains(&failed.stderr, "configmaps default/restless keeps changing: metadata.labels.n");
}

#[test]
fn a_rules_then_runs_once_it_has_fired_and_can_fail_the_case() {
    let scenario = |then: &str| {
        format!(
            r#"
lab: {{apiservers: [], programs: [{{name: victim, command: sleep 600}}]}}
rules: [{{name: write, match: {{link: etcd, verb: write}}, fault: {{delay: 1ms}}, then: [{then}]}}]
steps:
  - expect: {{running: victim}}
  - {{run: etcdctl put k v, proxy: true}}
  - wait: {{exited: victim, within: 2s}}
  - expect: {{running: victim}}
"#
        )
    };
    assert_contains(&kubefault_on("run", &scenario("kill: victim"), &[]).exited(1).stderr, "step 4");
    kubefault_on("run", &scenario("kill: victim"), &["--no-faults"]).succeeded();
    assert_contains(&kubefault_on("run", &scenario("run: exit 7"), &[]).exited(1).stderr, "exited with code 7");
}

#[test]
fn a_then_that_outlasts_the_steps_still_counts() {
    let scenario = r#"
lab: {apiservers: []}
rules: [{name: write, match: {link: etcd, verb: write}, fault: {delay: 1ms}, then: [run: sleep 1; exit 7]}]
steps: [{run: etcdctl put k v, proxy: true}]
"#;
    assert_contains(&kubefault_on("run", scenario, &[]).exited(1).stderr, "exited with code 7");
}

#[test]
fn calls_count_since_the_last_enable_that_does_not_keep_them_or_over_a_span() {
    let scenario = r#"
lab: {apiservers: []}
x-puts: &puts {link: etcd, verb: write}
rules: [{name: idle, optional: true, match: *puts, when: {manual: true}, fault: {delay: 1ms}}]
steps:
  - {run: etcdctl put k v, proxy: true}
  - expect: {calls: *puts, over: 100ms, atMost: 0}
  - {enable: idle, keepCounts: true}
  - expect: {calls: *puts}
  - enable: idle
  - expect: {calls: *puts, atMost: 0}
  - {run: 'while sleep 0.1; do etcdctl put k v; done &', proxy: true}
  - expect: {calls: *puts, over: 500ms, within: 60s}
"#;
    kubefault_on("run", scenario, &[]).succeeded();
}

#[test]
fn what_could_not_work_is_refused_with_its_reason() {
    let rule = "name: a, match: {link: etcd}, fault: hang";
    for (body, reason) in [
        ("steps: [expect: {objects: {name: a}}]", "`resource` is missing"),
        ("steps: [expect: {objects: {resource: pods, has: Running}}]", "expected `path=value`"),
        ("steps: [expect: {objects: {resource: pods, has: .status.phase=Running}}]", "no leading dot"),
        ("steps: [expect: {objects: {resource: secrets, has: stringData.a=b}}]", "`stringData` is not stored"),
        ("steps: [expect: {sameWithoutFaults: {resource: pods}}]", "`field` is missing"),
        ("steps: [expect: {created: {resource: pods, has: a=b}}]", "no meaning for `created`"),
        ("steps: [expect: {run: 'true', over: 1s}]", "goes beside `calls`"),
        ("steps: [wait: {run: 'true'}]", "`within` is missing"),
        ("steps: [{settle: 5s, timeout: 5s}]", "shorter than the step's `timeout`"),
        ("mask: [{}]\nsteps: [settle: 1s]", "would hide everything"),
        ("lab: {apiservers: []}\nsteps: [settle: 1s]", "the lab has none"),
        ("lab: {apiservers: {flags: [--etcd-prefix=/a]}}\nsteps: [settle: 1s]", "--etcd-prefix"),
        ("lab: {apiservers: {flags: [--encryption-provider-config=a]}}\nsteps: [settle: 1s]", "--encryption-provider"),
        ("steps: [{sleep: 1s, keepCounts: true}]", "goes beside `enable`"),
        (&format!("rules: [{{{rule}, then: [settle: 1s]}}]\nsteps: [run: 'true']"), "cannot stand in a `then`"),
    ] {
        assert_contains(&kubefault_on("check", body, &[]).exited(2).stderr, reason);
    }
}
