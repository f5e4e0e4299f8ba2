//! The kube link against a real apiserver. The slow suite runs all of this again on etcd 3.5, where the
//! apiserver takes other paths.

mod calls;
mod connections;
mod errors;
mod harm;
mod identity;
mod stale;
mod transparency;
mod truncate;
mod watches;
mod websockets;

use std::sync::LazyLock;

use super::ETCD_VERSION;
use crate::support::cluster::{Cluster, Room};

pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(ETCD_VERSION, &[]));

fn room() -> Room<'static> {
    Room::new(&CLUSTER)
}
