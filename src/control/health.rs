//! How a long-running proxy is doing: its guards, and the reloads that have failed.

use std::collections::BTreeMap;

use parking_lot::{Mutex, MutexGuard};

use super::guard::Guard;

#[derive(Default)]
pub struct ProxyHealth {
    pub guards: Vec<Guard>,
    reloads: Mutex<Reloads>,
}

#[derive(Clone, Default)]
pub struct Reloads {
    pub done: u64,
    pub refused: u64,
    /// Why the newest edit of something is not in force.
    pub problems: BTreeMap<String, String>,
}

impl ProxyHealth {
    pub fn new(guards: Vec<Guard>) -> Self {
        Self { guards, ..Self::default() }
    }

    pub fn reloads(&self) -> MutexGuard<'_, Reloads> {
        self.reloads.lock()
    }
}
