//! The watches whose events a fault has changed, until their owners have been made to list again.
//!
//! A needless expiry costs one list, and a missing one leaves a cache wrong. So nothing is forgotten for its age, and
//! in doubt a watch is expired. A client is known without its token, which can be renewed between two watches.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::{Target, WatchId};
use crate::inject::injector::Window;

/// Past this, no further watch has its events changed.
const MAX_RECORDS: usize = 100_000;
/// Looking out for a list slows every call. One that comes later is missed, which costs a second expiry.
const LIST_WAIT: Duration = Duration::from_secs(300);

/// An open watch's handle on its record.
pub(super) struct Damage {
    pub window: Arc<Window>,
    record: u64,
}

struct Record {
    id: u64,
    target: Target,
    window: Arc<Window>,
    /// Of the first event that was changed. A watch that starts there or before gets it again.
    revision: i64,
    /// Where its owner resumes at the latest. `None` while the watch is open.
    position: Option<i64>,
    /// The news may have gone down with its connection, so a watch that resumes is expired once more.
    expired_at: Option<Instant>,
    listed_since_expiry: bool,
    /// Another watch has been taken for this one, which may have moved on through another server. That is done once.
    has_suspected: bool,
}

#[derive(Default)]
struct Records {
    by_client: HashMap<[u8; 32], Vec<Record>>,
    count: usize,
    last_id: u64,
}

#[derive(Default)]
pub(super) struct DamagedWatches {
    records: Mutex<Records>,
    awaits_lists: AtomicBool,
}

impl Records {
    fn add(&mut self, id: &WatchId, window: &Arc<Window>, revision: i64) -> Damage {
        self.last_id += 1;
        if self.count < MAX_RECORDS {
            self.count += 1;
            self.by_client.entry(id.client).or_default().push(Record {
                id: self.last_id,
                target: id.target.clone(),
                window: window.clone(),
                revision,
                position: None,
                expired_at: None,
                listed_since_expiry: false,
                has_suspected: false,
            });
        }
        Damage { window: window.clone(), record: self.last_id }
    }

    /// Visits the client's records, and keeps those for which `visit` is true.
    fn retain(&mut self, id: &WatchId, visit: impl FnMut(&mut Record) -> bool) {
        let Some(records) = self.by_client.get_mut(&id.client) else { return };
        self.count -= records.len();
        records.retain_mut(visit);
        self.count += records.len();
        if records.is_empty() {
            self.by_client.remove(&id.client);
        }
    }
}

impl Record {
    fn is_among(&self, damage: &[Damage]) -> bool {
        damage.iter().any(|damage| damage.record == self.id)
    }

    /// Whether its owner has been expired, and shows by a watch from here that it has started afresh.
    fn is_healed_by(&self, from: Option<i64>) -> bool {
        let (Some(_), Some(position)) = (self.expired_at, self.position) else { return false };
        self.listed_since_expiry || from.is_some_and(|from| from > position)
    }
}

