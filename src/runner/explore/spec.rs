//! The rules and steps that explore writes into its scenarios, as typed values.

use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_yaml::Value;

use crate::lab::state::Id;
use crate::rules::model::units::show_duration;
use crate::rules::model::{EventType, Link, Preset, Verb};

/// Whatever is `None` or empty is left out.
pub fn to_yaml(spec: &impl Serialize) -> Value {
    let written = serde_yaml::with::singleton_map_recursive::serialize(spec, serde_yaml::value::Serializer);
    let mut value = written.unwrap_or_default();
    prune(&mut value);
    value
}

fn prune(value: &mut Value) {
    match value {
        Value::Sequence(items) => items.iter_mut().for_each(prune),
        Value::Mapping(map) => {
            map.values_mut().for_each(prune);
            map.retain(|_, value| !value.is_null() && !value.as_sequence().is_some_and(Vec::is_empty));
        }
        _ => {}
    }
}

#[derive(Clone, Copy)]
pub struct Span(pub Duration);

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&show_duration(self.0))
    }
}

/// Matches this text. What a scenario would take for a variable, or could not hold, is matched by `*`.
#[derive(Clone, Serialize)]
pub struct Pattern(String);

impl Pattern {
    pub fn of(text: &str) -> Self {
        let is_unprintable = |c: char| {
            (c.is_control() && !c.is_ascii_whitespace())
                || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
        };
        Self(text.replace("${{", "*").replace(is_unprintable, "*"))
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Selector {
    pub group: Option<Pattern>,
    pub resource: Option<Pattern>,
    pub namespace: Option<Pattern>,
    pub name: Option<Pattern>,
    pub has: Option<Pattern>,
    pub field: Option<Pattern>,
}

impl Selector {
    /// An empty group is the core group. Any other empty part stands for all.
    pub fn of(id: &Id) -> Self {
        let unless_empty = |text: &String| (!text.is_empty()).then(|| Pattern::of(text));
        Self {
            group: Some(Pattern::of(&id.group)),
            resource: unless_empty(&id.resource),
            namespace: unless_empty(&id.namespace),
            name: unless_empty(&id.name),
            ..Self::default()
        }
    }
}

#[derive(Clone, Serialize)]
pub struct Match {
    pub link: Link,
    pub client: Option<Pattern>,
    pub verb: Option<Verbs>,
    #[serde(flatten)]
    pub objects: Selector,
    pub subresource: Option<Pattern>,
    pub path: Option<Pattern>,
    pub query: Option<Query>,
    pub event: Vec<EventType>,
}

impl Match {
    pub fn on(link: Link) -> Self {
        Self {
            link,
            client: None,
            verb: None,
            objects: Selector::default(),
            subresource: None,
            path: None,
            query: None,
            event: Vec::new(),
        }
    }

    pub fn of_client(name: &str) -> Self {
        Self { client: Some(Pattern::of(name)), ..Self::on(Link::Kube) }
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verbs {
    Read,
    Write,
    #[serde(untagged)]
    Only(Verb),
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Query {
    pub resource_version: &'static str,
}

#[derive(Serialize)]
pub struct Rule {
    pub name: String,
    pub optional: Option<bool>,
    #[serde(rename = "match")]
    pub matcher: Match,
    pub when: When,
    pub fault: Fault,
    pub then: Vec<Step>,
}

impl Rule {
    pub fn new(name: &str, matcher: Match, when: When, fault: Fault) -> Self {
        Self { name: name.into(), optional: None, matcher, when, fault, then: Vec::new() }
    }
}

#[derive(Default, Serialize)]
pub struct When {
    pub manual: Option<bool>,
    pub trigger: Option<Trigger>,
    #[serde(rename = "for")]
    pub lasts: Option<Span>,
    pub count: Option<u64>,
    pub nth: Option<u64>,
}

impl When {
    pub fn manual() -> Self {
        Self { manual: Some(true), ..Self::default() }
    }

    pub fn after_rule(rule: &'static str) -> Self {
        Self { trigger: Some(Trigger { rule }), ..Self::default() }
    }
}

#[derive(Serialize)]
pub struct Trigger {
    rule: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    Delay(Span),
    Error(Preset),
    Timeout {
        after: Span,
        commit: Option<bool>,
    },
    Hang,
    #[serde(rename = "hang")]
    HangAfterCommit {
        commit: bool,
    },
    Conflict,
    Stale(Past),
    Watch(WatchFault),
    Partition(PartitionMode),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Past {
    Frozen,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PartitionMode {
    Blackhole,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum WatchFault {
    Hold,
    Expire,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Step {
    Start { start: String },
    Kill { kill: String },
    Pause { pause: String },
    Resume { resume: String },
    Sleep { sleep: Span },
    Enable { enable: String, keep_counts: bool },
    Disable { disable: Vec<String> },
    Settle { settle: Span, timeout: Option<Span> },
    Wait { wait: Check },
    Expect { expect: Check },
}

impl Step {
    pub fn sleep(duration: Duration) -> Self {
        Self::Sleep { sleep: Span(duration) }
    }

    /// The workload's own checks of logs and calls must not notice.
    pub fn enable(rule: &str) -> Self {
        Self::Enable { enable: rule.into(), keep_counts: true }
    }

    pub fn disable(rules: &[&str]) -> Self {
        Self::Disable { disable: rules.iter().map(ToString::to_string).collect() }
    }

    pub fn wait_until_fired(rule: &str, within: Duration) -> Self {
        Self::Wait { wait: Check { fired: Some(rule.into()), ..Check::within(within) } }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    pub running: Option<String>,
    pub exited: Option<String>,
    pub fired: Option<String>,
    pub calls: Option<Match>,
    pub objects: Option<Selector>,
    pub created: Option<Selector>,
    pub same_without_faults: Option<Selector>,
    pub exit: Option<i32>,
    pub over: Option<Span>,
    pub at_least: Option<u64>,
    pub at_most: Option<u64>,
    pub within: Option<Span>,
    pub throughout: Option<Span>,
}

impl Check {
    pub fn within(limit: Duration) -> Self {
        Self { within: Some(Span(limit)), ..Self::default() }
    }
}
