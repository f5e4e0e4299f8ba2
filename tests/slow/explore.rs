//! `kubefault explore`, from a workload to a finding that `kubefault run` reproduces.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::browser::Browser;
use crate::labs::MACHINE;
use crate::support::process::{Finished, Folder, kubefault, run};
use crate::support::{assert_contains, below};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

const INSTALLER: &str = "
apiVersion: kubefault/v1
kind: Scenario
lab:
  programs: [{name: installer, start: false, command: 'cd $SCENARIO_DIR && . ./install.sh; exec sleep 600'}]
steps:
  - run: echo spare
  - start: installer
  - wait: {log: installer, contains: installed, within: 60s}
";

/// It takes its first write to stand for both.
const HALF_DONE: &str = "kubectl get secret db || { create && set_password; }";
const FIXED: &str = "kubectl get secret db || create; set_password";
/// Each in plain text and in base64.
const PASSWORDS: [&str; 4] = ["changeme", "Y2hhbmdlbWU", "sesame", "c2VzYW1l"];

fn installer_in_a_pod() -> String {
    let grant = "kubectl create rolebinding all --clusterrole=cluster-admin --serviceaccount=default:default";
    let scenario = INSTALLER.replace("start: false", "start: false, serviceAccount: default/default");
    scenario.replace("echo spare", &format!("{grant}\n  - run: echo spare"))
}

/// The scenario does not name the file that holds the `logic`.
fn write_installer(folder: &Folder, logic: &str) {
    let script = r#"
create() { kubectl create secret generic db --from-literal=pw=changeme; }
set_password() { kubectl patch secret db --patch='{"stringData": {"pw": "sesame"}}'; }
. ./logic.sh; echo installed"#;
    folder.write("install.sh", script);
    folder.write("logic.sh", logic);
}

fn command(arguments: &[&str]) -> Finished {
    run(kubefault().env("PYTHON", "/usr/bin/python3").args(arguments))
}

fn explore(scenario: &str, flags: &str, folder: &Folder) -> Finished {
    let out = folder.join("out");
    command(&[vec!["explore", scenario, "--out", &out], flags.split(' ').collect()].concat())
}

fn only_finding(folder: &Folder) -> String {
    let mut findings = below(folder.path().join("out/findings"));
    findings.retain(|file| file.extension().unwrap() == "yaml");
    assert_eq!(findings.len(), 1, "{findings:?}");
    findings[0].display().to_string()
}

#[test]
fn a_finding_about_a_secret_is_kept_shrunk_and_reproduced_until_the_bug_is_fixed() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    let scenario = folder.write("it.yaml", INSTALLER);
    write_installer(&folder, HALF_DONE);
    folder.write("out/lessons.json", "left by release 0.1: (digest 01234567)");
    let flags = "--target=installer --only=crash --patience=3s";

    let first = explore(&scenario, &format!("{flags} --budget=1s"), &folder).exited(1);
    assert_contains(&first.stdout, "secrets default/db differs in data.pw");
    assert_contains(&first.stdout, "installer is killed right after `create secrets default/db`");
    assert_contains(&first.stdout, "3 of 3 with the fault");
    let report: serde_json::Value = serde_json::from_str(&folder.read("out/report.json")).unwrap();
    let end = &report["cells"][0];
    assert_eq!([&end["name"], &end["verdict"]], ["the end", "failed"]);
    assert_contains(end["reason"].as_str().unwrap(), "1 finding in 1 trial; 1 not reached");
    let finding = only_finding(&folder);
    assert_contains(&std::fs::read_to_string(&finding).unwrap(), "echo spare");

    let other_kind = explore(&scenario, &flags.replace("crash", "stale"), &folder).exited(3);
    assert_contains(&other_kind.stdout, &format!("not tried again:\n  {finding}"));

    let second = explore(&scenario, flags, &folder).exited(1);
    assert_contains(&second.stdout, "4 of 4 with the fault");
    assert_contains(&second.stdout, "1 finding in 2 trials; 0 not reached");
    assert!(!std::fs::read_to_string(only_finding(&folder)).unwrap().contains("echo spare"));
    assert_contains(&command(&["run", &finding]).exited(1).stderr, "seen: it differs");
    for file in below(folder.path().join("out")) {
        let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
        assert!(!PASSWORDS.iter().chain(&["(digest"]).any(|leak| text.contains(leak)), "{}", file.display());
    }

    write_installer(&folder, FIXED);
    command(&["run", &finding]).succeeded();
    let fixed = explore(&scenario, &format!("{flags} --budget=1s"), &folder).succeeded();
    assert_contains(&fixed.stdout, "0 findings in 2 trials");
    assert!(!Path::new(&finding).exists());
    assert!(PathBuf::from(finding.replace("/findings/", "/earlier-findings/")).exists());
}

