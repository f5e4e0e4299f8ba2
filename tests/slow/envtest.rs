//! `--envtest` and the Go module, on the suites of `examples/site-operator`.

use std::process::Command;
use std::sync::{Once, PoisonError};

use serde_json::Value;

use crate::labs::MACHINE;
use crate::support::cluster::KUBERNETES;
use crate::support::process::{Finished, Folder, kubefault, program, run};
use crate::support::{assert_contains, plan};

pub const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/site-operator");
const CONTROLLER_SUITE: &str = "go test ./internal/controller";
const MARKED_SUITE: &str = "go test -tags marked ./test/marked -run TestSiteIsPublished";

/// A checkout of the example, with its programs in one folder as setup-envtest leaves them.
struct Project {
    folder: Folder,
    is_fixed: bool,
}

impl Project {
    fn new(is_fixed: bool) -> Self {
        static COMPILED: Once = Once::new();
        // Otherwise that would count towards a cell's time.
        COMPILED.call_once(|| {
            run(Command::new("go")
                .current_dir(EXAMPLE)
                .args("test -tags marked -run none ./...".split(' '))
                .args(["-exec", "true"]))
            .succeeded();
        });
        let folder = Folder::new();
        for (name, version) in [("etcd", "3.5.16"), ("kube-apiserver", KUBERNETES), ("kubectl", KUBERNETES)] {
            folder.script(
                &format!("assets/{name}"),
                &format!("exec '{}' \"$@\"", program(&format!("{name}@{version}")).display()),
            );
        }
        Self { folder, is_fixed }
    }

    fn equip(&self, mut command: Command) -> Command {
        let own = std::path::Path::new(env!("CARGO_BIN_EXE_kubefault")).parent().unwrap();
        command.env("PATH", format!("{}:{}", own.display(), std::env::var("PATH").unwrap()));
        command.current_dir(EXAMPLE).env("KUBEBUILDER_ASSETS", self.folder.join("assets"));
        command.env("FIXED", if self.is_fixed { "1" } else { "" });
        command
    }

    fn run(&self, arguments: &str, suite: &str) -> Finished {
        let _turn = MACHINE.write().unwrap_or_else(PoisonError::into_inner);
        let mut command = self.equip(kubefault());
        run(command.args(arguments.split(' ')).args(["--out", &self.folder.join("out"), "--", "sh", "-c", suite]))
    }

    fn plans_with(&self, verdict: &str) -> Vec<String> {
        let report: Value = serde_json::from_str(&self.folder.read("out/report.json")).unwrap();
        let cells = report["cells"].as_array().unwrap().iter().filter(|cell| cell["verdict"] == verdict);
        cells.map(|cell| cell["name"].as_str().unwrap().replace("[seed=1]", "")).collect()
    }

    fn calls_in(&self, cell: &str) -> Vec<Value> {
        let journal = self.folder.read(&format!("out/{cell}/journal.jsonl"));
        let records = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        records.filter(|record| record["type"] == "call").collect()
    }
}

#[test]
fn a_correct_controller_gets_no_red_cell_and_resumes_its_closed_watches() {
    let project = Project::new(true);
    project.run("matrix --envtest --jobs 2", CONTROLLER_SUITE).succeeded();
    assert_eq!(project.plans_with("not-applicable"), ["stale-reads", "brief-outage"]);

    let resumptions = |cell| {
        let is_resumed = |call: &&Value| call["verb"] == "watch" && call["streamingList"].is_null();
        project.calls_in(cell).iter().filter(is_resumed).filter(|call| call["initiator"] == "controller").count()
    };
    assert_eq!(resumptions("baseline"), 0);
    assert!(resumptions("closed-watches/seed-1") > 0);
}

#[test]
fn the_bug_gets_a_red_cell_that_names_the_call_and_a_reproducer() {
    let project = Project::new(false);
    let ran = project.run("matrix --envtest --jobs 2 --plan write-conflicts", "make test").exited(1);
    assert_eq!(project.plans_with("failed"), ["write-conflicts"]);
    assert_contains(&ran.stderr, "hit update sites/status default/shop-");
    assert_contains(&ran.stderr, "in internal/controller, the controller's");
    let calls = project.calls_in("baseline");
    assert!(
        ["internal/controller", "internal/webhook"]
            .iter()
            .all(|name| calls.iter().any(|call| call["listener"] == *name))
    );

    let again = ran.stderr.split("run it again: ").nth(1).unwrap().lines().next().unwrap();
    assert_contains(
        &run(project.equip(Command::new("sh")).args(["-c", again])).exited(1).stdout,
        "the status lags behind",
    );
}

#[test]
fn a_marked_controller_alone_is_cut_off_and_its_bug_is_found() {
    let project = Project::new(false);
    project.run("matrix --envtest --jobs 2 --plan brief-outage write-conflicts", MARKED_SUITE).exited(1);
    assert_eq!(project.plans_with("passed"), ["baseline", "brief-outage"]);
    assert_eq!(project.plans_with("failed"), ["write-conflicts"]);
}

#[test]
fn a_go_test_injects_its_own_faults_and_has_them_lifted() {
    let suite = "go test -tags marked ./test/marked -count 2";
    Project::new(true).run("exec --envtest", suite).succeeded();
    let failed = Project::new(false).run("exec --envtest", &format!("{suite} -v")).exited(1);
    assert_eq!(failed.stdout.matches("--- FAIL: TestConflictIsRetried").count(), 2);
    assert_eq!(failed.stdout.matches("--- PASS: TestSiteIsPublished").count(), 2);
}

#[test]
fn a_suite_that_fails_by_itself_is_not_shrunk() {
    let project = Project::new(true);
    let tried = project.folder.join("tried");
    let suite = format!("{CONTROLLER_SUITE} && mkdir {tried}");
    let idle =
        project.folder.write("idle.yaml", plan("- {name: it, match: {link: kube, resource: nodes}, fault: hang}"));
    let ran = project.run(&format!("shrink --envtest --no-pause --tries 1 --plan {idle}"), &suite).exited(4);
    assert_contains(&ran.stderr, "the command failed before any fault fired");
}

#[test]
fn a_suite_that_fails_with_pauses_is_run_without_and_is_then_not_blamed() {
    let project = Project::new(false);
    let tried = project.folder.join("tried");
    let suite = format!("{CONTROLLER_SUITE} && test -e {tried} || {{ touch {tried}; exit 1; }}");
    let ran = project.run("matrix --envtest --plan write-conflicts", &suite).exited(3);
    assert_contains(&ran.stderr, "all cells run as with --no-pause");
    assert_contains(&ran.stderr, "cannot tell whether the faults hit the controller or the test");
}

#[test]
fn the_set_up_meets_no_fault_in_a_lab_either() {
    let project = Project::new(true);
    let rule = "- {name: no, match: {link: kube, resource: customresourcedefinitions}, fault: {error: internal}}";
    let plan = project.folder.write("crds.yaml", crate::support::plan(rule));
    let ran = project.run(&format!("exec --lab --plan {plan}"), CONTROLLER_SUITE).exited(3);
    assert_contains(&ran.stderr, "never fired");
    let kubectl = project.folder.join("assets/kubectl");
    project.run(&format!("exec --lab --plan {plan}"), &format!("{kubectl} get crds")).exited(1);
}
