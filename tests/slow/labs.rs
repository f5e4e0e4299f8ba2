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
