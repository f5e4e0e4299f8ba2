//! What looks after a proxy that runs for long: guards, and the reloading of files.

mod guard;
mod plan_files;
mod reload;

use std::collections::BTreeMap;

pub use guard::{Guard, GuardConfig};
use parking_lot::{Mutex, MutexGuard};
pub use plan_files::PlanFiles;
pub use reload::keep_reloading;

#[derive(Default)]
pub struct Upkeep {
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

impl Upkeep {
    pub fn new(guards: Vec<Guard>) -> Self {
        Self { guards, ..Self::default() }
    }

    pub fn reloads(&self) -> MutexGuard<'_, Reloads> {
        self.reloads.lock()
    }
}
