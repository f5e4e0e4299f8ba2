//! From clean runs to trials, the most promising first.
//!
//! Each trial gets a rank, and the lowest goes first within its kind. The kinds then take turns.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Duration;

use super::naming::Naming;
use super::recording::{MAX_CALLS, RecordedCall, Recording};
use super::trial::{CallTarget, Kind, Series, Trial};
use crate::lab::state::{Change, Id, Masks};
use crate::rules::model::{EventType, Verb, Word};

const MAX_TRIALS: usize = 5000;
const MAX_SERIES: usize = 2000;
/// Of the writes of one series.
const MAX_CRASHES: usize = 20;
/// What a trial's rank rises by if it is unlikely to show anything.
const LATE: u32 = 3;
/// Set together with `deletionTimestamp`, which as a time is not among the paths of a change.
const DELETION_MARK: &str = "metadata.deletionGracePeriodSeconds";

struct Deriver<'a> {
    run: &'a Recording,
    others: &'a [Recording],
    /// For each step, the one that it is put down to.
    phases: &'a [usize],
    masks: &'a Masks,
    naming: &'a Naming,
    families: HashMap<&'a Id, Id>,
    turnovers: HashMap<Id, usize>,
}

/// One call of the run.
struct Occurrence<'a> {
    recorded: &'a RecordedCall,
    aim: CallTarget,
    phase: usize,
    is_first_of_phase: bool,
    /// How many calls of its series came before.
    earlier: usize,
    /// How many there are in all.
    of: usize,
    rank: u32,
}

/// The trials are those of the last run. The others show which of them can be counted on.
pub fn derive(runs: &[Recording], phases: &[usize], naming: &Naming, masks: &Masks) -> Vec<Trial> {
    let Some((run, others)) = runs.split_last() else { return Vec::new() };
    let families = run.entries.iter().map(|entry| (&entry.id, naming.family_of(entry))).collect();
    let mut deriver = Deriver { run, others, phases, masks, naming, families, turnovers: HashMap::new() };
    deriver.turnovers = deriver.last_turnovers();
    let calls = deriver.occurrences();
    in_turns(
        [deriver.on_calls(&calls), deriver.crashes(&calls), deriver.stale_starts(&calls), deriver.on_watches()]
            .concat(),
    )
}

/// Whether the limits may have kept further trials from being derived.
pub fn is_cut_off(runs: &[Recording], trials: &[Trial]) -> bool {
    // Most series get four trials or more, so the limit on those comes before that on series.
    trials.len() >= MAX_TRIALS || runs.iter().any(|run| run.calls.len() >= MAX_CALLS)
}

fn is_heartbeat(resource: &str) -> bool {
    resource == "leases"
}

fn discovered_group(path: &str) -> Option<&str> {
    path.trim_start_matches("/openapi/v3").strip_prefix("/apis/")?.split('/').next().filter(|group| !group.is_empty())
}

