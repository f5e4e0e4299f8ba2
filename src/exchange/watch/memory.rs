//! What faults did to callers' watches, so that it lasts across a reconnect.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use tokio::time::Instant;

use crate::model::{Peer, fingerprint};
use crate::switchboard::Window;

/// Past this, a fault still acts on open watches, but no longer follows further ones across reconnects.
const MAX_MARKS: usize = 100_000;
const LONGEST_KEY: usize = 1024;
/// How long a watch that lost an event is waited for, once the fault has stopped.
const RESUMPTION_LIMIT: Duration = Duration::from_secs(300);

/// What is watched or listed, as a range of keys. An empty `end` is one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    key: Bytes,
    end: Bytes,
}

impl Target {
    pub fn new(key: &[u8], end: &[u8]) -> Self {
        let clipped = |bytes: &[u8]| Bytes::copy_from_slice(&bytes[..bytes.len().min(LONGEST_KEY)]);
        Self { key: clipped(key), end: clipped(end) }
    }

    fn covers(&self, watched: &Self) -> bool {
        let open_ended = self.end[..] == [0];
        let covers_end = open_ended || (watched.key < self.end && watched.end <= self.end && watched.end[..] != [0]);
        self == watched || (self.key <= watched.key && covers_end)
    }
}

/// A caller's interest in a target, which outlives any one connection.
#[derive(Clone, Debug)]
pub struct WatchId {
    caller: [u8; 32],
    target: Target,
}

impl WatchId {
    /// A caller is its certificate's name or else its address, with its user agent and token.
    pub fn new(peer: &Peer, headers: &HeaderMap, target: Target) -> Self {
        let address = || peer.source.map(|source| source.ip().to_string()).unwrap_or_default();
        let name = peer.client.as_deref().map_or_else(address, String::from);
        let header = |name| headers.get(name).map_or(&[][..], |value| value.as_bytes());
        Self { caller: fingerprint([name.as_bytes(), header("user-agent"), header("authorization")]), target }
    }
}

#[derive(Clone, Copy)]
pub(super) enum MarkKind {
    Stalled(Option<Duration>),
    Expired {
        position: i64,
        compacted: i64,
    },
    /// The event at this revision was lost or changed.
    Damaged {
        revision: i64,
        /// It was expired once, but that news may have gone down with its connection.
        was_expired: bool,
    },
}

#[derive(Clone)]
pub(super) struct Mark {
    pub window: Arc<Window>,
    pub kind: MarkKind,
    pub listed_since: bool,
    target: Target,
    touched: Instant,
}

impl Mark {
    fn is_damage(&self) -> bool {
        matches!(self.kind, MarkKind::Damaged { .. })
    }
}

type Marks = HashMap<[u8; 32], Vec<Mark>>;

#[derive(Default)]
pub struct WatchMemory {
    by_caller: Mutex<Marks>,
    count: AtomicUsize,
}

impl WatchMemory {
    fn lock(&self) -> MutexGuard<'_, Marks> {
        self.by_caller.lock().unwrap_or_else(PoisonError::into_inner)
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
        self.count.load(Ordering::Relaxed) > 0
    }

    pub fn listed(&self, list: &WatchId) {
        self.update(list, |marks| {
            marks.iter_mut().for_each(|mark| mark.listed_since |= list.target.covers(&mark.target))
        });
    }

    /// Forgets what can no longer matter.
    pub fn sweep(&self) {
        let mut by_caller = self.lock();
        by_caller.retain(|_, marks| {
            marks.retain(|mark| {
                mark.window.is_open() || (mark.is_damage() && mark.touched.elapsed() < RESUMPTION_LIMIT)
            });
            !marks.is_empty()
        });
        self.count.store(by_caller.values().map(Vec::len).sum(), Ordering::Relaxed);
    }

    pub(super) fn mark(&self, id: &WatchId, window: &Arc<Window>, kind: MarkKind) {
        let mark = Mark {
            window: window.clone(),
            kind,
            listed_since: false,
            target: id.target.clone(),
            touched: Instant::now(),
        };
        self.update(id, |marks| {
            marks.retain(|old| old.target != mark.target || old.window.id != window.id);
            marks.extend((self.count.load(Ordering::Relaxed) < MAX_MARKS).then_some(mark));
        });
    }

    pub(super) fn marks(&self, id: &WatchId) -> Vec<Mark> {
        let by_caller = self.lock();
        let of_target = by_caller.get(&id.caller).into_iter().flatten().filter(|mark| mark.target == id.target);
        of_target.filter(|mark| mark.window.is_open() || mark.is_damage()).cloned().collect()
    }

    pub(super) fn forget_damage(&self, id: &WatchId) {
        self.update(id, |marks| marks.retain(|mark| mark.target != id.target || !mark.is_damage()));
    }

    /// The first expiry leaves the mark for one more. The second is final, so that no client is refused for good.
    pub(super) fn expired(&self, id: &WatchId) {
        self.update(id, |marks| {
            marks.retain_mut(|mark| match &mut mark.kind {
                MarkKind::Damaged { was_expired, .. } if mark.target == id.target => {
                    !std::mem::replace(was_expired, true)
                }
                _ => true,
            })
        });
        self.await_resumption(id);
    }

    /// A damaged watch has ended. Lists made while it was open were for something else.
    pub(super) fn await_resumption(&self, id: &WatchId) {
        self.update(id, |marks| {
            for mark in marks.iter_mut().filter(|mark| mark.target == id.target && mark.is_damage()) {
                (mark.listed_since, mark.touched) = (false, Instant::now());
            }
        });
    }
}
