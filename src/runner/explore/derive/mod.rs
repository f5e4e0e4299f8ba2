//! From clean runs to trials.

mod calls;
mod second_faults;
mod watches;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub use second_faults::SecondFaults;

use super::naming::Naming;
use super::recording::{MAX_CALLS, RecordedCall, Recording};
use super::trial::{CallTarget, Series, Trial};
use crate::lab::state::{Change, Id, Masks};
use crate::rules::model::Verb;

pub const MAX_TRIALS: usize = 5000;
const MAX_SERIES: usize = 2000;

pub struct Deriver<'a> {
    run: &'a Recording,
    /// For each step, the one that it is put down to.
    phases: &'a [usize],
    masks: &'a Masks,
    families: Families<'a>,
}

/// The family of each object and call of one run.
pub struct Families<'a> {
    naming: &'a Naming,
    of_stored: HashMap<&'a Id, Id>,
}

/// One call of the run.
struct Occurrence<'a> {
    recorded: &'a RecordedCall,
    aim: CallTarget,
    is_first_of_phase: bool,
}

/// Whatever the step, the same code writes these.
pub fn is_heartbeat(resource: &str) -> bool {
    resource == "leases" || resource == "events"
}

impl<'a> Families<'a> {
    pub fn new(run: &'a Recording, naming: &'a Naming) -> Self {
        Self { naming, of_stored: run.entries.iter().map(|entry| (&entry.id, naming.family_of(entry))).collect() }
    }

    fn of(&self, id: &Id) -> Id {
        self.of_stored.get(id).cloned().unwrap_or_else(|| self.naming.family(id))
    }

    pub fn series_of(&self, recorded: &RecordedCall) -> Option<Series> {
        let object = &recorded.call.object;
        let verb = recorded.call.verb?;
        let mut family = self.of(&Id::of(object));
        // An Event's name holds the time.
        if family.resource == "events" {
            family.name.clear();
        }
        let path = recorded.call.path.clone().filter(|_| object.resource.is_none());
        (path.is_none() || verb == Verb::Get).then(|| Series {
            verb,
            family,
            subresource: object.subresource.clone().unwrap_or_default(),
            path,
        })
    }
}

impl Occurrence<'_> {
    fn is_stored_write(&self) -> bool {
        self.recorded.writes() && self.recorded.has_succeeded
    }
}

impl<'a> Deriver<'a> {
    pub fn new(run: &'a Recording, phases: &'a [usize], naming: &'a Naming, masks: &'a Masks) -> Self {
        Self { run, phases, masks, families: Families::new(run, naming) }
    }

    /// `has_lease` says that the target elects a leader.
    pub fn trials(&self, has_lease: bool) -> Vec<Trial> {
        let calls = self.occurrences();
        let writes = self.effective_writes(&calls);
        let failovers = if has_lease { self.failovers(&writes) } else { Vec::new() };
        [
            self.crashes(&writes),
            self.failures(&calls),
            self.stale_starts(&writes),
            self.on_watches(&writes),
            failovers,
            self.on_webhooks(),
        ]
        .concat()
    }

    /// Whether the limits may have kept further trials than these from being derived.
    pub fn is_cut_off(&self, trials: &[Trial]) -> bool {
        let series: HashSet<Series> = self.run.calls.iter().filter_map(|call| self.families.series_of(call)).collect();
        trials.len() >= MAX_TRIALS || self.run.calls.len() >= MAX_CALLS || series.len() > MAX_SERIES
    }

    /// Those that the workload changes, in ways that are compared.
    pub fn changing_resources(&self) -> HashSet<&str> {
        self.changes().map(|(change, _)| &*change.id.resource).collect()
    }

    pub fn forbidden_calls(&self) -> BTreeSet<String> {
        let forbidden = self.run.calls.iter().filter(|recorded| recorded.outcome == "403");
        forbidden.filter_map(|recorded| Some(self.families.series_of(recorded)?.action())).collect()
    }

    fn phase(&self, step: usize) -> usize {
        self.phases.get(step).or(self.phases.last()).copied().unwrap_or(0)
    }

    /// Each with its phase.
    fn changes(&self) -> impl Iterator<Item = (&Change, usize)> {
        let counting = self.run.changes.iter().filter(|change| change.counts(self.masks));
        counting.filter_map(|change| Some((change, self.phase(self.run.step_of_change(change)?))))
    }

    fn occurrences(&self) -> Vec<Occurrence<'_>> {
        let calls = &self.run.calls;
        let mut by_series: HashMap<Series, Vec<usize>> = HashMap::new();
        for (index, recorded) in calls.iter().enumerate() {
            let series = self.families.series_of(recorded);
            if let Some(series) = series.filter(|it| by_series.len() < MAX_SERIES || by_series.contains_key(it)) {
                by_series.entry(series).or_default().push(index);
            }
        }
        let phase_of = |index: usize| self.phase(self.run.step_at_time(calls[index].began));
        let mut all = BTreeMap::new();
        for (series, indexes) in &by_series {
            // Its rule can match more than the series: one for a collection, any object in it.
            let matches = series.matcher();
            let numbered: Vec<usize> = (0..calls.len()).filter(|index| matches(&calls[*index].call)).collect();
            let mut phases = HashSet::new();
            for index in indexes.iter().copied() {
                let task = phase_of(index);
                let in_earlier_phases = numbered.partition_point(|other| phase_of(*other) < task);
                let nth = numbered.partition_point(|other| *other <= index) - in_earlier_phases;
                let counts_from_task = in_earlier_phases > 0;
                let aim = CallTarget { series: series.clone(), nth: nth.max(1) as u64, task, counts_from_task };
                let is_first_of_phase = phases.insert(if is_heartbeat(&series.family.resource) { 0 } else { task });
                all.insert(index, Occurrence { recorded: &calls[index], aim, is_first_of_phase });
            }
        }
        all.into_values().collect()
    }

    /// After a write that changed nothing, the target is where it was after the one before.
    fn effective_writes<'o>(&self, calls: &'o [Occurrence<'o>]) -> Vec<&'o Occurrence<'o>> {
        // No-ops show themselves by a revision that the target had been told of before.
        let mut answers: Vec<_> = self.run.calls.iter().map(|recorded| (recorded.ended, recorded.revision)).collect();
        answers.sort();
        let mut newest = 0;
        for (_, revision) in &mut answers {
            newest = newest.max(*revision);
            *revision = newest;
        }
        let known_before = |recorded: &RecordedCall| {
            answers[..answers.partition_point(|(ended, _)| *ended < recorded.began)]
                .last()
                .map_or(0, |(_, newest)| *newest)
        };
        let mut revisions = HashSet::new();
        let is_effective = |call: &&Occurrence| match (call.recorded.revision, call.aim.series.verb) {
            (0, _) => true,
            // A deletion can answer with the object as the last write has left it.
            (revision, Verb::Delete) => revisions.insert((revision, true)),
            (revision, _) => revision > known_before(call.recorded) && revisions.insert((revision, false)),
        };
        calls.iter().filter(|call| call.is_stored_write()).filter(is_effective).collect()
    }

    /// The first of each series and phase, without those of objects that are not compared.
    fn distinct<'o>(&self, writes: &[&'o Occurrence<'o>]) -> Vec<&'o Occurrence<'o>> {
        let mut seen = HashSet::new();
        let is_distinct = |write: &&Occurrence| {
            self.masks.of(&write.aim.series.family).is_some() && seen.insert((write.aim.series.clone(), write.aim.task))
        };
        writes.iter().copied().filter(is_distinct).collect()
    }
}
