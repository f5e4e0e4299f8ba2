//! The etcd and kube suites on versions of etcd that no package has. `KUBEFAULT_BIN_DIR` names the folders with their programs.

#![allow(clippy::duplicate_mod, reason = "the tests run once for each version")]

mod range_stream;
#[allow(dead_code, reason = "the first suite uses the rest")]
#[path = "../support/mod.rs"]
mod support;

#[path = "."]
mod etcd_3_6 {
    const ETCD_VERSION: &str = "3.6.14";
    #[path = "../etcd/mod.rs"]
    mod etcd;
    #[path = "../kube/mod.rs"]
    mod kube;
}

#[path = "."]
mod etcd_3_7 {
    pub const ETCD_VERSION: &str = "3.7.1";
    #[path = "../etcd/mod.rs"]
    mod etcd;
    #[path = "../kube/mod.rs"]
    mod kube;
}
