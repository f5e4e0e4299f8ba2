//! What faults did to callers' watches, so that it lasts across a reconnect.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::damage::DamagedWatches;
use super::id::{Target, WatchId};
use crate::inject::injector::{Firing, Window};
use crate::rules::engine::LoadedRule;

/// Past this, a watch that is resumed counts as a new one.
const MAX_MARKS: usize = 100_000;

#[derive(Clone, Copy)]
pub(super) enum MarkKind {
    Stalled(Option<Duration>),
    /// A watch that starts at `position`, or before `oldest_kept`, is a resumption of the expired one.
    Expired {
        position: i64,
        oldest_kept: i64,
    },
}

/// It lasts as long as its window.
#[derive(Clone)]
pub(super) struct Mark {
    pub rule: Arc<LoadedRule>,
    pub window: Arc<Window>,
    pub kind: MarkKind,
    pub listed_since: bool,
    target: Target,
}

type Marks = HashMap<[u8; 32], Vec<Mark>>;

#[derive(Default)]
pub struct WatchMemory {
    by_caller: Mutex<Marks>,
    count: AtomicUsize,
    pub(super) damage: DamagedWatches,
}

impl WatchMemory {
    fn lock(&self) -> MutexGuard<'_, Marks> {
        self.by_caller.lock()
    }

    fn update(&self, id: &WatchId, change: impl FnOnce(&mut Vec<Mark>)) {
        let mut by_caller = self.lock();
        let mut marks = by_caller.remove(&id.caller).unwrap_or_default();
        let before = marks.len();
        change(&mut marks);
        self.count.store(self.count.load(Ordering::Relaxed) + marks.len() - before, Ordering::Relaxed);
        if !marks.is_empty() {
            by_caller.insert(id.caller, marks);
        }
    }

    /// Whether [`Self::listed`] could matter.
    pub fn awaits_lists(&self) -> bool {
        self.count.load(Ordering::Relaxed) > 0 || self.damage.awaits_lists()
    }

    /// The caller has been given the current state of this target.
    pub fn listed(&self, list: &WatchId) {
        self.damage.listed(list);
        self.update(list, |marks| {
            marks.iter_mut().for_each(|mark| mark.listed_since |= list.target.covers(&mark.target))
        });
    }

    /// For when all clients have gone for good.
    pub fn clear(&self) {
        self.damage.clear();
        self.lock().clear();
        self.sweep();
    }

    /// Forgets what can no longer matter.
    pub fn sweep(&self) {
        self.damage.sweep();
        let mut by_caller = self.lock();
        by_caller.retain(|_, marks| {
            marks.retain(|mark| mark.window.is_open());
            !marks.is_empty()
        });
        self.count.store(by_caller.values().map(Vec::len).sum(), Ordering::Relaxed);
    }

    pub(super) fn mark(&self, id: &WatchId, firing: &Firing, kind: MarkKind) {
        let mark = Mark {
            rule: firing.loaded_rule().clone(),
            window: firing.window.clone(),
            kind,
            listed_since: false,
            target: id.target.clone(),
        };
        self.update(id, |marks| {
            marks.retain(|old| old.target != mark.target || old.window.id != mark.window.id);
            marks.extend((self.count.load(Ordering::Relaxed) < MAX_MARKS).then_some(mark));
        });
    }

    pub(super) fn marks(&self, id: &WatchId) -> Vec<Mark> {
        let by_caller = self.lock();
        let marks = by_caller.get(&id.caller).into_iter().flatten();
        marks.filter(|mark| mark.target == id.target && mark.window.is_open()).cloned().collect()
    }
}
