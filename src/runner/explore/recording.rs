//! What one run showed: the target's calls, every write, and the end state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::trial_script::MARKER_RULE;
use super::workload::Workload;
use crate::lab::state::{Change, Id, Masks, Secrets, StoredObject};
use crate::report::JOURNAL;
use crate::report::journal::{self, Line};
use crate::rules::model::{Call, Link, Verb, Word};
use crate::rules::plan::Objects;
use crate::runner::scenario::{Action, Mark, Session, Step, StepFailure};
use crate::runner::suite::CellContext;

/// The span over which a rate of calls is taken.
pub const RATE_SPAN: Duration = Duration::from_secs(2);
pub const MAX_CALLS: usize = 100_000;
pub const LOOK_PAUSE: Duration = Duration::from_secs(1);

/// A call of the target's, or the start of a watch.
#[derive(Clone, Debug, Default)]
pub struct RecordedCall {
    pub call: Call,
    pub began: Timestamp,
    pub ended: Timestamp,
    pub has_succeeded: bool,
    /// Of the answer; 0 if it showed none.
    pub revision: i64,
    /// It asked for `resourceVersion=0`.
    pub takes_old_data: bool,
    /// Its user agent is that of client-go, whose retries are known.
    pub is_from_client_go: bool,
    /// Such as `201`. A watch that was accepted has none.
    pub outcome: String,
    pub is_faulted: bool,
}

impl RecordedCall {
    pub fn writes(&self) -> bool {
        self.call.verb.is_some_and(|verb| Verb::WRITES.contains(&verb))
    }
}

/// An apiserver's call to one of the target's webhooks.
#[derive(Clone, Debug)]
pub struct RecordedReview {
    pub call: Call,
    pub began: Timestamp,
}

/// When each rule first fired.
type Firings = BTreeMap<String, Timestamp>;

fn began(line: &Line) -> Timestamp {
    let ended = line.time.unwrap_or_default();
    ended.checked_sub(Duration::try_from_secs_f64(line.duration_ms / 1e3).unwrap_or_default()).unwrap_or(ended)
}

/// Gives only the parts that the journal has. The calls are in the order in which they began.
fn read_journal(client: &str, context: &CellContext) -> std::io::Result<Recording> {
    let mut calls = Vec::new();
    let mut reviews = Vec::new();
    let mut firings = Firings::new();
    let keep = |line: Line| {
        if line.kind == "fault" {
            if line.outcome == "fired" {
                firings.entry(line.rule).or_insert(line.time.unwrap_or_default());
            }
            return;
        }
        if line.upstream == client && reviews.len() < MAX_CALLS {
            let call = Some(line.call()).filter(|call| call.review.is_some());
            reviews.extend(call.map(|call| RecordedReview { call, began: began(&line) }));
        }
        let is_api_call = Link::parse(&line.link).is_some_and(Link::is_kubernetes_api);
        if !is_api_call || line.client != client || calls.len() == MAX_CALLS {
            return;
        }
        let call = Call { streaming_list: line.streaming_list, ..line.call() };
        let has_succeeded = line.kind == "watch" || line.outcome.starts_with('2');
        // A watch that was accepted has a record at either end.
        let is_refused = line.outcome.starts_with(['4', '5']);
        if call.verb != Some(Verb::Watch) || line.kind == "watch" || is_refused {
            calls.push(RecordedCall {
                began: began(&line),
                ended: line.time.unwrap_or_default(),
                revision: line.revision,
                takes_old_data: line.resource_version == Some(0)
                    && call.verb.is_some_and(|verb| Verb::READS.contains(&verb)),
                is_from_client_go: line.user_agent.contains(") kubernetes/"),
                is_faulted: line.faults.iter().any(|fault| fault.rule != MARKER_RULE),
                outcome: line.outcome,
                has_succeeded,
                call,
            });
        }
    };
    context.journal.flush();
    journal::read(&context.folder.join(JOURNAL), &["call", "watch", "fault"], keep)?;
    calls.sort_by_key(|recorded| recorded.began);
    Ok(Recording { calls, reviews, firings, ..Recording::default() })
}

pub fn has_written(client: &str, context: &CellContext) -> std::io::Result<bool> {
    Ok(read_journal(client, context)?.calls.iter().any(|recorded| recorded.writes() && recorded.has_succeeded))
}

/// Kubernetes makes these from Services and pods, which are compared themselves. How many it makes is chance.
pub fn is_derived(id: &Id, written_by_target: &BTreeSet<Id>) -> bool {
    ["endpoints", "endpointslices", "ipaddresses"].contains(&&*id.resource)
        && !written_by_target.iter().any(|own| own.resource == id.resource)
}

