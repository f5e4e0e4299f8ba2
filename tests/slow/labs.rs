//! Whole labs. The scenarios beside this file, and the incidents, hold the expectations.

use std::sync::{Mutex, PoisonError};

use crate::support::assert_contains;
use crate::support::process::{Finished, kubefault, run};

/// Labs have timings of their own, which two of them starting at once can spoil on a small machine.
fn run_alone(arguments: &[&str]) -> Finished {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    run(kubefault().current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/slow")).arg("run").args(arguments))
}

macro_rules! passing {
    ($($name:ident: $arguments:literal,)*) => {$(
        #[test]
        fn $name() {
            let ran = run_alone(&$arguments.split(' ').collect::<Vec<_>>()).succeeded();
            assert_contains(&ran.stdout, "cases passed");
        }
    )*};
}

passing! {
    apiservers_1_9_to_1_34_meet_the_etcd_faults: "etcd-faults.yaml",
    a_controller_manager_meets_the_kube_faults: "controller-manager.yaml",
    the_python_client_meets_the_kube_faults: "python-client.yaml",
    components_stop_and_start_and_a_kubelet_is_confined: "components.yaml",
    every_kind_of_component_works_in_1_23: "versions.yaml --case=1.23",
    mark_master_timeout: "mark-master-timeout --case=reported",
}

/// The 1.9 kubelet needs cgroup v1. Elsewhere the case in which a step sends its requests takes its place.
fn reported_case() -> &'static str {
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap();
    if mounts.contains(" - cgroup ") { "--case=reported" } else { "--case=cgroup-v2" }
}

#[test]
fn resource_version_regressed() {
    run_alone(&["resource-version-regressed", reported_case()]).succeeded();
}

#[test]
fn stale_cache_after_etcd_restart() {
    run_alone(&["stale-cache-after-etcd-restart", reported_case()]).succeeded();
}

#[test]
fn node_update_conflict() {
    run_alone(&["node-update-conflict", reported_case()]).succeeded();
    let failed = run_alone(&["node-update-conflict", reported_case(), "--no-faults"]).exited(1);
    assert_contains(&failed.stderr, "the symptom did not appear");
}

#[test]
fn kubelet_stops_posting_status() {
    run_alone(&["kubelet-stops-posting-status", reported_case()]).succeeded();
}
