//! Control planes that wait for their next lab.

use std::cell::Cell;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::LabSpec;
use super::control_plane::ControlPlane;
use super::process::POLL_PERIOD;
use crate::report::journal::Journal;

/// For the proxy to notice that a lab's clients have been killed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// It never holds more control planes than were in use at one time.
#[derive(Default)]
pub struct Pool {
    idle: Mutex<Vec<ControlPlane>>,
    /// Each that has no snapshot yet holds a clone.
    starting: Arc<()>,
    /// Why one could not be reset, the last time that this happened.
    pub last_failure: Mutex<Option<String>>,
}

/// How a lab comes by its control plane.
#[derive(Clone)]
pub struct Reuse {
    pub pool: Arc<Pool>,
    /// It starts a new one even if one is idle, and leaves it to the pool.
    pub starts_anew: bool,
    /// [`super::Lab::take_snapshot`] follows, after steps that all labs of this pool begin with.
    pub defers_snapshot: bool,
    /// Many labs share the cores, so its programs are set to use little CPU.
    pub is_crowded: bool,
}

/// Dropping it ends the control plane, or gives it back to its pool.
pub struct Checkout {
    /// `None` only while it is dropped.
    control_plane: Option<ControlPlane>,
    pool: Option<Arc<Pool>>,
    /// Where the logs of a pool's servers are copied to.
    logs: Option<PathBuf>,
    starting: Cell<Option<Arc<()>>>,
}

impl Pool {
    /// Whether a further lab would have to start its servers while enough others do. Each start takes two cores.
    pub fn is_busy_starting(&self) -> bool {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Arc::strong_count(&self.starting) > cores.div_ceil(2) && self.idle.lock().is_empty()
    }

    /// If there is none for this lab, one for another makes room.
    pub(super) fn take(&self, spec: &LabSpec) -> Option<ControlPlane> {
        let mut idle = self.idle.lock();
        if let Some(index) = idle.iter().rposition(|each| each.spec.has_servers_of(spec)) {
            return Some(idle.remove(index));
        }
        let unwanted = (!idle.is_empty()).then(|| idle.remove(0));
        // Ending it takes a moment, for which nobody else should wait.
        drop(idle);
        drop(unwanted);
        None
    }
}

impl Checkout {
    pub(super) fn new(control_plane: ControlPlane, pool: Option<Arc<Pool>>, logs: Option<PathBuf>) -> Self {
        let starting = pool.as_ref().filter(|_| control_plane.resets == 0).map(|pool| pool.starting.clone());
        Self { control_plane: Some(control_plane), pool, logs, starting: starting.into() }
    }

    pub(super) fn note_started(&self) {
        self.starting.take();
    }
}

impl Deref for Checkout {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.control_plane.as_ref().expect("only `drop` takes it")
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let Some((control_plane, pool)) = self.control_plane.take().zip(self.pool.take()) else { return };
        // The last records of their calls belong in this lab's journal.
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        while control_plane.control().has_api_clients() && Instant::now() < deadline {
            std::thread::sleep(POLL_PERIOD);
        }
        let injector = &control_plane.control().injector;
        if let Some(Err(error)) = self.logs.as_deref().map(|folder| control_plane.copy_logs(folder)) {
            injector.journal().warn(&format!("the servers' logs could not be kept: {error}"));
        }
        if control_plane.is_reusable() {
            injector.set_journal(Arc::new(Journal::new("lab")));
            injector.with_engine(|engine, now| engine.delete_all(now));
            pool.idle.lock().push(control_plane);
        }
    }
}
