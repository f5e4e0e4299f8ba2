//! One fault at one place in the workload: in words, and as rules and steps.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::workload::{Script, Workload, quoted, selector, yaml};
use crate::lab::state::Id;
use crate::rules::model::units::show_duration;
use crate::rules::model::{Call, EventType, Verb, words};
use crate::rules::plan::Objects;

/// Longer than the 10 s that Kubernetes' leader election allows for a renewal.
const HANG: Duration = Duration::from_secs(12);
const STALL: Duration = Duration::from_secs(3);
/// For a step that has to come before a held watch is expired. It may be waiting for the target itself.
const LONGEST_BLINDNESS: Duration = Duration::from_secs(15);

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
pub struct Aim {
    pub series: Series,
    pub nth: u64,
    /// The one that it is put down to.
    pub task: usize,
    /// How many of the calls before it followed each task.
    pub earlier: BTreeMap<usize, u64>,
}

impl Aim {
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

    fn rule(&self, name: &str, client: &str, rest: &str) -> String {
        let Series { verb, family, subresource, path } = &self.series;
        let subject = match path {
            Some(path) => format!("path: {}", quoted(path)),
            None => format!("{}, subresource: {}", selector(family), quoted(subresource)),
        };
        format!("{{name: {name}, match: {{{client}, verb: {verb}, {subject}}}, when: {{nth: {}}}, {rest}}}", self.nth)
    }

    /// A rule that changes nothing, for another to wait for.
    fn marker(&self, client: &str) -> String {
        self.rule("moment", client, "fault: {delay: 1ms}")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Trial {
    Call {
        kind: Kind,
        aim: Aim,
    },
    /// Before this task, the target starts over with the state from before the write.
    Stale {
        write: Aim,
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
pub struct Pace {
    /// For the target to catch up, after a fault.
    pub patience: Duration,
    /// A cluster that has not changed for this long is at rest.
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
    pub fn length(&self, pace: Pace) -> Duration {
        match self {
            Self::Call { kind: Kind::Crash, .. } => pace.takeover,
            Self::Call { kind: Kind::Hang, .. } => HANG,
            Self::Call { .. } => Duration::ZERO,
            Self::Stale { .. } => pace.takeover + STALL,
            Self::Stall { .. } => STALL,
            Self::Unseen { span, .. } => span.saturating_add(STALL).min(LONGEST_BLINDNESS),
        }
    }

    pub fn script(&self, workload: &Workload, pace: Pace) -> Script {
        let mut script = workload.script(self.length(pace) + pace.patience, pace.quiet, 3 * pace.patience);
        let target = quoted(&workload.target.name);
        let client = format!("link: kube, client: {}", quoted(&workload.target.client_name()));
        let [length, patience, takeover] = [self.length(pace), pace.patience, pace.takeover].map(show_duration);
        let name = self.kind().to_string();
        let end = workload.tasks.len();
        // A call that comes on a timer may be due only after the last step.
        let until_fired = [format!("{{wait: {{fired: {name}, within: {}}}}}", show_duration(pace.quiet))];
        let rules = match self {
            Self::Call { kind: Kind::Conflict, aim } => {
                script.insert(end, &until_fired);
                // On etcd the race is real, so the target also gets the event of the write that won.
                let verb = if aim.series.verb == Verb::Delete { Verb::Delete } else { Verb::Update };
                let matcher = format!("link: etcd, verb: {verb}, {}", selector(&aim.series.family));
                let when = "trigger: {rule: moment}, for: 1s, count: 1";
                vec![
                    aim.marker(&client),
                    format!("{{name: {name}, match: {{{matcher}}}, when: {{{when}}}, fault: conflict}}"),
                ]
            }
            Self::Call { kind, aim } => {
                script.insert(end, &until_fired);
                let rest = match kind {
                    Kind::Crash => {
                        let is_back = format!("{{wait: {{calls: {{{client}}}, over: 500ms, within: {patience}}}}}");
                        let is_leader =
                            if pace.takeover.is_zero() { String::new() } else { format!("{{sleep: {takeover}}}") };
                        format!(
                            "fault: {{hang: {{commit: true}}}}, then: [{{kill: {target}}}, {{start: {target}}}, {is_back}, {is_leader}]"
                        )
                    }
                    Kind::Hang => format!("fault: hang, then: [{{sleep: {length}}}, {{disable: {name}}}]"),
                    Kind::LostReply => "fault: {timeout: {after: 100ms, commit: true}}".into(),
                    Kind::Timeout => "fault: {timeout: {after: 100ms}}".into(),
                    Kind::Throttle => "fault: {error: too-many-requests}".into(),
                    _ => "fault: {error: internal}".into(),
                };
                vec![aim.rule(&name, &client, &rest)]
            }
            Self::Stale { write, task } => {
                let restart = [
                    format!("{{settle: {}}}", show_duration(pace.quiet.min(STALL))),
                    format!("{{kill: {target}}}"),
                    enable("behind"),
                    format!("{{start: {target}}}"),
                    format!("{{wait: {{fired: {name}, within: {}}}}}", show_duration(pace.takeover + pace.patience)),
                    format!("{{sleep: {}}}", show_duration(STALL)),
                    format!("{{disable: [{name}, behind]}}"),
                ];
                script.insert(*task, &restart);
                let reads = format!(r#"{client}, verb: read, query: {{resourceVersion: "0"}}"#);
                vec![
                    write.marker(&client),
                    format!(
                        "{{name: {name}, match: {{{reads}}}, when: {{trigger: {{rule: moment}}}}, fault: {{stale: frozen}}}}"
                    ),
                    format!(
                        "{{name: behind, optional: true, match: {{{client}}}, when: {{manual: true}}, fault: {{watch: hold}}}}"
                    ),
                ]
            }
            Self::Stall { collection, task } => {
                script.insert(*task, &[enable(&name)]);
                let then = format!("then: [{{sleep: {length}}}, {{disable: {name}}}]");
                vec![format!("{{name: {name}, match: {{{client}, {}}}, {MANUAL_HOLD}, {then}}}", selector(collection))]
            }
            Self::Unseen { family, event, task, events, .. } => {
                script.insert(*task, &[enable(&name)]);
                let collection = selector(&Id { namespace: String::new(), name: String::new(), ..family.clone() });
                let of_family = format!("{client}, {}", selector(family));
                let has_gone = format!(
                    "calls: {{{of_family}, event: [ADDED, MODIFIED, DELETED]}}, atLeast: {events}, within: {length}"
                );
                // The expiry stays on, since what is compacted does not come back.
                let then = format!("then: [{{wait: {{{has_gone}}}}}, {}, {{disable: {name}}}]", enable("expiry"));
                vec![
                    format!("{{name: {name}, match: {{{of_family}, event: {event}}}, {MANUAL_HOLD}, {then}}}"),
                    format!(
                        "{{name: expiry, match: {{{client}, {collection}}}, when: {{manual: true}}, fault: {{watch: expire}}}}"
                    ),
                ]
            }
        };
        Script { rules: rules.iter().map(|rule| yaml(rule)).collect(), ..script }
    }
}

const MANUAL_HOLD: &str = "when: {manual: true}, fault: {watch: hold}";

/// The workload's own checks of logs and calls must not notice.
fn enable(rule: &str) -> String {
    format!("{{enable: {rule}, keepCounts: true}}")
}
