//! `kubefault explore` on input that leaves nothing to explore. The slow suite has the findings.

use rustix::process::Signal;

use crate::support::process::{Finished, Folder, Running, kubefault, run};
use crate::support::{assert_contains, wait_until};

fn explore(body: &str, flags: &[&str]) -> Finished {
    let folder = Folder::new();
    let file = folder.write("it.yaml", format!("apiVersion: kubefault/v1\nkind: Scenario\n{body}"));
    run(kubefault().args(["explore", &file, "--patience=2s", "--out", &folder.join("out")]).args(flags))
}

fn with_program(command: &str, steps: &str) -> String {
    format!("lab: {{programs: [{{name: mine, command: '{command}'}}]}}\nsteps: [{steps}]\n")
}

#[test]
fn a_wrong_target_case_or_kind_is_refused() {
    let sound = with_program("true", "run: 'true'");
    for (body, flags, reason) in [
        (&*sound, &["--target=mien"][..], "did you mean `mine`?"),
        (&sound, &["--target=apiserver-1"], "`apiserver-1` is a server"),
        ("steps: [run: 'true']", &["--target=mine"], "add yours to the lab's `programs`"),
        (&format!("{sound}cases: {{a: {{}}, b: {{}}}}"), &["--target=mine"], "give --case one of: a, b"),
        (&sound, &["--target=mine", "--only=crush"], "crash"),
        (&sound, &["--target=mine", "--shard=1/1001"], "at most 1000 shards"),
    ] {
        assert_contains(&explore(body, flags).exited(2).stderr, reason);
    }
}

#[test]
fn a_workload_that_fails_without_faults_is_reported_as_that() {
    let stopped = explore(
        &with_program("echo last words; exit 9", "expect: {exited: mine, within: 60s}, run: echo oops; exit 7"),
        &["--target=mine"],
    )
    .exited(4);
    assert_contains(&stopped.stderr, "the workload fails without faults, at step 2");
    assert_contains(&stopped.stderr, "mine has exited with code 9");
    assert_contains(&stopped.stderr, "last words");
    assert_contains(&stopped.stderr, "oops");
}

#[test]
fn a_target_that_makes_no_call_is_inconclusive() {
    let idle = explore(&with_program("sleep 600", "run: kubectl version"), &["--target=mine"]).exited(3);
    assert_contains(&idle.stderr, "mine made no call");
}

#[test]
fn a_workload_that_is_not_repeatable_is_reported_with_what_differed() {
    let steps = "expect: {exited: mine, within: 60s}, run: mkdir $SCENARIO_DIR/once && kubectl create cm extra || true";
    let stopped = explore(&with_program("kubectl version", steps), &["--target=mine"]).exited(4);
    assert_contains(&stopped.stderr, "not repeatable without faults");
    assert_contains(&stopped.stderr, "configmaps default/extra: the runs ended with 1, 0, 0");
}

#[test]
fn a_later_clean_run_waits_for_an_object_that_the_first_had_at_once() {
    let folder = Folder::new();
    // The sleep is the target's timer, which outlasts the quiet that the first run calls for.
    let program = "kubectl version; touch up; mkdir $SCENARIO_DIR/once || sleep 5; kubectl create cm late; sleep 600";
    let workload = with_program(program, "expect: {run: test -e up, within: 60s}");
    let file = folder.write("it.yaml", format!("apiVersion: kubefault/v1\nkind: Scenario\n{workload}"));
    let listed = run(kubefault().args(["explore", &file, "--target=mine", "--list", "--jobs=1"])).succeeded();
    assert_contains(&listed.stdout, "`create configmaps default/late` fails with 500");
}

#[test]
fn the_reports_of_a_run_that_was_killed_are_not_green() {
    let folder = Folder::new();
    let file = folder
        .write("it.yaml", format!("apiVersion: kubefault/v1\nkind: Scenario\n{}", with_program("true", "sleep: 1h")));
    let mut running =
        Running::start(kubefault().args(["explore", &file, "--target=mine", "--out", &folder.join("out")]));
    wait_until("the first run has begun", || folder.path().join("out/clean/1/journal.jsonl").exists());
    running.end_with(Signal::KILL);
    let report: serde_json::Value = serde_json::from_str(&folder.read("out/report.json")).unwrap();
    assert_eq!(report["verdict"], "could-not-run");
}
