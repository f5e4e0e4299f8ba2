//! Scenarios that run on a cluster, through proxies that are already running.

use std::process::Stdio;
use std::sync::LazyLock;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::FULL;
use crate::support::cluster::{Cluster, kubeconfig};
use crate::support::process::{Folder, Port, Running, kubefault, run};
use crate::support::proxy::Proxy;
use crate::support::rig::Rig;
use crate::support::staging::Staging;
use crate::support::{DEFAULT_ETCD, assert_contains, plan, wait_until};

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(DEFAULT_ETCD, &[]));

const READS: &str = "
steadyState:
  baseline: 1ms
  checks: [{name: reads, objects: {resource: namespaces, name: default, has: status.phase=Active}, every: 300ms, timeout: 1m}]
rules:
  - {name: slow, match: {link: kube, resource: namespaces}, when: {manual: true}, fault: {delay: 200ms}}
  - {name: down, match: {link: kube, resource: namespaces}, when: {manual: true}, fault: {error: internal}, optional: true}
";
const FOR_GOOD: &str = "steps: [enable: slow, sleep: 1h]";

fn start_until_fired(staging: &Staging, body: &str) -> Running {
    let running = Running::start(staging.command(body).stdout(Stdio::null()));
    let fired = || staging.proxies[0].admin("GET", "/v1/plans/trial", "").1["rules"][0]["fired"].as_u64();
    wait_until("the rule has fired", || fired() > Some(0));
    running
}

#[test]
fn a_dose_that_is_borne_passes_and_the_report_says_who_saw_what() {
    let staging = Staging::on(&CLUSTER);
    let steps = "steps:
  - enable: slow
  - expect: {fired: slow, atLeast: 2, within: 1m}
  - expect: {calls: {link: kube, client: admin, verb: list, resource: namespaces}, within: 1m}
  - expect: {calls: {link: kube, resource: secrets}, atMost: 0}";
    run(&mut staging.command(&format!("{READS}{steps}"))).succeeded();
    assert_eq!(staging.states(), ["trial deleted"; 2]);

    let cell = staging.cell();
    let experiment = &cell["experiment"];
    assert!(experiment["by"].as_str().unwrap().starts_with("sre@"));
    assert_contains(experiment["place"].as_str().unwrap(), "context it at https://127.0.0.1");
    assert_contains(experiment["plans"][0]["text"].as_str().unwrap(), "delay: 200ms");
    assert_eq!(experiment["plans"][0]["proxies"].as_array().unwrap().len(), 2);
    assert_eq!(experiment["recovery"], json!({"state": "recovered", "afterMs": 0}));
    let caller = &experiment["callers"][0];
    assert_eq!((&caller["name"], &caller["faults"]), (&json!("kube: kubectl (admin)"), &cell["rules"][0]["fired"]));
    assert!(
        ["before", "during", "after"].iter().all(|phase| caller[phase]["calls"] != 0 && caller[phase]["errors"] == 0),
        "{caller}"
    );
    assert!(caller["during"]["p99Ms"].as_f64().unwrap() >= 200.0);
    for report in ["out/report.md", "out/report.html"].map(|name| staging.folder.read(name)) {
        ["Time to recover", "reads", "kubectl (admin)", "delay: 200ms"]
            .iter()
            .for_each(|part| assert_contains(&report, part));
    }
}

#[test]
fn a_check_that_breaks_lifts_every_fault_on_every_proxy() {
    let staging = Staging::on(&CLUSTER);
    let other =
        staging.folder.write("other.yaml", plan("- {name: it, match: {link: kube, resource: pods}, fault: hang}"));
    let admin = staging.proxies[1].listener("admin");
    let steps = format!(
        "steps:
  - enable: slow
  - run: '\"$KUBEFAULT\" ctl --admin={admin} apply {other}'
  - enable: down
  - wait: {{calls: {{link: kube, verb: list, resource: namespaces}}, atLeast: 3, within: 1m}}"
    );
    let aborted = run(&mut staging.command(&format!("{READS}{steps}"))).exited(1);
    assert_contains(&aborted.stderr, "aborted, since a check of the steady state broke: reads");
    assert_eq!(staging.states(), ["trial deleted", "other deleted", "trial deleted"]);
    let experiment = &staging.cell()["experiment"];
    assert!(experiment["checks"][0]["firstBroken"].is_string() && experiment["recovery"]["afterMs"].as_u64() > Some(0));
    assert!(experiment["callers"][0]["during"]["errors"].as_u64() > Some(0));

    run(staging.command(&format!("{READS}{steps}")).arg("--no-faults")).succeeded();
}

