//! Real apiservers on the etcd link. The scenarios beside this file hold the expectations.

use crate::support::assert_contains;
use crate::support::process::{kubefault, run};

fn passes(scenario: &str, case: &str) {
    let path = format!("{}/tests/slow/{scenario}.yaml", env!("CARGO_MANIFEST_DIR"));
    assert_contains(&run(kubefault().args(["run", &path, "--case", case])).succeeded().stdout, "1 of 1 cases passed");
}

#[test]
fn kube_apiserver_1_9_meets_the_faults() {
    passes("etcd-faults", "1.9");
}

#[test]
fn kube_apiserver_1_22_meets_the_faults() {
    passes("etcd-faults", "1.22");
}

#[test]
fn kube_apiserver_1_34_meets_the_faults() {
    passes("etcd-faults", "1.34");
}

#[test]
fn no_symptom_appears_without_the_faults() {
    passes("etcd-faults", "control");
}