#[test]
fn trials_under_a_service_account_are_listed_picked_and_left_unshrunk() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    let scenario = folder.write("it.yaml", installer_in_a_pod());
    write_installer(&folder, HALF_DONE);
    let flags = "--target=installer --only=crash --resource=secret --patience=3s";
    let listed = command(&[vec!["explore", &scenario, "--list"], flags.split(' ').collect()].concat()).succeeded();
    assert_eq!(listed.stdout.lines().count(), 2, "{}", listed.stdout);
    assert_contains(&listed.stdout, "killed right after `patch secrets default/db`");

    let found = explore(&scenario, &format!("{flags} --no-shrink"), &folder).exited(1);
    assert_contains(&found.stdout, "installer is killed right after `create secrets default/db`");
    assert_contains(&found.stdout, "1 finding in 2 trials");
    assert_contains(&found.stdout, "some may not be needed");
}

#[test]
fn no_digest_of_a_secret_reaches_a_finding_by_a_name_or_a_log() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    let script = "sum=$(printf changeme | sha256sum | cut -c1-10); echo checksum $sum
        kubectl create secret generic db --from-literal=pw=changeme && kubectl create configmap config-$sum";
    let scenario = serde_json::json!({
        "apiVersion": "kubefault/v1", "kind": "Scenario",
        "lab": {"programs": [{"name": "it", "command": script}]},
        "steps": [{"expect": {"exited": "it", "within": "30s"}}],
    });
    let scenario = folder.write("it.yaml", scenario.to_string());
    let found = explore(&scenario, "--target=it --only=error --patience=1s --budget=1s", &folder).exited(1);
    assert_contains(&found.stdout, "checksum (withheld)");
    let found = explore(&scenario, "--target=it --only=error --patience=1s --budget=1s", &folder).exited(1);
    assert_contains(&found.stdout, "create configmaps default/config-*");
    // Logs are the programs' own, and journals and their timelines name objects as the API does.
    let is_verbatim = |file: &PathBuf| ["log", "jsonl", "html"].iter().any(|it| file.extension().unwrap() == *it);
    for file in below(folder.path().join("out")).into_iter().filter(|file| !is_verbatim(file)) {
        assert!(!std::fs::read_to_string(&file).unwrap().contains("057ba03d"), "{}", file.display());
    }
}

/// Of its four calls, only a failure of the last makes it exit every time.
const MOODY: &str = r#"
cd $SCENARIO_DIR
fails() { kubectl get --raw /api/v1/namespaces/default/configmaps/$1 2>&1 | grep -q InternalError; }
{ rm doom-1 || rm doom-2; } && exit 1
fails a-rare && mkdir once && exit 1
fails b-unfired && touch doom-1 doom-2 && exit 1
fails c-bystander
fails d-real && echo last words && exit 1
echo done; exec sleep 600
"#;

#[test]
fn only_what_the_fault_causes_every_time_is_a_finding() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    folder.write("moody.sh", MOODY);
    let scenario = "
apiVersion: kubefault/v1
kind: Scenario
lab: {programs: [{name: moody, start: false, command: . $SCENARIO_DIR/moody.sh}]}
steps:
  - run: echo true > tool; chmod +x tool
  - start: moody
  - expect: {run: ./tool}
  - wait: {log: moody, contains: done, within: 60s}
