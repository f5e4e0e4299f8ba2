//! One fault at one place in the workload: what it is, and how it is named.

use std::collections::BTreeMap;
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
    fn action(&self) -> String {
        let slash = if self.subresource.is_empty() { "" } else { "/" };
        format!("{} {}{slash}{}", self.verb, self.path.clone().unwrap_or(self.family.kind()), self.subresource)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallTarget {
    pub series: Series,
    pub nth: u64,
    /// The one that it is put down to.
    pub task: usize,
    /// How many of the calls before it followed each task.
    pub earlier: BTreeMap<usize, u64>,
}

impl CallTarget {
    fn without(&self, tasks: &[usize]) -> Self {
        let gone: u64 = tasks.iter().filter_map(|task| self.earlier.get(task)).sum();
        Self { nth: self.nth.saturating_sub(gone).max(1), ..self.clone() }
    }

    fn in_words(&self) -> String {
        let place = self.series.family.place();
        let words = format!(
            "{} {}",
            self.series.action(),
            place.strip_suffix('/').map_or(place.clone(), |namespace| format!("in {namespace}"))
        );
        if self.nth == 1 { words.trim_end().into() } else { format!("{} #{}", words.trim_end(), self.nth) }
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

impl Trial {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Call { kind, .. } => *kind,
            Self::Stale { .. } => Kind::Stale,
            Self::Stall { .. } => Kind::Stall,
            Self::Unseen { .. } => Kind::Unseen,
        }
    }

    /// For a call such as discovery, its resource is empty.
    pub fn objects(&self) -> &Id {
        match self {
            Self::Call { aim, .. } | Self::Stale { write: aim, .. } => &aim.series.family,
            Self::Stall { collection: id, .. } | Self::Unseen { family: id, .. } => id,
        }
    }

    /// Aimed at the same call in a workload that lacks these tasks.
    pub fn without(&self, tasks: &[usize]) -> Self {
        match self {
            Self::Call { kind, aim } => Self::Call { kind: *kind, aim: aim.without(tasks) },
            Self::Stale { write, task } => Self::Stale { write: write.without(tasks), task: *task },
            Self::Stall { .. } | Self::Unseen { .. } => self.clone(),
        }
    }

    /// A restart must not get in the way of the workload's own `stop` and `start`.
    pub fn fits(&self, workload: &Workload) -> bool {
        match self {
            Self::Call { kind: Kind::Crash, aim } => workload.is_up_after(aim.task + 1),
            Self::Stale { task, .. } => workload.is_up_after(*task),
            _ => true,
        }
    }

    /// Unique within its kind.
    pub fn subject(&self, workload: &Workload) -> String {
        match self {
            Self::Call { aim, .. } | Self::Stale { write: aim, .. } => aim.in_words(),
            Self::Stall { collection, task } => {
                format!("events of {} at {}", collection.kind(), workload.name_of(*task))
            }
            Self::Unseen { family, event, task, .. } => format!("{event} {family} at {}", workload.name_of(*task)),
        }
    }

    /// What trials have in common that are likely to run into the same code.
    pub fn topic(&self) -> String {
        match self {
            Self::Call { aim, .. } | Self::Stale { write: aim, .. } => aim.series.action(),
            Self::Stall { collection: id, .. } | Self::Unseen { family: id, .. } => format!("watch {}", id.kind()),
        }
    }

    pub fn in_words(&self, workload: &Workload) -> String {
        let target = &workload.target.name;
        let subject = self.subject(workload);
        match self {
            Self::Call { kind: Kind::Crash, .. } => {
                format!("{target} is killed right after `{subject}`, and restarted")
            }
            Self::Call { kind: Kind::LostReply, .. } => format!("`{subject}` is applied, and answered with 504"),
            Self::Call { kind: Kind::Hang, .. } => format!("`{subject}` hangs for {}", show_duration(HANG)),
            Self::Call { kind: Kind::Conflict, .. } => format!("`{subject}` loses a race with another write"),
            Self::Call { kind: Kind::Timeout, .. } => format!("`{subject}` fails with 504"),
            Self::Call { kind: Kind::Throttle, .. } => format!("`{subject}` is refused with 429"),
            Self::Call { .. } => format!("`{subject}` fails with 500"),
            Self::Stale { task, .. } => {
                format!("{target} restarts at {}, and reads the state from before `{subject}`", workload.name_of(*task))
            }
            Self::Stall { .. } => format!("the {subject} come {} late", show_duration(STALL)),
            Self::Unseen { .. } => format!("the watch stalls before `{subject}`, and then expires"),
        }
    }

    /// How long the fault can hold the target up.
    pub fn length(&self, timing: Timing) -> Duration {
        match self {
            Self::Call { kind: Kind::Crash, .. } => timing.takeover,
            Self::Call { kind: Kind::Hang, .. } => HANG,
            Self::Call { .. } => Duration::ZERO,
            Self::Stale { .. } => timing.takeover + STALL,
            Self::Stall { .. } => STALL,
            Self::Unseen { span, .. } => span.saturating_add(STALL).min(MAX_WATCH_HOLD),
        }
    }
}
