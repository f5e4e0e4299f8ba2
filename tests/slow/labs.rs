//! Whole labs. The scenarios beside this file hold the expectations.

use std::sync::{PoisonError, RwLock};

use crate::support::assert_contains;
use crate::support::process::{Finished, kubefault, run};

pub static MACHINE: RwLock<()> = RwLock::new(());

/// These labs have timings of their own, which two of them starting at once can spoil on a small machine.
fn run_alone(arguments: &[&str]) -> Finished {
    let _turn = MACHINE.write().unwrap_or_else(PoisonError::into_inner);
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
}

#[test]
fn components_have_their_own_host_names_and_restart_onto_other_versions() {
    let scenario = r#"
lab:
  kubernetes: 1.20.3
  etcd: [3.4.16]
  controllerManagers: [{name: first, flags: [--controllers=ttl, --leader-elect=true]}]
  programs: [{name: named, hostname: worker.example, command: hostname}]
steps:
  - expect: {run: kubectl get lease -n kube-system kube-controller-manager, contains: first_, within: 60s}
  - expect: {log: named, matches: ^worker.example$, within: 60s}
  - run: kubectl create configmap kept
  - {restart: leader, version: 3.5.16}
  - expect: {run: etcdctl endpoint status, contains: 3.5.16, within: 60s}
  - {restart: apiserver-1, version: 1.22.4}
  - restart: apiserver-1
  - expect: {run: kubectl get --raw /version, contains: v1.22.4}
  - run: kubectl get configmap kept
"#;
    let _share = MACHINE.read();
    crate::support::process::kubefault_on("run", scenario, &[]).succeeded();
}