#[test]
fn a_steady_state_that_does_not_come_back_fails() {
    let staging = Staging::on(&CLUSTER);
    let body = "
steadyState: {baseline: 1ms, recoverWithin: 500ms, checks: [{name: whole, run: test ! -e broken, every: 100ms, failures: 3, timeout: 1m}]}
rules: [{name: it, match: {link: kube}, when: {manual: true}, fault: {delay: 1ms}, optional: true}]
steps: [enable: it, run: touch broken, sleep: 1h]";
    assert_contains(
        &run(&mut staging.command(body)).exited(1).stderr,
        "the steady state is not back 500ms after the faults: whole",
    );
    assert_eq!(staging.cell()["experiment"]["recovery"]["state"], "not-recovered");
}

#[test]
fn the_faults_end_with_the_run_and_the_run_with_its_faults() {
    let staging = Staging::on(&CLUSTER);
    let body = format!("{READS}{FOR_GOOD}");
    start_until_fired(&staging, &body).end_with(Signal::KILL);
    wait_until("the plan has expired", || staging.states() == ["trial expired"; 2]);

    let staging = Staging::on(&CLUSTER);
    assert_eq!(start_until_fired(&staging, &body).end_with(Signal::INT), Some(130));
    assert_eq!(staging.states(), ["trial deleted"; 2]);

    let staging = Staging::on(&CLUSTER);
    let mut running = start_until_fired(&staging, &body);
    staging.proxies[1].process.signal(Signal::USR1);
    assert_eq!(running.exit_code(), Some(1));
    assert_eq!(staging.states(), ["trial deleted", "trial aborted"]);
}

#[test]
fn what_is_wrong_beforehand_is_named_and_no_fault_is_applied() {
    let staging = Staging::on(&CLUSTER);
    let closed = Port::reserve();
    let closed = closed.address;
    staging.folder.write("dead.kubeconfig", kubeconfig(closed, &CLUSTER.ca, &CLUSTER.admin));
    let whole = format!("cluster: {{{}}}\n{READS}{FOR_GOOD}", staging.settings());
    let query = format!("expect: {{prometheus: 'http://{closed}', query: up, atLeast: 1}}");
    for (right, wrong, code, cause) in [
        ("proxies: [", &*format!("proxies: ['{closed}', "), 4, &*format!("{closed}: cannot be reached")),
        ("kubeconfig: kubeconfig", "kubeconfig: dead.kubeconfig", 4, "the cluster cannot be reached"),
        ("sleep: 1h", &query, 4, &format!("Prometheus at http://{closed}/ cannot be reached")),
        ("name: default", "name: absent", 4, "the steady state does not hold: reads"),
        ("slow, match: {link: kube", "slow, match: {link: etcd", 4, "no listener fits"),
        ("context: it, ", "", 2, "the current one is never taken"),
        ("context: it", "context: absent", 2, "absent"),
        ("sleep: 1h", "kill: etcd-1", 2, "`kill` needs a lab"),
    ] {
        assert!(whole.contains(right));
        assert_contains(&run(&mut staging.command_for(&whole.replace(right, wrong))).exited(code).stderr, cause);
        assert_eq!(staging.states(), [""; 0]);
    }
    staging.proxies[1].inject("match: {link: kube}, fault: hang");
    assert_contains(&run(&mut staging.command_for(&whole)).exited(4).stderr, "the plan test is in force on");
}

#[test]
fn the_cluster_is_left_alone_unless_the_rehearsal_passes() {
    let staging = Staging::on(&CLUSTER);
    let scenario = |dose: &str| {
        format!(
            "cases: {{staging: {{}}, rehearsal: {{}}}}
cluster: {{cases: [staging], {}}}
steadyState: {{baseline: 1ms, checks: [{{name: reads, run: kubectl get namespace default, proxy: true, timeout: 1m, every: 300ms}}]}}
rules: [{{name: it, match: {{link: kube, resource: namespaces}}, fault: {dose}}}]
steps: [expect: {{fired: it, atLeast: 4, within: 1m}}]",
            staging.settings()
        )
    };
    let failed = run(&mut staging.command_for(&scenario("{error: internal}"))).exited(1);
    assert_contains(&failed.stderr, "it was not run on the cluster, since case rehearsal of trial has not passed");
    assert_eq!(staging.states(), [""; 0]);
    assert_contains(&staging.folder.read("out/trial/rehearsal/repro.yaml"), "steadyState:");
    run(&mut staging.command_for(&scenario("{delay: 1ms}"))).succeeded();
    assert_eq!(staging.states(), ["trial deleted"; 2]);
}

