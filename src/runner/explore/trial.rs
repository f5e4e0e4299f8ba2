//! One fault at one place in the workload: what it is, and how it is named.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::workload::Workload;
use crate::lab::state::Id;
use crate::rules::model::units::show_duration;
use crate::rules::model::{Call, EventType, Verb, words};
use crate::rules::plan::Objects;

/// Longer than the 10 s that Kubernetes' leader election allows for a renewal.
const HANG: Duration = Duration::from_secs(12);
pub const STALL: Duration = Duration::from_secs(3);
/// For a step that has to come before a held watch is expired. It may be waiting for the target itself.
const MAX_WATCH_HOLD: Duration = Duration::from_secs(15);

words! {
    #[derive(Default, PartialOrd, Ord)]
    pub enum Kind {
        #[default]
        Crash = "crash",
        Error = "error",
        Stale = "stale",
        Unseen = "unseen",
        LostReply = "lost-reply",
        Hang = "hang",
        Conflict = "conflict",
        Stall = "stall",
        Timeout = "timeout",
        Throttle = "throttle",
        Pause = "pause",
        Partition = "partition",
        Webhook = "webhook",
        SecondFault = "second-fault",
    }
}

/// Calls of the target's that are alike, from one run to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Series {
    pub verb: Verb,
    /// An empty namespace or name stands for any.
    pub family: Id,
    pub subresource: String,
    /// For a call without a resource, such as discovery.
    pub path: Option<String>,
}

impl Series {
    /// Just as its rule matches.
    pub fn matcher(&self) -> impl Fn(&Call) -> bool {
        let Id { group, resource, namespace, name } = &self.family;
        let objects = Objects::like(group, resource, namespace, name);
        move |call| {
            let is_about_it = || {
                objects.include(&call.object)
                    && call.object.subresource.as_deref().unwrap_or_default() == self.subresource
            };
            (call.verb == Some(self.verb) || (call.streaming_list && self.verb == Verb::List))
                && if self.path.is_some() { call.path == self.path } else { is_about_it() }
        }
    }

    /// Such as "update pods/status".
    pub fn action(&self) -> String {
        let slash = if self.subresource.is_empty() { "" } else { "/" };
        format!("{} {}{slash}{}", self.verb, self.path.clone().unwrap_or(self.family.kind()), self.subresource)
    }

    pub fn in_words(&self) -> String {
        let place = self.family.place();
        let place = place.strip_suffix('/').map_or(place.clone(), |namespace| format!("in {namespace}"));
        format!("{} {place}", self.action()).trim_end().into()
    }
}

/// Calls to a webhook that are alike. A conversion has no verb, and only a group.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReviewSeries {
    pub path: String,
    pub verb: Option<Verb>,
    pub collection: Id,
}