";
    // Its runs share files.
    let flags = "--target=moody --only=error --patience=2s --jobs=1";
    let explored = explore(&folder.write("it.yaml", scenario), flags, &folder).exited(1);
    for line in [
        "a-rare: moody exits, but only in 1 of 3 runs",
        "b-unfired: moody exits, but it also fails without the fault",
        "c-bystander: moody exits, though the fault did not act",
        "`get configmaps default/d-real` fails with 500",
        "moody: last words",
        "some may not be needed",
        "1 finding in 4 trials",
    ] {
        assert_contains(&explored.stdout, line);
    }
    assert_contains(&explored.stderr, "a shorter scenario could not run");
    assert!(!std::fs::read_to_string(only_finding(&folder)).unwrap().contains("last words"));
}

#[test]
fn a_target_that_is_only_slower_than_a_commands_own_limit_is_no_finding() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    let scenario = r#"
apiVersion: kubefault/v1
kind: Scenario
lab:
  programs:
    - name: op
      command: >-
        until kubectl --kubeconfig=$KUBEFAULT_DIRECT_KUBECONFIG get cm want; do sleep 0.5; done;
        until kubectl patch cm want -p '{"data":{"ready":"yes"}}'; do sleep 0.5; done; exec sleep 600
steps:
  - run: kubectl create cm want && kubectl wait --for=jsonpath='{.data.ready}'=yes cm/want --timeout=8s
"#;
    let flags = "--target=op --only=hang --patience=3s --budget=1s";
    let explored = explore(&folder.write("it.yaml", scenario), flags, &folder).succeeded();
    assert_contains(&explored.stdout, "step 1 gave up too early, and the target then caught up");
}

#[test]
fn a_component_that_a_fault_keeps_from_starting_fails_the_case() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    let scenario = "
apiVersion: kubefault/v1
kind: Scenario
lab:
  apiservers: [{name: first}, {name: late, start: false}]
  controllerManagers: [{name: kcm, start: false, flags: ['${{ flag }}']}]
rules:
  - {name: down, match: {link: kube, client: kcm}, fault: {error: internal}, cases: [fault, mistake]}
  - {name: cut, match: {link: etcd}, fault: {partition: {connections: new}}, cases: [never-ready]}
steps:
  # It counts as ready from its first call on, and exits a moment later.
  - {start: kcm, cases: [fault, mistake]}
  - {expect: {running: kcm, throughout: 1m}, cases: [fault]}
  - {start: late, timeout: 10s, cases: [never-ready]}
vars: {flag: --v=0}
cases:
  fault: {}
  never-ready: {}
  mistake: {vars: {flag: --no-such-flag}}
";
    let scenario = folder.write("it.yaml", scenario);
    for (case, code, text) in [
        // Which of its controllers gives up first is a race, but each quotes the error.
        ("fault", 1, "an error on the server"),
        ("never-ready", 1, "late was not ready in time"),
        ("mistake", 4, "kcm ended while starting"),
    ] {
        assert_contains(&command(&["run", &scenario, "--case", case]).exited(code).stderr, text);
    }
}

#[test]
fn merged_shards_are_not_green_if_one_is_missing_or_nothing_was_tried() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    let scenario = folder.write("it.yaml", INSTALLER);
    write_installer(&folder, HALF_DONE);
    for (shard, merged) in [(1, 4), (2, 3)] {
        explore(&scenario, &format!("--target=installer --only=stale --patience=3s --shard={shard}/2"), &folder)
            .succeeded();
        command(&["report", &folder.join("out"), "--out", &folder.join("merged")]).exited(merged);
    }
}

fn explore_the_example(flags: &str, folder: &Folder) -> Finished {
    let _share = MACHINE.read();
    let flags = format!("--target=controller {flags} --patience=5s --no-shrink --jobs=3");
    explore(&format!("{EXAMPLES}/database-controller/workload.yaml"), &flags, folder)
}

#[test]
fn a_stale_start_shows_a_deletion_that_is_carried_out_twice() {
    let found = explore_the_example("--case=stale-read --only=stale --resource=secrets", &Folder::new()).exited(1);
    assert_contains(&found.stdout, "is deleted and made again");
}

