//! The founding incidents. They mostly wait, and their timings hold with two labs at once.

use std::sync::PoisonError;

use crate::labs::MACHINE;
use crate::support::assert_contains;
use crate::support::process::{Finished, kubefault, run};

fn reproduce(arguments: &[&str]) -> Finished {
    let _share = MACHINE.read().unwrap_or_else(PoisonError::into_inner);
    run(kubefault().arg("run").args(arguments))
}

#[test]
fn mark_master_timeout() {
    assert_contains(&reproduce(&["mark-master-timeout", "--case=reported"]).succeeded().stdout, "cases passed");
}

/// The 1.9 kubelet needs cgroup v1. Elsewhere the case in which a step sends its requests takes its place.
fn reported_case() -> &'static str {
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap();
    if mounts.contains(" - cgroup ") { "--case=reported" } else { "--case=cgroup-v2" }
}

#[test]
fn resource_version_regressed() {
    reproduce(&["resource-version-regressed", reported_case()]).succeeded();
}

#[test]
fn stale_cache_after_etcd_restart() {
    reproduce(&["stale-cache-after-etcd-restart", reported_case()]).succeeded();
}

#[test]
fn node_update_conflict() {
    reproduce(&["node-update-conflict", reported_case()]).succeeded();
    let failed = reproduce(&["node-update-conflict", reported_case(), "--no-faults"]).exited(1);
    assert_contains(&failed.stderr, "the symptom did not appear");
}

#[test]
fn kubelet_stops_posting_status() {
    reproduce(&["kubelet-stops-posting-status", reported_case()]).succeeded();
}