impl ReviewSeries {
    fn in_words(&self) -> String {
        match self.verb {
            Some(verb) => format!("{} for {verb} {}", self.path, self.collection.kind()),
            None => format!("{} for {}", self.path, self.collection.group),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallTarget {
    pub series: Series,
    pub nth: u64,
    /// The one that it is put down to.
    pub task: usize,
    /// `nth` counts from that task on, since a target's timers make the number of earlier calls vary.
    #[serde(default)]
    pub counts_from_task: bool,
}

impl CallTarget {
    fn in_words(&self, workload: &Workload) -> String {
        let number = if self.nth > 1 { format!(" #{}", self.nth) } else { String::new() };
        let task = if self.counts_from_task { format!(" at {}", workload.name_of(self.task)) } else { String::new() };
        format!("{}{number}{task}", self.series.in_words())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Trial {
    Call {
        kind: Kind,
        aim: CallTarget,
    },
    /// Before this task, the target starts over with the state from before the write.
    Stale {
        write: CallTarget,
        task: usize,
        /// The collection whose cache alone is old. With none, all are.
        #[serde(default)]
        only: Option<Id>,
    },
    /// From this task on.
    Stall {
        collection: Id,
        task: usize,
    },
    /// From the first such event after the task has begun, until the family has had so many of any type.
    Unseen {
        family: Id,
        event: EventType,
        task: usize,
        events: usize,
        span: Duration,
    },
    /// From this write on.
    StallAfter {
        collection: Id,
        write: CallTarget,
    },
    /// The leader freezes as it sends the write. A successor takes over, and before this task the old leader goes on.
    Pause {
        write: CallTarget,
        task: usize,
    },
    /// The leader is cut off at this write, until a successor has taken over.
    Partition {
        write: CallTarget,
    },
    /// The first such call after the task has begun fails, and the webhook's failure policy applies.
    Webhook {
        series: ReviewSeries,
        task: usize,
    },
    /// After the first fault, the next call of the series meets one too.
    SecondFault {
        first: (Kind, CallTarget),
        kind: Kind,
        series: Series,
    },
}

/// How long things take with this target.
#[derive(Clone, Copy)]
pub struct Timing {
    /// For the target to catch up, after a fault.
    pub patience: Duration,
    /// A cluster that has not changed for this long is idle.
    pub quiet: Duration,
    /// After a crash, until its lease has run out.
    pub takeover: Duration,
}

fn fault_in_words(kind: Kind, call: &str, target: &str) -> String {
    match kind {
        Kind::Crash => format!("{target} is killed right after `{call}`, and restarted"),
        Kind::LostReply => format!("`{call}` is applied, and answered with 504"),
        Kind::Hang => format!("`{call}` hangs for {}", show_duration(HANG)),
        Kind::Conflict => format!("`{call}` loses a race with another write"),
        Kind::Timeout => format!("`{call}` fails with 504"),
        Kind::Throttle => format!("`{call}` is refused with 429"),
        _ => format!("`{call}` fails with 500"),
    }
}

/// How long a fault on a call can hold the target up.
pub fn length_of(kind: Kind, timing: Timing) -> Duration {
    match kind {
        Kind::Crash => timing.takeover,
        Kind::Hang => HANG,
        _ => Duration::ZERO,
    }
}

impl Trial {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Call { kind, .. } => *kind,
            Self::Stale { .. } => Kind::Stale,
            Self::Stall { .. } | Self::StallAfter { .. } => Kind::Stall,
            Self::Unseen { .. } => Kind::Unseen,
            Self::Pause { .. } => Kind::Pause,
            Self::Partition { .. } => Kind::Partition,
            Self::Webhook { .. } => Kind::Webhook,
            Self::SecondFault { .. } => Kind::SecondFault,
        }
    }

    /// The calls that its last fault is on, unless that is on a watch's events or a webhook.
    pub fn series(&self) -> Option<&Series> {
        match self {
            Self::Call { aim, .. }
            | Self::Stale { write: aim, .. }
            | Self::Pause { write: aim, .. }
            | Self::Partition { write: aim } => Some(&aim.series),
            Self::SecondFault { series, .. } => Some(series),
            Self::Stall { .. } | Self::StallAfter { .. } | Self::Unseen { .. } | Self::Webhook { .. } => None,
        }
    }

    /// For a call such as discovery, its resource is empty.
    pub fn objects(&self) -> &Id {
        match self {
            Self::Call { aim, .. }
            | Self::Stale { write: aim, .. }
            | Self::Pause { write: aim, .. }
            | Self::Partition { write: aim } => &aim.series.family,
            Self::SecondFault { series, .. } => &series.family,
            Self::Stall { collection: id, .. }
            | Self::StallAfter { collection: id, .. }
            | Self::Webhook { series: ReviewSeries { collection: id, .. }, .. }
            | Self::Unseen { family: id, .. } => id,
        }
    }

    /// The one that its first fault follows.
    pub fn task(&self) -> usize {
        match self {
            Self::Call { aim, .. }
            | Self::Stale { write: aim, .. }
            | Self::StallAfter { write: aim, .. }
            | Self::Pause { write: aim, .. }
            | Self::Partition { write: aim }
            | Self::SecondFault { first: (_, aim), .. } => aim.task,
            Self::Stall { task, .. } | Self::Unseen { task, .. } | Self::Webhook { task, .. } => *task,
        }
    }

    /// The target then loses its lease, and may exit over that.
    pub fn has_successor(&self) -> bool {
        matches!(self, Self::Pause { .. } | Self::Partition { .. })
    }

    /// A restart must not get in the way of the workload's own `stop` and `start`.
    pub fn fits(&self, workload: &Workload) -> bool {
        match self {
            Self::Call { kind: Kind::Crash, .. }
            | Self::SecondFault { .. }
            | Self::Stall { .. }
            | Self::Unseen { .. } => workload.is_up_after(self.task() + 1),
            Self::Stale { task, .. } => workload.is_up_after(*task),
            Self::Pause { .. } | Self::Partition { .. } => workload.allows_successor_from(self.task() + 1),
            Self::Call { .. } | Self::StallAfter { .. } | Self::Webhook { .. } => true,
        }
    }

    /// Unique within its kind.
    pub fn subject(&self, workload: &Workload) -> String {
        match self {
            Self::Stale { write, only: Some(collection), .. } => {
                format!("{} before {}", collection.kind(), write.in_words(workload))
            }
            Self::Call { aim, .. }
            | Self::Stale { write: aim, .. }
            | Self::Pause { write: aim, .. }
            | Self::Partition { write: aim } => aim.in_words(workload),
            Self::Stall { collection, task } => {
                format!("events of {} at {}", collection.kind(), workload.name_of(*task))
            }
            Self::StallAfter { collection, write } => {
                format!("events of {} after {}", collection.kind(), write.in_words(workload))
            }
            Self::Unseen { family, event, task, .. } => format!("{event} {family} at {}", workload.name_of(*task)),
            Self::Webhook { series, task } => format!("{} at {}", series.in_words(), workload.name_of(*task)),
            Self::SecondFault { first: (first_kind, aim), kind, series } => {
                format!("{kind} {} after {first_kind} {}", series.in_words(), aim.in_words(workload))
            }
        }
    }

    /// What trials have in common that are likely to run into the same code.
    pub fn topic(&self) -> String {
        if let Self::Webhook { series, .. } = self {
            return series.in_words();
        }
        self.series().map_or_else(|| format!("watch {}", self.objects().kind()), Series::action)
    }

    pub fn in_words(&self, workload: &Workload) -> String {
        let target = &workload.target.name;
        let subject = self.subject(workload);
        match self {
            Self::Call { kind, .. } => fault_in_words(*kind, &subject, target),
            Self::Stale { write, task, only: Some(collection) } => format!(
                "{target} restarts at {}, and its cache of {} has the state from before `{}`",
                workload.name_of(*task),
                collection.kind(),
                write.in_words(workload)
            ),
            Self::Stale { task, .. } => {
                let when = workload.name_of(*task);
                format!(
                    "{target} restarts at {when}, and each cache that it starts after `{subject}` has the state from before that"
                )
            }
            Self::Stall { .. } => format!("the {subject} come {} late", show_duration(STALL)),
            Self::StallAfter { collection, write } => format!(
                "from `{}` on, the events of {} come {} late",
                write.in_words(workload),
                collection.kind(),
                show_duration(STALL)
            ),
            Self::Webhook { .. } => format!("the call to its webhook `{subject}` fails with 500"),
            Self::Unseen { .. } => format!("the watch stalls before `{subject}`, and then expires"),
            Self::Pause { task, .. } => format!(
                "{target} freezes as it sends `{subject}`, another replica takes over, and at {} it goes on",
                workload.name_of(*task)
            ),
            Self::Partition { .. } => {
                format!("{target} is cut off at `{subject}`, until another replica has taken over")
            }
            Self::SecondFault { first: (first_kind, aim), kind, series } => format!(
                "{}; then {}",
                fault_in_words(*first_kind, &aim.in_words(workload), target),
                fault_in_words(*kind, &series.in_words(), target)
            ),
        }
    }

    /// How long the fault can hold the target up.
    pub fn length(&self, timing: Timing) -> Duration {
        match self {
            Self::Call { kind, .. } => length_of(*kind, timing),
            Self::Stale { .. } | Self::Pause { .. } | Self::Partition { .. } => timing.takeover + STALL,
            Self::Stall { .. } | Self::StallAfter { .. } => STALL,
            Self::Webhook { .. } => Duration::ZERO,
            Self::Unseen { span, .. } => span.saturating_add(STALL).min(MAX_WATCH_HOLD),
            Self::SecondFault { first: (first_kind, _), kind, .. } => {
                length_of(*first_kind, timing) + length_of(*kind, timing)
            }
        }
    }
}
