//! What a component of a lab is.

use crate::rules::model::words;

words! {
    /// In the order in which they start. The word is the stem of a component's default name.
    pub enum Role {
        Etcd = "etcd",
        Apiserver = "apiserver",
        ControllerManager = "controller-manager",
        Scheduler = "scheduler",
        Node = "node",
        Program = "program",
    }
}