#[test]
fn an_unseen_state_is_found_in_a_reused_lab_confirmed_in_a_fresh_one_and_reported_first() {
    let folder = Folder::new();
    let found = explore_the_example("--case=missed-event --only=unseen --resource=pods", &folder).exited(1);
    let title = "persistentvolumeclaims default/orders-1 is left over";
    assert_contains(&found.stdout, title);
    let journals: Vec<PathBuf> =
        below(folder.path().join("out/trials")).into_iter().filter(|file| file.ends_with("journal.jsonl")).collect();
    // The first step makes the CRD, which a lab that was reset has already.
    let is_fresh = |journal: &&PathBuf| std::fs::read_to_string(journal).unwrap().contains(r#""step":1,"#);
    let (repeats, trials): (Vec<_>, Vec<_>) = journals.iter().partition(|it| it.to_string_lossy().contains("/again-"));
    assert!(repeats.len() >= 3 && repeats.iter().any(is_fresh));
    assert!(trials.len() > 3 && !trials.iter().all(is_fresh));

    let text = std::fs::read_to_string(only_finding(&folder).replace(".yaml", ".md")).unwrap();
    for part in [
        title,
        "1 at the end, and 0 without faults",
        "delete pods default/orders-1  200",
        "kube-apiserver 1.",
        "kubefault run ",
    ] {
        assert_contains(&text, part);
    }
    let page = Browser::open(&format!("file://{}", folder.join("out/report.html")));
    page.shows("main > section:not([hidden]) h3", title);
    page.shows("#findings dd", "the watch stalls before");
    page.click("#findings li a");
    page.shows("main > section:not([hidden]) h2", "unseen MODIFIED pods default/orders-1");
    assert_eq!(page.errors(), [""; 0]);
}

/// It cleans up after a failure, and takes it that this cannot fail as well.
const CARELESS: &str = r#"
post() { echo "{\"metadata\": {\"name\": \"$1\"}}" | kubectl create --raw /api/v1/namespaces/default/configmaps -f -; }
until post wanted; do post marker; kubectl delete --raw /api/v1/namespaces/default/configmaps/marker; done
echo installed
"#;

#[test]
fn a_second_fault_shows_a_cleanup_that_is_not_retried() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    folder.write("install.sh", CARELESS);
    let flags = "--target=installer --only=error,second-fault --patience=2s --no-shrink";
    let found = explore(&folder.write("it.yaml", INSTALLER), flags, &folder).exited(1);
    assert_contains(&found.stdout, "configmaps default/marker is left over");
    assert_contains(
        &found.stderr,
        "failed         second-fault error delete configmaps default/marker after error create",
    );
    assert_contains(&found.stderr, "passed         error create configmaps default/wanted");
    command(&["run", &only_finding(&folder)]).exited(1);
}

#[test]
fn a_difference_that_comes_by_chance_does_not_hide_one_that_comes_every_time() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    let script = "post() { echo '{\"metadata\": {\"name\": \"'$1'\"}}' | kubectl create --raw /api/v1/namespaces/default/configmaps -f -; }
        post first || { post steady; post first; mkdir once && post by-chance; }; echo installed";
    folder.write("install.sh", script);
    let flags = "--target=installer --only=error --patience=1s --no-shrink";
    let found = explore(&folder.write("it.yaml", INSTALLER), flags, &folder).exited(1);
    assert_contains(&found.stderr, "configmaps default/by-chance is left over; running it again");
    assert_contains(&only_finding(&folder), "configmaps-default-steady-is-left-over");
}

#[test]
fn a_target_in_a_pod_may_give_up_over_a_write_of_its_start_up() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    let watch = "kubectl get --raw '/api/v1/namespaces/default/secrets?watch=1&timeoutSeconds=1'";
    write_installer(&folder, &format!("{watch}; create || exit 1"));
    let flags = "--target=installer --only=lost-reply --patience=2s";
    let explored = explore(&folder.write("it.yaml", installer_in_a_pod()), flags, &folder).succeeded();
    assert_contains(&explored.stdout, "installer gave up over a write of its start-up");
}

