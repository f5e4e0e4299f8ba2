//! The trials that are aimed at one call.

use std::collections::{HashMap, HashSet};

use super::{Deriver, Occurrence};
use crate::lab::state::Id;
use crate::rules::model::Verb;
use crate::runner::explore::trial::{Kind, Series, Trial};

/// Of the writes of one series.
const MAX_CRASHES: usize = 20;

fn discovered_group(path: &str) -> Option<&str> {
    path.trim_start_matches("/openapi/v3").strip_prefix("/apis/")?.split('/').next().filter(|group| !group.is_empty())
}

/// Trials of one class run into the same code, so that the first stands for all.
#[derive(PartialEq, Eq, Hash)]
enum Class<'a> {
    /// A client walks through all groups alike. It can only tell apart those that it has a use for.
    Discovery(Kind, Option<&'a str>),
    /// client-go waits and calls again, whatever the call, and the program never learns of it.
    RetriedByClientGo(Kind, Verb),
    /// `error` fails a call at each step. That leaves whether its caller tells this failure from that one.
    OtherFailure(Kind, &'a Series),
}

/// `None` if its outcome can differ from that of any other.
fn class_of<'a>(call: &'a Occurrence, kind: Kind, used_groups: &HashSet<&str>) -> Option<Class<'a>> {
    let Series { verb, path, .. } = &call.aim.series;
    let is_of_informer = *verb == Verb::Watch || (*verb == Verb::List && call.recorded.takes_old_data);
    if call.recorded.is_from_client_go && (kind == Kind::Throttle || (is_of_informer && kind != Kind::Hang)) {
        return Some(Class::RetriedByClientGo(kind, *verb));
    }
    let Some(group) = path.as_deref().and_then(discovered_group) else {
        // A write that hangs is still applied, and what it meets by then depends on the step.
        let is_like_error =
            [Kind::Throttle, Kind::Timeout].contains(&kind) || (kind == Kind::Hang && !call.recorded.writes());
        return is_like_error.then_some(Class::OtherFailure(kind, &call.aim.series));
    };
    Some(Class::Discovery(kind, Some(group).filter(|group| kind == Kind::Error && used_groups.contains(group))))
}

impl Deriver<'_> {
    /// The calls of one series that follow one action are taken to come from the same code.
    pub(super) fn failures(&self, calls: &[Occurrence]) -> Vec<Trial> {
        let used_groups: HashSet<&str> =
            self.run.calls.iter().filter_map(|recorded| recorded.call.object.group.as_deref()).collect();
        let mut classes = HashSet::new();
        let mut trials = Vec::new();
        for call in calls.iter().filter(|call| call.is_first_of_phase) {
            let verb = call.aim.series.verb;
            let kinds = [
                (Kind::Error, true),
                (Kind::Throttle, true),
                (Kind::Timeout, verb != Verb::Watch),
                (Kind::Hang, verb != Verb::Watch),
                (Kind::LostReply, call.is_stored_write()),
                (Kind::Conflict, call.is_stored_write() && [Verb::Update, Verb::Patch, Verb::Delete].contains(&verb)),
            ];
            for (kind, _) in kinds.into_iter().filter(|(_, is_possible)| *is_possible) {
                if class_of(call, kind, &used_groups).is_none_or(|class| classes.insert(class)) {
                    trials.push(Trial::Call { kind, aim: call.aim.clone() });
                }
            }
        }
        trials
    }

    pub(super) fn crashes(&self, writes: &[&Occurrence]) -> Vec<Trial> {
        let mut counts = HashMap::<Series, usize>::new();
        let has_room = |write: &&&Occurrence| {
            let series = &write.aim.series;
            let count = counts.entry(series.clone()).or_default();
            *count += 1;
            *count <= if self.masks.of(&series.family).is_some() { MAX_CRASHES } else { 1 }
        };
        writes.iter().filter(has_room).map(|write| Trial::Call { kind: Kind::Crash, aim: write.aim.clone() }).collect()
    }

    /// The task before which a write would do most harm if it were made again: once it has been undone, and before
    /// the workload calls for it anew.
    fn worst_time_to_repeat(&self, write: &Occurrence, writes: &[&Occurrence]) -> usize {
        let again = writes.iter().find(|other| other.aim.series == write.aim.series && other.aim.task > write.aim.task);
        again.filter(|_| write.aim.series.verb == Verb::Delete).map_or(self.phases.len(), |again| again.aim.task)
    }

    /// The state that led to a write may lead to it again.
    pub(super) fn stale_starts(&self, writes: &[&Occurrence]) -> Vec<Trial> {
        if self.run.exit.is_some() || !self.run.calls.iter().any(|recorded| recorded.takes_old_data) {
            return Vec::new();
        }
        let writes = self.distinct(writes);
        let trial = |write: &Occurrence, only| Trial::Stale {
            write: write.aim.clone(),
            task: self.worst_time_to_repeat(write, &writes),
            only,
        };
        // With every cache old, a conflict can stop the target short of a deletion. With the others fresh, nothing does.
        let mut deletions = writes.clone();
        deletions.retain(|write| write.aim.series.verb == Verb::Delete);
        deletions.dedup_by_key(|write| write.aim.task);
        let of_one = deletions.into_iter().filter_map(|write| Some(trial(write, Some(self.cause_of(write.aim.task)?))));
        writes.iter().map(|write| trial(write, None)).chain(of_one).collect()
    }

    /// The collection of the first change in this phase, if the target has a cache of that.
    fn cause_of(&self, task: usize) -> Option<Id> {
        let (first, _) = self.changes().find(|(_, phase)| *phase == task)?;
        let cached = self.run.calls.iter().filter(|recorded| recorded.takes_old_data);
        let mut collections = cached.map(|recorded| Id::of(&recorded.call.object).collection());
        collections.find(|collection| *collection == first.id.collection())
    }

    /// What a leader does once it is cut off depends on its election, and not on the call. So one in each phase will do.
    pub(super) fn failovers(&self, writes: &[&Occurrence]) -> Vec<Trial> {
        let writes = self.distinct(writes);
        let pause = |write: &&Occurrence| Trial::Pause {
            write: write.aim.clone(),
            task: self.worst_time_to_repeat(write, &writes),
        };
        let phases = writes.chunk_by(|one, other| one.aim.task == other.aim.task);
        let partitions = phases.map(|phase| Trial::Partition { write: phase[0].aim.clone() });
        writes.iter().map(pause).chain(partitions).collect()
    }
}
