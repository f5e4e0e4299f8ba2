//! The trials in which a watch is late, or misses a state.

use std::collections::HashSet;
use std::time::Duration;

use super::{Deriver, MAX_TRIALS, Occurrence};
use crate::lab::state::{Change, Id};
use crate::rules::model::{EventType, Verb};
use crate::runner::explore::trial::Trial;

impl Deriver<'_> {
    pub(super) fn on_watches(&self, writes: &[&Occurrence]) -> Vec<Trial> {
        let watches =
            self.run.calls.iter().filter(|recorded| recorded.call.verb == Some(Verb::Watch) && recorded.has_succeeded);
        let watched: HashSet<Id> = watches.map(|recorded| Id::of(&recorded.call.object)).collect();
        let is_watched = |id: &Id| {
            let wider = [("", ""), (&*id.namespace, ""), (&*id.namespace, &*id.name)];
            wider.iter().any(|(namespace, name)| {
                watched.contains(&Id { namespace: (*namespace).into(), name: (*name).into(), ..id.clone() })
            })
        };
        let events: Vec<(&Change, usize)> = self.changes().filter(|(change, _)| is_watched(&change.id)).collect();
        [self.stalls(&events, writes), self.unseen_states(&events)].concat()
    }

    /// A cache can fall behind at any event. Those that follow one action or one write are taken together.
    fn stalls(&self, events: &[(&Change, usize)], writes: &[&Occurrence]) -> Vec<Trial> {
        let mut writes: Vec<&Occurrence> = writes.to_vec();
        writes.retain(|write| self.masks.of(&write.aim.series.family).is_some());
        let mut writes: Vec<(i64, &Occurrence)> =
            writes.into_iter().filter_map(|write| Some((self.revision_of(write)?, write))).collect();
        writes.sort_by_key(|(revision, _)| *revision);
        let mut seen = HashSet::new();
        let mut trials = Vec::new();
        for (change, task) in events.iter().copied() {
            let collection = change.id.collection();
            let earlier = &writes[..writes.partition_point(|(revision, _)| *revision <= change.revision)];
            let write = earlier.last().map(|(_, write)| &write.aim).filter(|write| write.task == task);
            // A stall from the action on holds back the first event too.
            let is_first = seen.insert((collection.clone(), task, None));
            let is_new = seen.insert((collection.clone(), task, write.map(|write| &write.series)));
            match write {
                _ if is_first => trials.push(Trial::Stall { collection, task }),
                Some(write) if is_new => trials.push(Trial::StallAfter { collection, write: write.clone() }),
                _ => {}
            }
        }
        trials
    }

    /// The answer to a deletion may show none, or an older one.
    fn revision_of(&self, write: &Occurrence) -> Option<i64> {
        let revision = write.recorded.revision;
        if write.aim.series.verb != Verb::Delete {
            return (revision > 0).then_some(revision);
        }
        let id = Id::of(&write.recorded.call.object);
        let is_it = |(change, task): &(&Change, usize)| {
            let is_marked = change.paths.iter().any(|path| path.starts_with("metadata.deletion"));
            *task == write.aim.task && change.id == id && (is_marked || change.event == EventType::Deleted)
        };
        self.changes().find(is_it).map(|(change, _)| change.revision)
    }

    fn unseen_states(&self, events: &[(&Change, usize)]) -> Vec<Trial> {
        let mut trials = Vec::new();
        let mut hidden = HashSet::new();
        for (index, (change, task)) in events.iter().copied().enumerate() {
            let family = self.families.of(&change.id);
            if hidden.len() == MAX_TRIALS || !hidden.insert((family.clone(), change.event, task)) {
                continue;
            }
            let undoing = events[index + 1..].iter().find(|(later, _)| later.id == change.id && undoes(later, change));
            let (last, last_task) = undoing.copied().unwrap_or((change, task));
            let since = self.run.marks.get(task).map_or(0, |mark| mark.revision);
            let between = self.run.changes.iter().filter(|other| (since + 1..=last.revision).contains(&other.revision));
            let events = between.filter(|other| self.families.of_stored.get(&other.id) == Some(&family)).count().max(1);
            let span =
                self.run.since(self.run.marks.get(task)).saturating_sub(self.run.since(self.run.marks.get(last_task)));
            let span = Duration::from_secs(2 * span.as_secs());
            trials.push(Trial::Unseen { family, event: change.event, task, events, span });
        }
        trials
    }
}

/// Whether what the earlier write brought is no longer there after the later one.
fn undoes(later: &Change, earlier: &Change) -> bool {
    match (earlier.event, later.event) {
        (EventType::Added, EventType::Modified) => {
            later.paths.iter().any(|path| !path.starts_with("status.") && !path.starts_with("metadata."))
        }
        (EventType::Modified, EventType::Modified) => {
            later.paths.iter().any(|path| path != "metadata.generation" && earlier.paths.contains(path))
        }
        _ => true,
    }
}