impl Deriver<'_> {
    fn family(&self, id: &Id) -> Id {
        self.families.get(id).cloned().unwrap_or_else(|| self.naming.family(id))
    }

    fn phase(&self, step: usize) -> usize {
        self.phases.get(step).or(self.phases.last()).copied().unwrap_or(0)
    }

    /// The cluster's own housekeeping, and what the target does as it starts, say little about this workload.
    fn rank_of(&self, id: &Id, phase: usize) -> u32 {
        let start = self.run.calls.first().map(|recorded| self.phase(self.run.step_of_call(recorded)));
        u32::from(id.namespace.starts_with("kube-"))
            + 2 * u32::from(start == Some(phase))
            + if id.resource.is_empty() || id.resource == "events" { 2 * LATE } else { 0 }
    }

    fn changes(&self) -> impl Iterator<Item = (&Change, usize)> {
        let counting = self.run.changes.iter().filter(|change| change.counts(self.masks));
        counting.filter_map(|change| Some((change, self.phase(self.run.step_of_change(change)?))))
    }

    fn series_of(&self, recorded: &RecordedCall) -> Option<Series> {
        let object = &recorded.call.object;
        let verb = recorded.call.verb?;
        let mut family = self.family(&Id::of(object));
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

    /// The last phase in which a family, or any member of a collection, came or went.
    fn last_turnovers(&self) -> HashMap<Id, usize> {
        let turnovers = self.changes().filter(|(change, _)| change.event != EventType::Modified);
        let with_collection = |(change, phase): (&Change, usize)| {
            let family = self.family(&change.id);
            [(Id { name: String::new(), ..family.clone() }, phase), (family, phase)]
        };
        turnovers.flat_map(with_collection).collect()
    }

    /// A later action that creates or deletes what a fault is about would cover up most damage.
    fn rank_by_later_overwrite(&self, family: &Id, phase: usize) -> u32 {
        if self.turnovers.get(family).is_some_and(|last| *last > phase) { LATE } else { 0 }
    }

    fn rank_of_failure(&self, call: &Occurrence) -> u32 {
        call.rank + self.rank_by_later_overwrite(&call.aim.series.family, call.phase)
    }

    fn occurrences(&self) -> Vec<Occurrence<'_>> {
        let mut by_series: HashMap<Series, Vec<usize>> = HashMap::new();
        for (index, series) in
            self.run.calls.iter().enumerate().filter_map(|(index, recorded)| Some((index, self.series_of(recorded)?)))
        {
            if by_series.len() < MAX_SERIES || by_series.contains_key(&series) {
                by_series.entry(series).or_default().push(index);
            }
        }
        let mut all = BTreeMap::new();
        for (series, indexes) in &by_series {
            let matches = series.matcher();
            let matching = |run: &Recording| -> Vec<usize> {
                (0..run.calls.len()).filter(|index| matches(&run.calls[*index].call)).collect()
            };
            let numbered = matching(self.run);
            let reliable = self.others.iter().map(|other| matching(other).len()).min();
            let mut phases = HashSet::new();
            let mut by_phase = BTreeMap::new();
            for (earlier, index) in indexes.iter().enumerate() {
                let recorded = &self.run.calls[*index];
                let nth = numbered.partition_point(|other| other <= index);
                let phase = self.phase(self.run.step_of_call(recorded));
                let rank = self.rank_of(&series.family, phase)
                    + if reliable.is_some_and(|reliable| nth > reliable) { 2 * LATE } else { 0 };
                let is_first_of_phase = phases.insert(if is_heartbeat(&series.family.resource) { 0 } else { phase });
                let aim = CallTarget {
                    series: series.clone(),
                    nth: nth.max(1) as u64,
                    task: phase,
                    earlier: by_phase.clone(),
                };
                *by_phase.entry(phase).or_default() += 1;
                all.insert(
                    index,
                    Occurrence { recorded, aim, phase, is_first_of_phase, earlier, of: indexes.len(), rank },
                );
            }
        }
        all.into_values().collect()
    }

    /// The calls of one series that follow one action are taken to come from the same code.
    fn on_calls(&self, calls: &[Occurrence]) -> Vec<(u32, Trial)> {
        let changing: HashSet<&str> = self.changes().map(|(change, _)| &*change.id.resource).collect();
        let mut trials = Vec::new();
        let used_groups: HashSet<&str> =
            self.run.calls.iter().filter_map(|recorded| recorded.call.object.group.as_deref()).collect();
        let mut phases_with_unused_group = HashSet::new();
        for call in calls.iter().filter(|call| call.is_first_of_phase) {
            // A client walks through all groups, and cannot tell apart those that it has no use for.
            let group = call.aim.series.path.as_deref().and_then(discovered_group);
            if group.is_some_and(|group| !used_groups.contains(group)) && !phases_with_unused_group.insert(call.phase) {
                continue;
            }
            let Series { verb, family, .. } = &call.aim.series;
            let writes = call.recorded.writes();
            let has_landed = call.recorded.writes() && call.recorded.has_succeeded;
            let is_idle = !changing.contains(&*family.resource) && !is_heartbeat(&family.resource);
            let rank = self.rank_of_failure(call)
                + if writes {
                    0
                } else if is_idle {
                    LATE
                } else {
                    1
                };
            let kinds = [
                (Kind::Error, Some(rank)),
                (Kind::Throttle, Some(rank)),
                (Kind::Timeout, (*verb != Verb::Watch).then_some(rank)),
                // A heartbeat has a deadline.
                (
                    Kind::Hang,
                    Some(if is_heartbeat(&family.resource) && writes && call.of > 1 { 0 } else { rank + 1 })
                        .filter(|_| *verb != Verb::Watch),
                ),
                (Kind::LostReply, has_landed.then_some(rank)),
                (
                    Kind::Conflict,
                    match verb {
                        Verb::Update if has_landed => Some(rank),
                        // These seldom carry a precondition, and then the apiserver tries again by itself.
                        Verb::Patch | Verb::Delete if has_landed => Some(rank + LATE),
                        _ => None,
                    },
                ),
            ];
            trials.extend(
                kinds.into_iter().filter_map(|(kind, rank)| Some((rank?, Trial::Call { kind, aim: call.aim.clone() }))),
            );
        }
        trials
    }

    /// After a write that changed nothing, the target is where it was after the one before.
    fn crashes(&self, calls: &[Occurrence]) -> Vec<(u32, Trial)> {
        let mut revisions = HashSet::new();
        let crashes = calls.iter().filter(|call| {
            let is_bookkeeping = self.masks.of(&call.aim.series.family).is_none();
            call.recorded.writes()
                && call.recorded.has_succeeded
                && (call.recorded.revision == 0
                    || call.aim.series.verb == Verb::Delete
                    || revisions.insert(call.recorded.revision))
                && call.earlier < if is_bookkeeping { 1 } else { MAX_CRASHES }
        });
        crashes
            .map(|call| (self.rank_of_failure(call), Trial::Call { kind: Kind::Crash, aim: call.aim.clone() }))
            .collect()
    }

    /// The state that led to a write may lead to it again, which does most harm once that write has been undone.
    fn stale_starts(&self, calls: &[Occurrence]) -> Vec<(u32, Trial)> {
        if self.run.exit.is_some() || !self.run.calls.iter().any(|recorded| recorded.takes_old_data) {
            return Vec::new();
        }
        let counts = |call: &&Occurrence| call.is_first_of_phase && self.masks.of(&call.aim.series.family).is_some();
        let writes: Vec<&Occurrence> =
            calls.iter().filter(counts).filter(|call| call.recorded.writes() && call.recorded.has_succeeded).collect();
        let last_changes: HashMap<(Id, EventType), usize> =
            self.changes().map(|(change, phase)| ((self.family(&change.id), change.event), phase)).collect();
        let trial = |write: &&Occurrence| {
            let Series { verb, family, .. } = &write.aim.series;
            let follows = |event: &EventType| {
                last_changes.get(&(family.clone(), *event)).is_some_and(|phase| *phase > write.phase)
            };
            let rank = match verb {
                Verb::Delete if follows(&EventType::Added) => 0,
                _ if EventType::ALL.iter().any(follows) => 1,
                _ => 2,
            };
            // It has to come before the workload calls for the same write again.
            let again = writes.iter().find(|other| other.aim.series == write.aim.series && other.phase > write.phase);
            let task = again.filter(|_| *verb == Verb::Delete).map_or(self.phases.len(), |again| again.phase);
            (write.rank + rank, Trial::Stale { write: write.aim.clone(), task })
        };
        writes.iter().map(trial).collect()
    }

    fn on_watches(&self) -> Vec<(u32, Trial)> {
        let watches =
            self.run.calls.iter().filter(|recorded| recorded.call.verb == Some(Verb::Watch) && recorded.has_succeeded);
        let watched: HashSet<Id> = watches.map(|recorded| Id::of(&recorded.call.object)).collect();
        let is_watched = |id: &Id| {
            let wider = [("", ""), (&*id.namespace, ""), (&*id.namespace, &*id.name)];
            wider.iter().any(|(namespace, name)| {
                watched.contains(&Id { namespace: (*namespace).into(), name: (*name).into(), ..id.clone() })
            })
        };
        let own: HashSet<i64> =
            self.run.calls.iter().filter(|recorded| recorded.writes()).map(|recorded| recorded.revision).collect();
        let deletions = self.run.calls.iter().filter(|recorded| recorded.call.verb == Some(Verb::Delete));
        let own_deletions: HashSet<i64> = deletions.map(|recorded| recorded.revision).collect();
        let events: Vec<(&Change, usize)> = self.changes().filter(|(change, _)| is_watched(&change.id)).collect();
        let mut trials = Vec::new();
        let mut stalled = HashSet::new();
        let mut hidden = HashSet::new();
        for (index, (change, task)) in events.iter().copied().enumerate() {
            let family = self.family(&change.id);
            let collection = Id { namespace: String::new(), name: String::new(), ..family.clone() };
            if stalled.insert((collection.clone(), task)) {
                trials.push((self.rank_of(&family, task), Trial::Stall { collection, task }));
            }
            if hidden.len() == MAX_TRIALS || !hidden.insert((family.clone(), change.event, task)) {
                continue;
            }
            let undoing = events[index + 1..].iter().find(|(later, _)| later.id == change.id && undoes(later, change));
            let (last, last_task) = undoing.copied().unwrap_or((change, task));
            let is_its_own = |change: &Change| own.contains(&change.revision);
            // One call to delete can mark an object, and then remove it.
            let is_one_call =
                own_deletions.contains(&last.revision) && change.paths.iter().any(|path| path == DELETION_MARK);
            let rank = match undoing {
                Some(_) if is_one_call => 0,
                // What the target would do itself does not come while it sees nothing.
                Some(_) if is_its_own(last) => 2,
                Some(_) => {
                    u32::from(is_its_own(change)) + u32::from(last_task > task + 1 && change.event == EventType::Added)
                }
                None => 1 + u32::from(change.event != EventType::Deleted),
            } + self.rank_by_later_overwrite(&family, last_task);
            let since = self.run.marks.get(task).map_or(0, |mark| mark.revision);
            let between = self.run.changes.iter().filter(|other| (since + 1..=last.revision).contains(&other.revision));
            let events = between.filter(|other| self.families.get(&other.id) == Some(&family)).count().max(1);
            let span =
                self.run.since(self.run.marks.get(task)).saturating_sub(self.run.since(self.run.marks.get(last_task)));
            let span = Duration::from_secs(2 * span.as_secs());
            trials.push((
                rank + self.rank_of(&family, task),
                Trial::Unseen { family, event: change.event, task, events, span },
            ));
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

fn in_turns(mut ranked: Vec<(u32, Trial)>) -> Vec<Trial> {
    // Each trial makes the next of its kind on the same topic less urgent.
    let mut repeats = HashMap::<_, u32>::new();
    ranked.sort_by_key(|(rank, _)| *rank);
    for (rank, trial) in &mut ranked {
        let earlier = repeats.entry((trial.kind(), trial.topic())).or_default();
        *rank += std::mem::replace(earlier, *earlier + 1);
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut queues: BTreeMap<Kind, VecDeque<(u32, Trial)>> = BTreeMap::new();
    ranked.into_iter().for_each(|each| queues.entry(each.1.kind()).or_default().push_back(each));
    // The ways for a call to fail are much alike, so each starts with another call.
    for (turn, kind) in [Kind::Error, Kind::LostReply, Kind::Timeout, Kind::Throttle].iter().enumerate() {
        let queue = queues.entry(*kind).or_default();
        let best = queue.iter().take_while(|(rank, _)| Some(rank) == queue.front().map(|(rank, _)| rank)).count();
        queue.make_contiguous()[..best].rotate_left(turn * best / 4);
    }
    // Crashes get two turns in a round, since no other fault can stand in for one.
    let mut trials = Vec::new();
    while trials.len() < MAX_TRIALS && queues.values().any(|queue| !queue.is_empty()) {
        trials.extend(
            Kind::ALL.iter().chain([&Kind::Crash]).filter_map(|kind| Some(queues.get_mut(kind)?.pop_front()?.1)),
        );
    }
    trials
}