impl DamagedWatches {
    fn lock(&self) -> MutexGuard<'_, Records> {
        self.records.lock()
    }

    /// `None` if there is no room to remember it.
    pub fn record(&self, id: &WatchId, window: &Arc<Window>, revision: i64) -> Option<Damage> {
        let mut records = self.lock();
        (records.count < MAX_RECORDS).then(|| records.add(id, window, revision))
    }

    /// The damage that a new watch, which starts at `from`, may have from an earlier one. It has at most one for a window.
    pub fn take_over(&self, id: &WatchId, from: Option<i64>) -> Vec<Damage> {
        let mut records = self.lock();
        let mut resumed: Vec<Damage> = Vec::new();
        let mut suspected = Vec::new();
        records.retain(id, |record| {
            if record.target != id.target {
                return true;
            }
            if record.is_healed_by(from) {
                return false;
            }
            // Any other watch may be a second one of the same client, and so says nothing about this record.
            let Some(from) = from.filter(|from| *from > record.revision) else { return true };
            let is_new_window = !resumed.iter().any(|damage| damage.window.id == record.window.id);
            match record.position {
                Some(position) if from <= position && is_new_window => {
                    record.position = None;
                    resumed.push(Damage { window: record.window.clone(), record: record.id });
                }
                Some(position) if from <= position => {}
                // Its connection may be dead without the proxy knowing yet.
                None if record.window.is_open() => suspected.push((record.window.clone(), record.revision)),
                _ if std::mem::replace(&mut record.has_suspected, true) => {}
                _ => suspected.push((record.window.clone(), record.revision)),
            }
            true
        });
        for (window, revision) in suspected {
            if !resumed.iter().any(|damage| damage.window.id == window.id) {
                resumed.push(records.add(id, &window, revision));
            }
        }
        resumed
    }

    /// The watch has ended without an expiry.
    pub fn ended(&self, id: &WatchId, damage: &[Damage], position: i64) {
        self.lock().retain(id, |record| {
            if record.is_among(damage) {
                record.position = Some(position);
            }
            true
        });
    }

    /// The second expiry is final, so that no client is refused for good.
    pub fn expired(&self, id: &WatchId, damage: &[Damage], position: i64) {
        if damage.is_empty() {
            return;
        }
        let mut records = self.lock();
        records.retain(id, |record| {
            if !record.is_among(damage) {
                return true;
            }
            record.position = Some(position);
            record.expired_at.replace(Instant::now()).is_none()
        });
        self.awaits_lists.store(true, Ordering::Relaxed);
    }

    pub fn awaits_lists(&self) -> bool {
        self.awaits_lists.load(Ordering::Relaxed)
    }

    /// A list before the expiry proves nothing: an apiserver also lists for its own clients.
    pub fn listed(&self, list: &WatchId) {
        self.lock().retain(list, |record| {
            record.listed_since_expiry |= record.expired_at.is_some() && list.target.covers(&record.target);
            true
        });
    }

    pub fn clear(&self) {
        let mut records = self.lock();
        *records = Records { last_id: records.last_id, ..Records::default() };
    }

    /// When room runs short, forgets the watches that have been expired once.
    pub fn sweep(&self) {
        let mut records = self.lock();
        if records.count > MAX_RECORDS / 2 {
            records.by_client.retain(|_, records| {
                records.retain(|record| record.expired_at.is_none());
                !records.is_empty()
            });
            records.count = records.by_client.values().map(Vec::len).sum();
        }
        let awaits_list = |record: &Record| {
            !record.listed_since_expiry && record.expired_at.is_some_and(|at| at.elapsed() < LIST_WAIT)
        };
        self.awaits_lists.store(records.by_client.values().flatten().any(awaits_list), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;

    use super::*;
    use crate::inject::injector::{Injector, MemoryBudget};
    use crate::report::journal::Journal;
    use crate::rules::engine::{LoadOptions, Offer};
    use crate::rules::model::{Call, Link, Peer, Subject};
    use crate::rules::plan::Plan;

    fn closed_window() -> Arc<Window> {
        let injector = Injector::new(Arc::new(Journal::new("test")), Default::default(), MemoryBudget::new(None));
        let plan = Plan::of("- {name: it, match: {link: etcd}, fault: {watch: drop}}");
        injector.with_engine(|engine, now| engine.load("plan", plan, LoadOptions::default(), now)).unwrap();
        let peer = Peer::listener(Link::Etcd, "it".into());
        let firings = injector.decide(Offer::Event, &Subject::call(&peer, &Call::default(), &HeaderMap::new()), None);
        injector.with_engine(|engine, now| engine.delete_all(now));
        firings[0].window.clone()
    }

    fn watch_with(token: &str) -> WatchId {
        let headers = HeaderMap::from_iter([(http::header::AUTHORIZATION, token.parse().unwrap())]);
        WatchId::new(&Peer::listener(Link::Etcd, "it".into()), &headers, Target::new(b"k", b""))
    }

    #[test]
    fn damage_outlasts_its_window_and_a_new_token() {
        let watches = DamagedWatches::default();
        let id = watch_with("old");
        let damage = watches.record(&id, &closed_window(), 5).unwrap();
        watches.ended(&id, &[damage], 7);
        watches.sweep();
        assert_eq!(watches.take_over(&watch_with("new"), Some(7)).len(), 1);
    }

    #[test]
    fn without_room_no_damage_is_done_and_none_is_forgotten() {
        let watches = DamagedWatches::default();
        let id = watch_with("");
        let window = closed_window();
        let mut all: Vec<Damage> = std::iter::from_fn(|| watches.record(&id, &window, 5)).collect();
        assert_eq!(all.len(), MAX_RECORDS);
        watches.sweep();
        assert!(watches.record(&id, &window, 5).is_none());

        watches.expired(&id, &all.split_off(MAX_RECORDS - 1), 7);
        watches.sweep();
        assert!(watches.record(&id, &window, 5).is_some());
    }
}
