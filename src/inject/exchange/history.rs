//! Which revision a cluster was at, and when.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::rules::plan::Past;

/// The newest revisions are all kept; older ones are thinned to one for each [`History::GRAIN`].
const EXACT: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct RevisionSample {
    pub revision: i64,
    first: Instant,
    pub last: Instant,
}

#[derive(Default)]
pub struct History(Mutex<VecDeque<RevisionSample>>);

impl History {
    pub const GRAIN: Duration = Duration::from_millis(100);

    fn lock(&self) -> MutexGuard<'_, VecDeque<RevisionSample>> {
        self.0.lock()
    }

    /// Notes a revision from an answer. An older one says nothing, since answers overtake each other.
    pub fn observe(&self, revision: i64, now: Instant) {
        let mut samples = self.lock();
        match samples.back_mut() {
            Some(newest) if newest.revision > revision => return,
            Some(newest) if newest.revision == revision => return newest.last = newest.last.max(now),
            _ if revision <= 0 => return,
            _ => samples.push_back(RevisionSample { revision, first: now, last: now }),
        }
        if let Some(edge) = samples.len().checked_sub(EXACT + 1).filter(|edge| *edge > 0)
            && samples[edge].last < samples[edge - 1].last + Self::GRAIN
        {
            samples.remove(edge);
        }
        while samples.get(1).is_some_and(|second| now.duration_since(second.first) > Past::OLDEST) {
            samples.pop_front();
        }
    }

    /// Notes the answer to a consistent read. If it is behind what was seen before it was asked, the
    /// cluster was restored or replaced, and the old revisions are about another history.
    pub fn confirm(&self, revision: i64, asked_at: Instant, now: Instant) {
        if self.at(asked_at).is_some_and(|earlier| earlier.revision > revision) {
            self.clear();
        }
        self.observe(revision, now);
    }

    pub fn clear(&self) {
        self.lock().clear();
    }

    pub fn latest(&self) -> Option<i64> {
        self.lock().back().map(|newest| newest.revision)
    }

    /// The newest revision that had been seen by then.
    pub fn at(&self, moment: Instant) -> Option<RevisionSample> {
        let samples = self.lock();
        samples.get(samples.partition_point(|sample| sample.first <= moment).checked_sub(1)?).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_bounded_and_close_under_a_flood_of_writes() {
        let history = History::default();
        let start = Instant::now();
        let at = |millis: i64| start + Duration::from_millis(millis as u64);
        (1..=60_000).for_each(|revision| history.observe(revision, at(revision)));

        assert!(history.lock().len() <= EXACT + 601);
        assert_eq!(history.at(at(59_000)).unwrap().revision, 59_000);
        assert!((29_900..=30_000).contains(&history.at(at(30_000)).unwrap().revision));
        assert!(history.at(start).is_none());
    }

    #[test]
    fn a_late_answer_is_ignored_but_a_restore_starts_anew() {
        let history = History::default();
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        history.observe(50, at(2));
        history.observe(49, at(3));
        history.confirm(48, at(1), at(3));
        assert_eq!(history.latest(), Some(50));

        history.confirm(7, at(4), at(5));
        assert_eq!(history.latest(), Some(7));
        assert!(history.at(at(3)).is_none());
    }
}