#[derive(Default)]
pub struct Recording {
    pub calls: Vec<RecordedCall>,
    pub reviews: Vec<RecordedReview>,
    pub firings: Firings,
    pub changes: Vec<Change>,
    pub entries: Vec<StoredObject>,
    pub secrets: Secrets,
    /// One for each step.
    pub marks: Vec<Mark>,
    /// The indexes of the steps in which the workload asks for something.
    pub requests: Vec<usize>,
    pub ended: Timestamp,
    /// The code that the target has ended with, unless it still runs.
    pub exit: Option<i32>,
    /// All that it ever ended with.
    pub exits: BTreeSet<i32>,
}

impl Recording {
    pub fn length(&self) -> Duration {
        self.since(self.marks.first())
    }

    pub fn since(&self, mark: Option<&Mark>) -> Duration {
        mark.map_or(Duration::ZERO, |mark| self.ended.duration_since(mark.time).unsigned_abs())
    }

    pub fn written_by_target(&self) -> impl Iterator<Item = Id> {
        self.calls.iter().filter(|recorded| recorded.writes()).map(|recorded| Id::of(&recorded.call.object))
    }

    /// How many objects of each kind it ends with, as far as runs are compared in that.
    pub fn object_counts(&self, masks: &Masks) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        let written = self.written_by_target().map(|id| id.collection()).collect();
        let is_compared = |id: &Id| masks.of(id).is_some() && !is_derived(id, &written);
        for entry in self.entries.iter().filter(|entry| entry.lines.is_some() && is_compared(&entry.id)) {
            *counts.entry(entry.id.kind()).or_default() += 1;
        }
        counts
    }

    /// The calls of the last [`RATE_SPAN`].
    pub fn recent_calls(&self) -> u64 {
        self.calls
            .iter()
            .filter(|recorded| self.ended.duration_since(recorded.began).unsigned_abs() <= RATE_SPAN)
            .count() as u64
    }

    /// Its verb and resource.
    pub fn commonest_call(&self) -> String {
        let mut counts = BTreeMap::<_, u64>::new();
        for RecordedCall { call, .. } in &self.calls {
            let subject = call.object.resource.as_deref().or(call.path.as_deref()).unwrap_or_default();
            *counts.entry((call.verb.map_or("", Word::as_str), subject)).or_default() += 1;
        }
        counts
            .into_iter()
            .max_by_key(|(_, count)| *count)
            .map(|((verb, subject), _)| format!("{verb} {subject}"))
            .unwrap_or_default()
    }

    /// Those that began after the rule had first fired.
    pub fn calls_after(&self, rule: &str) -> &[RecordedCall] {
        let Some(fired) = self.firings.get(rule) else { return &[] };
        &self.calls[self.calls.partition_point(|recorded| recorded.began <= *fired)..]
    }

    pub fn step_at_time(&self, time: Timestamp) -> usize {
        self.marks.partition_point(|mark| mark.time <= time).saturating_sub(1)
    }

    /// How many times the workload had asked for something by then.
    pub fn requests_before(&self, revision: i64) -> usize {
        self.requests.partition_point(|step| Some(*step) <= self.step_at(revision))
    }

    /// `None` for what the lab wrote before the first.
    pub fn step_of_change(&self, change: &Change) -> Option<usize> {
        self.step_at(change.revision)
    }

    fn step_at(&self, revision: i64) -> Option<usize> {
        self.marks.partition_point(|mark| mark.revision < revision).checked_sub(1)
    }
}

fn is_request(step: &Step) -> bool {
    matches!(step.action, Action::Run(_) | Action::Pod { .. })
}

pub async fn record(
    session: &Session<'_>,
    workload: &Workload<'_>,
    context: &CellContext<'_>,
) -> Result<Recording, StepFailure> {
    let mirror = session.mirror().await?;
    let ended = Timestamp::now();
    let Recording { calls, reviews, firings, .. } = read_journal(&workload.target.client_name(), context)?;
    Ok(Recording {
        ended,
        calls,
        reviews,
        firings,
        changes: mirror.changes.clone(),
        entries: mirror.entries(&Objects::default()),
        secrets: mirror.secrets.clone(),
        marks: session.marks.borrow().clone(),
        requests: (0..).zip(&session.case.steps).filter(|(_, step)| is_request(step)).map(|(index, _)| index).collect(),
        exit: session.own_exit_code(&workload.target.name),
        exits: BTreeSet::new(),
    })
}

/// The first recording that `is_final` accepts, or the last once `patience` has run out.
pub async fn record_until(
    session: &Session<'_>,
    workload: &Workload<'_>,
    context: &CellContext<'_>,
    patience: Duration,
    mut is_final: impl FnMut(&Recording) -> bool,
) -> Result<Recording, StepFailure> {
    let deadline = Instant::now() + patience;
    loop {
        let run = record(session, workload, context).await?;
        if is_final(&run) || Instant::now() >= deadline {
            return Ok(run);
        }
        tokio::time::sleep(LOOK_PAUSE).await;
    }
}
