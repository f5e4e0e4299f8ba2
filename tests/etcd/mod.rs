//! The etcd link against a real etcd. The slow suite runs all of this again on other versions.

mod calls;
mod connections;
mod healing;
mod history;
mod peers;
mod transparency;
mod watches;

use super::ETCD_VERSION;
use crate::support::rig::Rig;

fn rig() -> Rig {
    Rig::start(ETCD_VERSION)
}
