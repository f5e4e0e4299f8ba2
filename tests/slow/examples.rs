//! What `examples/` promises.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::assert_contains;
use crate::support::cluster::{Cluster, KUBERNETES, kubeconfig};
use crate::support::process::{Finished, Folder, kubefault, program, run};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start("3.5.16", &[]));

/// The cells share a cluster, which takes a third of the time that `--lab` would.
fn with_backup_test(folder: &Folder, arguments: &str, flags: &[&str]) -> Finished {
    run(Command::new("/usr/bin/python3").args(["-c", "import kubernetes"])).succeeded();
    let kubectl = program(&format!("kubectl@{KUBERNETES}"));
    let path = format!("{}:{}", kubectl.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let config = folder.write("config", kubeconfig(CLUSTER.address, &CLUSTER.ca, &CLUSTER.admin));
    let mut command = kubefault();
    command.current_dir(format!("{EXAMPLES}/backup-controller")).env("PATH", path).env("KUBECONFIG", config);
    command.args(arguments.split(' ')).args(["--out", &folder.join("out"), "--", "/usr/bin/python3", "test.py"]);
    run(command.args(flags))
}

fn cells_with(verdict: &str, folder: &Folder) -> Vec<String> {
    let report: Value = serde_json::from_str(&folder.read("out/report.json")).unwrap();
    let cells = report["cells"].as_array().unwrap().iter().filter(|cell| cell["verdict"] == verdict);
    cells.map(|cell| cell["name"].as_str().unwrap().into()).collect()
}

#[test]
fn the_built_in_matrix_finds_the_controllers_bug_and_none_once_it_is_fixed() {
    let folder = Folder::new();
    assert_contains(&with_backup_test(&folder, "matrix", &[]).exited(1).stderr, "FAIL: 3 backups have");
    assert!(cells_with("failed", &folder).contains(&"lost-replies[seed=1]".into()));

    with_backup_test(&folder, "matrix", &["--fixed"]).succeeded();
    assert_eq!(cells_with("not-applicable", &folder), ["stale-reads[seed=1]"]);
}

#[test]
fn ten_random_rules_shrink_to_one() {
    let ran = with_backup_test(&Folder::new(), "shrink --plan random-faults.yaml --tries 2", &[]).exited(1);
    assert_contains(&ran.stdout, "# 1 rule (lost-replies), 1 firing: failed 2 of 2");
}

#[test]
fn the_workflow_passes_actionlint() {
    run(Command::new("actionlint").arg(format!("{EXAMPLES}/ci/github-actions.yml"))).succeeded();
}

#[test]
fn an_apiserver_accepts_the_job() {
    let job = concat!("---\n", include_str!("../../examples/ci/indexed-job.yml"));
    CLUSTER.direct().send("POST /apis/batch/v1/namespaces/default/jobs?dryRun=All&fieldValidation=Strict", job).is(201);
}
