//! What `--envtest` refuses. The slow suite runs real suites, which need Go.

use super::Desk;
use crate::support::assert_contains;
use crate::support::process::run;

#[test]
fn a_command_that_starts_no_control_plane_is_no_pass() {
    let desk = Desk::new();
    for arguments in ["exec --envtest", "matrix --envtest"] {
        assert_contains(&desk.run(arguments, "true").exited(4).stderr, "started no control plane through envtest");
    }
}

#[test]
fn a_missing_apiserver_is_named() {
    let desk = Desk::new();
    let failed = desk.run("exec --envtest", "KUBEBUILDER_ASSETS=/nowhere $TEST_ASSET_KUBE_APISERVER --help").exited(4);
    assert_contains(&failed.stderr, "the suite's kube-apiserver is missing: /nowhere/kube-apiserver");
}

#[test]
fn a_suite_that_would_take_the_users_cluster_is_not_run() {
    let desk = Desk::new();
    let refused = run(desk.command("exec --envtest", "echo > ran").env("USE_EXISTING_CLUSTER", "True")).exited(2);
    assert_contains(&refused.stderr, "would run against your own cluster");
    assert_eq!(desk.folder.read("ran"), "");
}

#[test]
fn a_flag_that_would_have_no_effect_is_refused() {
    let desk = Desk::new();
    for (flags, reason) in [
        ("--lab --no-pause", "--no-pause has no effect without --envtest"),
        ("--all-calls", "--all-calls has no effect without --envtest"),
        ("--envtest --allow-destructive", "has no effect with --envtest"),
        ("--envtest --lab", "cannot be used with"),
    ] {
        assert_contains(&desk.run(&format!("matrix {flags}"), "true").exited(2).stderr, reason);
    }
}
