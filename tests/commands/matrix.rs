//! `matrix`: cells, verdicts, reproducers and shards.

use std::fs;
use std::process::Stdio;

use rustix::process::Signal;

use super::Desk;
use crate::support::process::Running;
use crate::support::{assert_contains, plan};

const POST_ONE: &str = "post a-$$";
const DELETES: &str = "- {name: stuck, match: {link: kube, verb: delete}, fault: hang}";

#[test]
fn a_cell_whose_rule_never_fired_is_no_pass_in_any_report() {
    let desk = Desk::new();
    desk.folder.write("deletes.yaml", plan(DELETES));
    let ran = desk.run("matrix --plan slow.yaml deletes.yaml --junit own.xml", POST_ONE).exited(3);
    assert_eq!(
        desk.verdicts("kubefault-out"),
        ["baseline passed", "slow[seed=1] passed", "deletes[seed=1] inconclusive"]
    );
    assert_contains(&ran.stdout, "deletes   INCONCLUSIVE");
    assert_contains(&desk.folder.read("own.xml"), r#"failures="0" errors="1""#);
    assert_contains(&desk.folder.read("kubefault-out/report.md"), "| deletes | **inconclusive** |");
    assert_contains(&desk.folder.read("kubefault-out/report.html"), r##"href="#cell-2">inconclusive<"##);
}

#[test]
fn a_built_in_plan_with_nothing_to_act_on_is_not_applicable() {
    let desk = Desk::new();
    desk.run("matrix --out reads", "until kubectl get --raw $MAPS; do :; done").succeeded();
    let verdicts = desk.verdicts("reads");
    for expected in
        ["failed-reads[seed=1] passed", "lost-replies[seed=1] not-applicable", "late-events[seed=1] not-applicable"]
    {
        assert!(verdicts.iter().any(|verdict| verdict == expected), "{verdicts:?}");
    }
    assert_eq!(desk.folder.read("reads/junit.xml").matches("<skipped").count(), 8);

    assert_contains(&desk.run("matrix --out idle", "true").exited(3).stdout, "no fault fired at all");
    desk.run("report idle", "").exited(3);
}

#[test]
fn a_fault_that_the_command_injects_itself_is_not_the_plans() {
    let desk = Desk::new();
    desk.run("matrix", "kubefault ctl apply slow.yaml && until kubectl get --raw $MAPS; do :; done").succeeded();
    let verdicts = desk.verdicts("kubefault-out");
    assert!(verdicts.iter().any(|verdict| verdict == "lost-replies[seed=1] not-applicable"), "{verdicts:?}");
}

#[test]
fn no_cell_runs_after_a_failed_baseline() {
    let desk = Desk::new();
    let stopped = desk.run("matrix --plan slow.yaml --seeds 2", "echo >> runs; echo broken anyway; exit 1").exited(4);
    assert_contains(&stopped.stderr, "even without faults, the command exited with code 1\n");
    assert_contains(&stopped.stderr, "broken anyway");
    assert_eq!(desk.folder.read("runs"), "\n");
    assert_eq!(
        desk.verdicts("kubefault-out"),
        ["baseline could-not-run", "slow[seed=1] could-not-run", "slow[seed=2] could-not-run"]
    );
}

#[test]
fn a_cell_that_hangs_or_lacks_a_program_leaves_the_others_alone() {
    let desk = Desk::new();
    desk.folder.script("reset", "echo $KUBEFAULT_CELL >> resets; kubectl delete --raw $MAPS");
    let script =
        "post a || exit; case $KUBEFAULT_CELL in *=1]) echo $$ > pid; sleep 600;; *=2]) no-such-program;; esac";
    let ran = desk.run("matrix --plan slow.yaml --seeds 3 --timeout 8s --reset ./reset", script).exited(4);
    assert_contains(&ran.stderr, "did not end within 8s");
    assert_eq!(
        desk.verdicts("kubefault-out")[1..],
        ["slow[seed=1] failed", "slow[seed=2] could-not-run", "slow[seed=3] passed"]
    );
    assert_eq!(desk.folder.read("resets"), "baseline\nslow[seed=1]\nslow[seed=2]\nslow[seed=3]\n");
    assert!(!desk.lives("pid"));
}

#[test]
fn cells_run_side_by_side_with_a_lab_each() {
    let desk = Desk::new();
    let script = "[ $KUBEFAULT_CELL = baseline ] && exit; MAPS=/api/v1/namespaces/default/configmaps; post a || exit; \
        echo $KUBEFAULT_ADMIN >> here; until [ $(sort -u here | wc -l) = 2 ]; do sleep 0.05; done";
    desk.run("matrix --lab --plan slow.yaml --seeds 2 --jobs 2 --timeout 2m", script).succeeded();
    assert_eq!(desk.json("kubefault-out/report.json")["cells"][2]["rules"][0]["matched"], 1);
}

#[test]
fn cells_that_clash_are_run_again_one_at_a_time() {
    let desk = Desk::new();
    // The first to come holds the lock until the other has failed over it.
    let script = "MAPS=/api/v1/namespaces/default/configmaps; mkdir lock || { touch clashed; exit 1; }; post a; \
        until [ $KUBEFAULT_CELL = baseline -o -e clashed ]; do sleep 0.05; done; rmdir lock";
    let ran = desk.run("matrix --lab --plan slow.yaml --seeds 2 --jobs 2 --timeout 2m", script).succeeded();
    assert_contains(&ran.stderr, "going on one at a time");
    assert_eq!(desk.verdicts("kubefault-out"), ["baseline passed", "slow[seed=1] passed", "slow[seed=2] passed"]);
}

#[test]
fn the_built_in_plans_spend_no_fault_on_leader_election() {
    let desk = Desk::new();
    let script = r#"(MAPS=/apis/coordination.k8s.io/v1/namespaces/${MAPS#*namespaces/}; MAPS=${MAPS%/*}/leases; post lock) && echo elected; post a"#;
    let ran = desk.run("exec --plan failed-writes", script).exited(1);
    assert_contains(&ran.stdout, "elected");
    assert_contains(&ran.stderr, "first-write hit create configmaps");
}

#[test]
fn a_reproducer_hits_the_same_calls_without_chance() {
    let desk = Desk::new();
    let rules = "- {name: some, match: {link: kube, verb: write}, when: {probability: 0.4}, fault: {error: internal}}\n\
        - {name: idle, match: {link: kube, verb: watch}, fault: hang}";
    desk.folder.write("dice.yaml", plan(rules));
    let script = "for n in 1 2 3 4 5 6 7 8; do post a-$$-$n > /dev/null 2>&1 || lost=\"$lost, $n\"; done; echo \"[${lost#, }]\"; [ -z \"$lost\" ] # hush";
    let ran = desk.run("matrix --plan dice.yaml --seed 5", script).exited(1);
    let lost = desk.folder.read("kubefault-out/dice/seed-5/command.log");
    let repro = desk.folder.read("kubefault-out/dice/seed-5/repro.yaml");
    assert_contains(&repro, &format!("when: {{nth: {}}}", lost.trim()));
    assert!(!repro.contains("probability") && !repro.contains("idle"), "{repro}");
    let config = desk.folder.read("config");
    desk.folder.write("config", config.replace(r#""current-context":"it""#, r#""current-context":"production""#));
    assert_eq!(desk.run_again(&ran.stderr).exited(1).stdout, lost);
    desk.folder.write("config", config);
    assert!(!desk.all_in("kubefault-out").contains("hush"), "the command's arguments may be secret");

    let in_place = desk.run("exec --plan kubefault-out/dice/seed-5/repro.yaml --out kubefault-out/dice/seed-5", "true");
    assert_contains(&in_place.exited(2).stderr, "this run would replace");
    desk.run("matrix --plan dice.yaml --seed 5", "true").exited(3);
    assert!(!fs::exists(desk.folder.join("kubefault-out/dice/seed-5/repro.yaml")).unwrap());
}

#[test]
fn shards_cover_every_cell_once_and_merge_into_the_whole() {
    let desk = Desk::new();
    desk.folder.write("deletes.yaml", plan(DELETES));
    let matrix = |more: &str| {
        desk.run(
            &format!("matrix --plan slow.yaml failed-writes.yaml deletes.yaml --seeds 2 {more}"),
            &format!("echo $KUBEFAULT_CELL >> ran; {POST_ONE}"),
        )
    };
    let ran = || {
        let mut cells: Vec<String> =
            desk.folder.read("ran").lines().filter(|cell| *cell != "baseline").map(String::from).collect();
        fs::remove_file(desk.folder.join("ran")).unwrap();
        cells.sort();
        cells
    };
    matrix("--out whole").exited(1);
    let whole = ran();
    assert_eq!(whole.len(), 6);
    for shard in 1..=4 {
        assert_ne!(matrix(&format!("--out parts --shard {shard}/4")).code, Some(4));
    }
    assert_eq!(ran(), whole);
    desk.run("report parts --out merged", "").exited(1);
    assert_eq!(desk.verdicts("merged"), desk.verdicts("whole"));

    desk.folder.write("whole/shard-1-of-4/cells.json", desk.folder.read("parts/shard-1-of-4/cells.json"));
    assert_contains(&desk.run("report whole", "").exited(2).stderr, "both a whole run and shards");
    fs::remove_dir_all(desk.folder.join("parts/shard-3-of-4")).unwrap();
    assert_contains(&desk.run("report parts", "").exited(4).stderr, "shard 3/4 is missing");
    assert_contains(&matrix("--shard 9/9").succeeded().stdout, "no cells");
    assert_contains(&matrix("--shard 0/4").exited(2).stderr, "from 1 to N");
}

#[test]
fn ctrl_c_still_writes_the_reports_so_far() {
    let desk = Desk::new();
    let script = "post a-$$; case $KUBEFAULT_CELL in *=2]) trap 'echo > tidied; exit' TERM; echo $$ > pid; sleep 600 & wait;; esac";
    let mut running = Running::start(desk.command("matrix --plan slow.yaml --seeds 3", script).stdout(Stdio::null()));
    desk.wait_for("pid");
    assert_eq!(running.end_with(Signal::INT), Some(130));
    assert_eq!(
        desk.verdicts("kubefault-out")[1..],
        ["slow[seed=1] passed", "slow[seed=2] could-not-run", "slow[seed=3] could-not-run"]
    );
    assert_contains(&desk.folder.read("kubefault-out/report.html"), "the command was interrupted");
    assert_contains(&desk.folder.read("kubefault-out/junit.xml"), "it was not run");
    assert_eq!(desk.folder.read("tidied"), "\n");
}
