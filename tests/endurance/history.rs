//! What the clients saw, and what is wrong with it.

use std::collections::HashMap;
use std::fmt;

use crate::support::messages::Stored;

/// Every write is a Put of a value of its own, so each revision has one event.
#[derive(Default)]
pub struct History {
    /// Value and revision.
    pub acknowledged: Vec<(String, i64)>,
    pub unanswered: usize,
    pub reads: Vec<Read>,
    /// One for each list, with the events that its owner got after it, across reconnects.
    pub watches: Vec<(i64, Vec<Stored>)>,
    /// etcd's own account, in order.
    pub truth: Vec<Stored>,
}

/// A linearizable list of all keys.
pub struct Read {
    /// The newest revision that had been acknowledged to anybody when it began.
    pub floor: i64,
    pub revision: i64,
    pub found: Vec<Stored>,
}

impl History {
    pub fn violations(&self) -> Vec<String> {
        let mut found = Vec::new();
        let mut revisions = HashMap::new();
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for stored in &self.truth {
            by_key.entry(&stored.key).or_default().push(stored);
            found.extend(
                revisions
                    .insert(&stored.value, stored.mod_revision)
                    .map(|_| format!("applied twice: {}", stored.value)),
            );
        }
        let lost = self.acknowledged.iter().filter(|(value, revision)| revisions.get(value) != Some(revision));
        found.extend(lost.map(|(value, revision)| format!("lost write: {value} at {revision}")));
        for Read { floor, revision, found: listed } in &self.reads {
            let newest = |versions: &Vec<&Stored>| {
                versions[..versions.partition_point(|it| it.mod_revision <= *revision)].last().copied().cloned()
            };
            let state: Vec<Stored> = by_key.values().filter_map(newest).collect();
            found.extend((revision < floor).then(|| format!("stale read: {revision} after {floor}")));
            let is_true = state.len() == listed.len() && state.iter().all(|stored| listed.contains(stored));
            found.extend((!is_true).then(|| format!("false read at {revision}")));
        }
        for (listed_at, events) in &self.watches {
            let mut due = self.truth[self.truth.partition_point(|it| it.mod_revision <= *listed_at)..].iter();
            let wrong = events.iter().find(|event| due.next() != Some(event));
            found.extend(wrong.map(|event| {
                format!("gap, repeat or reordering: a watch from {listed_at} got {}", event.mod_revision)
            }));
        }
        found
    }

    pub fn events(&self) -> usize {
        self.watches.iter().map(|(_, events)| events.len()).sum()
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let acknowledged = self.acknowledged.len();
        let applied = self.truth.len();
        write!(f, "{acknowledged} writes acknowledged, {} not, {applied} applied; ", self.unanswered)?;
        write!(f, "{} reads; {} events after {} lists", self.reads.len(), self.events(), self.watches.len())
    }
}