#[test]
fn a_command_that_meets_a_dead_webhook_is_repeated_and_is_no_suspect() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    let webhook = "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: dead},
        webhooks: [{name: dead.example.com, clientConfig: {url: 'https://127.0.0.1:1'}, sideEffects: None, admissionReviewVersions: [v1],
        rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]}]}";
    folder.write("dead.yml", format!("---\n{webhook}"));
    let logic = "create || {
        kubectl create -f dead.yml; while kubectl create configmap probe --dry-run=server; do :; done
        echo installed; until test -e refused; do sleep 0.1; done; kubectl delete -f dead.yml; create; }";
    write_installer(&folder, logic);
    let step = "  - run: kubectl create configmap mine || { touch $SCENARIO_DIR/refused; exit 1; }\n";
    let flags = "--target=installer --only=error --resource=secrets --patience=5s";
    let explored = explore(&folder.write("it.yaml", [INSTALLER, step].concat()), flags, &folder).succeeded();
    assert!(folder.path().join("refused").exists());
    assert_contains(&explored.stdout, "0 findings in 1 trial");
    assert!(!explored.stdout.contains("not reported"), "{}", explored.stdout);
}

#[test]
fn a_target_that_cannot_run_beside_itself_is_run_one_at_a_time() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    folder.write("install.sh", "exec 9> lock; flock -n 9 || exit 1; kubectl get --raw /api/v1/secrets; echo installed");
    let scenario = folder.write("it.yaml", INSTALLER.replace("within: 60s", "within: 10s"));
    let explored = explore(&scenario, "--target=installer --only=error,timeout --patience=8s", &folder).succeeded();
    assert_contains(&explored.stderr, "going on one at a time");
    assert_contains(&explored.stdout, "0 findings in 2 trials");
}

#[test]
fn the_workload_that_init_writes_runs_and_a_successor_takes_over_from_a_frozen_or_cut_off_leader() {
    let operator = format!("{EXAMPLES}/site-operator");
    run(Command::new("make").current_dir(&operator).arg("build")).succeeded();
    let _share = MACHINE.read();
    let folder = Folder::new();
    let sample = "{apiVersion: web.example.com/v1, kind: Site, metadata: {name: shop}, spec: {content: Open}}";
    let (sample, workload) = (folder.write("site.yml", sample), folder.join("workload.yaml"));
    command(&["init", &operator, "--sample", &sample, "--out", &workload]).succeeded();
    let flags = "--target=operator --only=pause,partition --resource=configmaps --patience=6s --jobs=6";
    let explored = explore(&workload, flags, &folder).succeeded();
    for kind in ["pause", "partition"] {
        assert_contains(&explored.stderr, &format!("passed         {kind} create configmaps default/shop"));
        let journals =
            below(folder.path().join("out/trials").join(kind)).into_iter().filter(|it| it.ends_with("journal.jsonl"));
        let journals: String = journals.map(|file| std::fs::read_to_string(file).unwrap()).collect();
        let is_successors =
            |line: &str| line.contains(r#""client":"operator-2""#) && line.contains(r#""verb":"update""#);
        assert!(journals.lines().any(is_successors));
    }
    let explored = explore(&workload, "--target=operator --only=webhook --patience=3s --jobs=6", &folder).succeeded();
    assert_contains(&explored.stderr, "passed         webhook /");
}

#[test]
fn a_command_that_is_half_done_when_a_webhook_denies_it_is_no_finding_and_forbidden_calls_are_named() {
    let _share = MACHINE.read();
    let folder = Folder::new();
    let logic = "kubectl --as=nobody get --raw /api/v1/nodes
        create || { touch is-behind; echo installed; until test -e refused; do sleep 0.1; done; rm is-behind; create; }";
    write_installer(&folder, logic);
    let step = "  - run: |
      kubectl create configmap first; was_new=$?; cd $SCENARIO_DIR
      if test -e is-behind; then echo admission webhook denied the request; touch refused; exit 1; fi
      kubectl create configmap second && exit $was_new\n";
    let flags = "--target=installer --only=error --resource=secrets --patience=5s";
    let scenario = folder.write("it.yaml", [INSTALLER, step].concat());
    let explored = explore(&scenario, flags, &folder).succeeded();
    assert_contains(&explored.stderr, "so what would follow them is not tried:\n  list nodes");
    assert_contains(&explored.stdout, "0 findings in 1 trial");
    assert_contains(&explored.stdout, "the target then caught up");
}