#[tokio::test]
async fn the_journal_of_a_game_day_by_hand_gives_the_same_account() {
    let rig = Rig::start(DEFAULT_ETCD);
    let folder = Folder::new();
    let ctl = |arguments: &[&str]| {
        let admin = format!("--admin={}", rig.proxy.listener("admin"));
        run(kubefault().env("USER", "sre").env_remove("SUDO_USER").args(["ctl", &admin]).args(arguments)).succeeded();
    };
    let write = async |times: usize| {
        for _ in 0..times {
            rig.client.try_put("k", "v").await.ok();
        }
    };
    write(1).await;
    ctl(&["apply", &folder.write("disk.yaml", plan(FULL))]);
    write(2).await;
    ctl(&["clear"]);
    write(3).await;
    wait_until("every call is journaled", || rig.proxy.journal().iter().filter(|it| it["type"] == "call").count() == 6);
    let journal =
        folder.write("journal.jsonl", String::from_iter(rig.proxy.journal().iter().map(|it| format!("{it}\n"))));
    run(kubefault().args(["report", &journal, "--out", &folder.join("out")])).succeeded();

    let report: Value = serde_json::from_str(&folder.read("out/report.json")).unwrap();
    let experiment = &report["cells"][0]["experiment"];
    assert!(report["cells"][0]["durationMs"].as_u64() > Some(0));
    assert!(experiment["plans"][0]["by"].as_str().unwrap().starts_with("sre@"));
    assert_eq!(experiment["plans"][0]["text"], plan(FULL));
    let seen = ["before", "during", "after"]
        .map(|phase| ["errors", "calls"].map(|key| experiment["callers"][0][phase][key].clone()));
    assert_eq!(json!(seen), json!([[0, 1], [2, 2], [0, 3]]));
    assert_eq!(experiment["recovery"], json!({"state": "recovered", "afterMs": 0}));

    let whole = folder.read("journal.jsonl");
    let (before, after) = whole.rsplit_once(r#""OK""#).unwrap();
    let reported =
        run(kubefault().args(["report", &folder.write("worse.jsonl", format!(r#"{before}"Unavailable"{after}"#))]));
    assert_contains(&reported.succeeded().stderr, "Time to recover: not recovered");
}

#[test]
fn a_dose_is_not_passed_unseen_or_after_somebody_has_lifted_it() {
    let staging = Staging::on(&CLUSTER);
    let seldom = READS.replace("every: 300ms", "every: 3s");
    for steps in ["steps: [enable: [slow, down]]", "steps: [enable: [slow, down], disable: down]"] {
        assert_contains(
            &run(&mut staging.command(&format!("{seldom}{steps}"))).exited(1).stderr,
            "steady state broke: reads",
        );
    }
    let clear = format!("'\"$KUBEFAULT\" ctl --admin={} clear'", staging.proxies[1].listener("admin"));
    let body =
        format!("rules: [{{name: it, match: {{link: kube}}, fault: hang, optional: true}}]\nsteps: [run: {clear}]");
    assert_contains(&run(&mut staging.command(&body)).exited(1).stderr, "the experiment was ended by");
}

#[test]
fn calls_are_not_counted_across_a_gap_in_a_proxys_events() {
    let staging = Staging::on(&CLUSTER);
    let relay = Proxy::start(&[&format!("--tcp=127.0.0.1:0={}", staging.proxies[0].listener("admin"))]);
    let cut = plan("- {name: it, match: {link: tcp}, fault: {partition: {mode: reset, connections: existing}}}");
    let cut = format!(
        "'\"$KUBEFAULT\" ctl --admin={} apply {}'",
        relay.listener("admin"),
        staging.folder.write("cut.yaml", cut)
    );
    let body = format!(
        "cluster: {{context: it, kubeconfig: kubeconfig, proxies: '{}'}}
steps: [run: {cut}, expect: {{calls: {{link: kube}}, atMost: 0, throughout: 1m}}]",
        relay.address
    );
    assert_contains(&run(&mut staging.command_for(&body)).exited(4).stderr, "the calls cannot be counted");
    assert_eq!(staging.cell()["experiment"]["hasGaps"], true);
}

#[test]
fn the_cluster_is_left_alone_after_a_failure_in_another_file() {
    let staging = Staging::on(&CLUSTER);
    let failing = "{apiVersion: kubefault/v1, kind: Scenario, lab: {apiservers: []}, steps: [run: 'false']}";
    let mut command = staging.command(&format!("{READS}steps: [enable: slow]"));
    let failed = run(command.arg(staging.folder.write("other.yaml", failing))).exited(1);
    assert_contains(&failed.stderr, "of other has not passed");
    assert_eq!(staging.states(), [""; 0]);
}

#[test]
fn variables_are_filled_in_for_the_cluster_and_the_steady_state() {
    let staging = Staging::on(&CLUSTER);
    let cluster = staging.settings().replace("context: it", "context: '${{ context }}'");
    let reads = READS.replace("name: default", "name: '${{ namespace }}'");
    let steps = "steps: [enable: slow, expect: {fired: slow, within: 1m}]";
    let whole = format!("vars: {{context: it, namespace: default}}\ncluster: {{{cluster}}}\n{reads}{steps}");
    run(&mut staging.command_for(&whole)).succeeded();
}
