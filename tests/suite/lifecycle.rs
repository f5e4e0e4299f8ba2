//! The steps that act on etcd's leader, maintain etcd, and start components in other ways.

use crate::support::assert_contains;
use crate::support::process::kubefault_on;

#[test]
fn a_frozen_leader_is_replaced_and_the_same_member_is_resumed() {
    let scenario = r#"
lab: {etcd: [{}, {}, {}], apiservers: []}
x-put: &put-on-2 ETCDCTL_ENDPOINTS=$(cat etcd-2.endpoint) etcdctl --dial-timeout=1s --command-timeout=1s put k v
steps:
  - moveLeader: etcd-2
  - expect: {run: 'ETCDCTL_ENDPOINTS=$(cat etcd-2.endpoint) etcdctl endpoint status | cut -d, -f5', contains: "true"}
  - expect: {run: *put-on-2, within: 60s}
  - pause: leader
  - run: "! ETCDCTL_ENDPOINTS=$(cat etcd-2.endpoint) etcdctl --dial-timeout=1s --command-timeout=1s put k v"
  - expect: {run: ETCDCTL_ENDPOINTS=$(cat etcd-3.endpoint) etcdctl put k v, within: 60s}
  - resume: leader
  - expect: {run: *put-on-2, within: 60s}
  - moveLeader: etcd-1
  - kill: follower
  - expect: {exited: etcd-2}
  - start: follower
  - expect: {running: etcd-2}
"#;
    kubefault_on("run", scenario, &[]).succeeded();
}

#[test]
fn etcd_is_compacted_defragmented_and_restored() {
    let scenario = r#"
lab: {etcd: [{}, {}, {}], apiservers: []}
steps:
  - run: etcdctl put k first && etcdctl put k saved
  - expect: {run: etcdctl get k --rev=2, contains: first}
  - compact: all
  - compact: all
  - expect: {run: etcdctl get k --rev=2, contains: has been compacted}
  - expect: {log: etcd-3, contains: defragment, atMost: 0}
  - defragment: [etcd-3]
  - expect: {log: etcd-3, contains: defragment}
  - snapshot: backup
  - run: etcdctl put k lost
  - restore: backup
  - expect: {run: etcdctl get k -w json, matches: '"revision":3,.*"value":"c2F2ZWQ="', within: 60s}
"#;
    kubefault_on("run", scenario, &[]).succeeded();
}

#[test]
fn checks_see_the_objects_of_a_restored_etcd_and_a_missing_snapshot_is_named() {
    let scenario = r#"
steps:
  - run: kubectl create configmap saved
  - compact: all
  - snapshot: backup
  - run: kubectl create configmap lost
  - expect: {objects: {resource: configmaps, name: lost}}
  - restore: backup
  - expect: {objects: {resource: configmaps, name: lost}, atMost: 0}
  - expect: {objects: {resource: configmaps, name: saved}}
  - restore: other
"#;
    let stderr = kubefault_on("run", scenario, &[]).exited(4).stderr;
    assert_contains(&stderr, "step 9: cannot restore the snapshot");
    assert_contains(&stderr, "other.db");
}

#[test]
fn a_death_during_the_start_can_be_the_symptom() {
    let scenario = |option: &str| {
        format!(
            "
lab: {{etcd: [{{}}], apiservers: [{{flags: [--no-such-flag], start: false}}]}}
steps:
  - {{start: apiserver-1{option}}}
  - symptom: {{exited: apiserver-1, exit: 1}}"
        )
    };
    assert_contains(&kubefault_on("run", &scenario(", mayFail: true"), &[]).succeeded().stderr, "ended while starting");
    kubefault_on("run", &scenario(""), &[]).exited(4);
}

#[test]
fn a_step_that_cannot_apply_is_refused() {
    for (step, reason) in [
        ("{pause: follower}", "has no follower"),
        ("{moveLeader: apiserver-1}", "has no etcd member called `apiserver-1`"),
        ("{stop: etcd-1, mayFail: true}", "goes beside `start` or `restart`"),
        ("{restart: leader, version: 1.34.3}", "the lab runs etcd 3.x"),
        ("{restart: it, version: 1.34.3}", "it is a program, and has no version"),
        ("{snapshot: ../up}", "letters, digits"),
        ("{compact: 5}", "expected `all`"),
    ] {
        let scenario = format!("lab: {{programs: [{{name: it, command: 'true'}}]}}\nsteps: [{step}]");
        assert_contains(&kubefault_on("check", &scenario, &[]).exited(2).stderr, reason);
    }
}

#[test]
fn what_a_scenario_needs_is_looked_for_before_its_lab_and_away_from_any_cluster() {
    let scenario = |script: &str| {
        format!(
            "vars: {{major: 4}}\nneeds: {{name: 'Helm ${{{{ major }}}}', run: '{script}', hint: ask for it}}\nlab: {{apiservers: []}}\nsteps: [{{run: 'true'}}]"
        )
    };
    let stderr = kubefault_on("run", &scenario("no-such-program"), &[]).exited(4).stderr;
    assert_contains(&stderr, "it needs Helm 4");
    assert_contains(&stderr, "ask for it");
    assert!(!stderr.contains("etcd-1"), "{stderr}");
    kubefault_on("run", &scenario("test $KUBECONFIG = /dev/null && test $(stat -c %a .) = 700"), &[]).succeeded();
    assert_contains(&kubefault_on("check", &scenario("true"), &[]).succeeded().stdout, "needs Helm 4");
}

#[test]
fn settle_bears_a_restore_in_a_rules_then() {
    let scenario = r#"
rules: [{name: it, match: {link: kube, name: trigger}, fault: {delay: 1ms}, when: {count: 1}, then: [sleep: 2s, restore: backup]}]
steps:
  - run: kubectl create configmap busy
  - snapshot: backup
  - run: for count in $(seq 20); do kubectl label --overwrite configmap busy count=$count; done
  - {run: kubectl get configmap trigger --ignore-not-found, proxy: true}
  - {settle: 1s, timeout: 3m}
  - expect: {objects: {resource: configmaps, name: busy, has: metadata.labels.count=20}, atMost: 0}
"#;
    kubefault_on("run", scenario, &[]).succeeded();
}
