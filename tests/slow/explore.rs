//! `kubefault explore`, from a workload to a finding that `kubefault run` reproduces.

use std::path::PathBuf;

use crate::labs::MACHINE;
use crate::support::process::{Finished, Folder, kubefault, run};
use crate::support::{assert_contains, below};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

/// The installer takes its first write to stand for both.
const HALF_DONE: &str = "
apiVersion: kubefault/v1
kind: Scenario
lab:
  programs:
    - name: installer
      start: false
      command: >-
        kubectl get secret first || { kubectl create secret generic first &&
        kubectl create configmap second --from-file=$SCENARIO_DIR/value; }; exec sleep 600
steps:
  - run: echo spare
  - start: installer
  - wait: {objects: {resource: secrets, name: first}, within: 60s}
";

fn command(arguments: &[&str]) -> Finished {
    run(kubefault().env("PYTHON", "/usr/bin/python3").args(arguments))
}

fn explore(scenario: &str, flags: &str, folder: &Folder) -> Finished {
    let out = folder.join("out");
    command(&[vec!["explore", scenario, "--out", &out], flags.split(' ').collect()].concat())
}

fn only_finding(folder: &Folder) -> String {
    let findings = below(folder.path().join("out/findings"));
    assert_eq!(findings.len(), 1, "{findings:?}");
    findings[0].display().to_string()
}

#[test]
fn a_finding_is_resumed_shrunk_and_reproduced() {
    let (_share, folder) = (MACHINE.read(), Folder::new());
    let scenario = folder.write("it.yaml", HALF_DONE);
    folder.write("value", "stored-value");
    let flags = "--target=installer --only=crash --patience=4s";

    let first = explore(&scenario, &format!("{flags} --budget=1s"), &folder).exited(1);
    assert_contains(&first.stdout, "configmaps default/second is missing");
    assert_contains(&first.stdout, "installer is killed right after `create secrets default/first`");
    assert_contains(&first.stdout, "3 of 3 with the fault");
    assert_contains(&first.stdout, "1 finding in 1 trial; 1 not reached");
    assert_contains(&folder.read("out/report.md"), "1 finding in 1 trial; 1 not reached");
    assert_contains(&std::fs::read_to_string(only_finding(&folder)).unwrap(), "echo spare");

    let second = explore(&scenario, flags, &folder).exited(1);
    assert_contains(&second.stderr, "resuming after 1 trial");
    assert_contains(&second.stdout, "1 finding in 2 trials; 0 not reached");
    let finding = only_finding(&folder);
    assert!(!std::fs::read_to_string(&finding).unwrap().contains("echo spare"));
    command(&["run", &finding]).exited(1);
    command(&["run", &finding, "--no-faults"]).succeeded();

    assert_contains(&folder.read("out/lessons.json"), "stored-value");
    let journals = below(folder.path().join("out")).into_iter().filter(|path| path.ends_with("journal.jsonl"));
    let journals: String = journals.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    assert!(journals.contains("second") && !journals.contains("stored-value"));

    folder.write("it.yaml", HALF_DONE.replace("echo spare", "exit 7"));
    explore(&scenario, flags, &folder).exited(4);
    assert!(!PathBuf::from(&finding).exists());
    assert!(PathBuf::from(finding.replace("/findings/", "/earlier-findings/")).exists());
}

#[test]
fn merged_shards_are_not_green_if_one_is_missing_or_nothing_was_tried() {
    let (_share, folder) = (MACHINE.read(), Folder::new());
    let scenario = folder.write("it.yaml", HALF_DONE);
    folder.write("value", "");
    for (shard, merged) in [(1, 4), (2, 3)] {
        explore(&scenario, &format!("--target=installer --only=stale --patience=3s --shard={shard}/2"), &folder)
            .succeeded();
        command(&["report", &folder.join("out"), "--out", &folder.join("merged")]).exited(merged);
    }
}

/// However small the budget, each run tries one more. What is sought has to be among the likeliest two.
fn early_finding_in_the_example(flags: &str) -> String {
    let (_share, folder) = (MACHINE.read(), Folder::new());
    let flags = format!("--target=controller {flags} --patience=5s --budget=1s");
    let next = || explore(&format!("{EXAMPLES}/database-controller/workload.yaml"), &flags, &folder);
    let first = next();
    if first.stdout.contains("0 findings in 1 trial") { next() } else { first }.exited(1).stdout
}

#[test]
fn a_stale_start_shows_a_deletion_that_is_carried_out_twice() {
    assert_contains(&early_finding_in_the_example("--case=stale-read --only=stale"), "is deleted and made again");
}

#[test]
fn an_unseen_state_shows_what_waits_for_its_event() {
    let found = early_finding_in_the_example("--case=missed-event --only=unseen");
    assert_contains(&found, "persistentvolumeclaims default/orders-1 is left over");
}
