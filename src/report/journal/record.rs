//! The records of the journal. No type here can hold a stored value, a body or a credential.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use crate::rules::engine::{LoadedRule, Origin, PlanState, PlanStatus, RuleStatus};
use crate::rules::model::{Call, Peer, words};
use crate::rules::plan::{Plan, Rule};

/// The name of a proxy that has been given none.
pub const UNNAMED_PROXY: &str = "kubefault";
/// A proxy's first notice. Readers know a restart by it, so its words are part of the format.
pub const START_NOTICE: &str = "the proxy has started";

#[derive(Serialize)]
pub struct Envelope<'a> {
    pub v: u32,
    #[serde(flatten)]
    pub record: Record<'a>,
    pub time: Timestamp,
    pub proxy: &'a str,
}

#[derive(Clone, Copy, Serialize)]
pub struct RuleRef<'a> {
    pub plan: &'a str,
    pub rule: &'a str,
    pub fault: &'static str,
}

impl<'a> From<&'a LoadedRule> for RuleRef<'a> {
    fn from(loaded: &'a LoadedRule) -> Self {
        Self { plan: &loaded.plan, rule: &loaded.rule.name, fault: loaded.rule.fault.key() }
    }
}

words! {
    pub enum FaultOutcome { Fired = "fired", Skipped = "skipped", WouldFire = "would-fire" }
}

words! {
    /// From best to worst.
    #[derive(PartialOrd, Ord)]
    pub enum Verdict {
        /// Of a journal that was no test.
        Recorded = "recorded",
        /// No rule had to fire, and none did.
        NotApplicable = "not-applicable",
        Passed = "passed",
        Inconclusive = "inconclusive",
        Failed = "failed",
        CouldNotRun = "could-not-run",
    }
}

/// What became of a rule in one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RuleResult {
    pub name: String,
    pub matched: u64,
    pub fired: u64,
    pub skipped: u64,
    /// It was switched on, is not optional, and did not fire.
    pub never_fired: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub does: Option<String>,
    /// The guarantee that it breaks, if only a buggy server could cause it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub breaks: Option<String>,
}

impl RuleResult {
    pub fn of_rule(self, rule: &Rule) -> Self {
        Self { does: Some(rule.effect_in_words()), breaks: rule.broken_guarantee().map(String::from), ..self }
    }

    fn new(status: &RuleStatus, rule: Option<&Rule>) -> Self {
        let counted = Self {
            name: status.name.clone(),
            matched: status.matched,
            fired: status.fired,
            skipped: status.skipped,
            never_fired: status.never_fired(),
            ..Self::default()
        };
        rule.into_iter().fold(counted, Self::of_rule)
    }

    /// Each is named `PLAN/RULE`.
    pub fn of_status(plan: &PlanStatus) -> Vec<Self> {
        plan.rules
            .iter()
            .map(|rule| Self { name: format!("{}/{}", plan.name, rule.name), ..Self::new(rule, None) })
            .collect()
    }

    pub fn of_plan(plan: &Plan, statuses: &[RuleStatus]) -> Vec<Self> {
        statuses
            .iter()
            .map(|status| Self::new(status, plan.rules.iter().find(|rule| rule.name == status.name)))
            .collect()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedCheck {
    pub name: String,
    /// What it looks at. Never a command.
    pub about: String,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Record<'a> {
    Plan {
        plan: &'a str,
        state: PlanState,
        seed: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<&'a str>,
        #[serde(flatten)]
        origin: &'a Origin,
    },
    Window {
        #[serde(flatten)]
        rule: RuleRef<'a>,
        open: bool,
    },
    Connection {
        #[serde(flatten)]
        peer: &'a Peer,
        open: bool,
    },
    /// Written when the call ends.
    Call {
        #[serde(flatten)]
        peer: &'a Peer,
        #[serde(flatten)]
        call: &'a Call,
        #[serde(serialize_with = "millis")]
        duration_ms: Duration,
        /// The part of it for which faults kept the call waiting.
        #[serde(serialize_with = "millis", skip_serializing_if = "Duration::is_zero")]
        injected_ms: Duration,
        outcome: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        revision: Option<i64>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        faults: Vec<RuleRef<'a>>,
    },
    /// Written when the watch starts.
    Watch {
        #[serde(flatten)]
        peer: &'a Peer,
        #[serde(flatten)]
        call: &'a Call,
        #[serde(skip_serializing_if = "Option::is_none")]
        from_revision: Option<i64>,
    },
    Fault {
        #[serde(flatten)]
        rule: RuleRef<'a>,
        /// The unit's number, as `nth` counts it.
        nth: u64,
        /// The same, had the rule also asked for this call's verb and resource.
        #[serde(skip_serializing_if = "Option::is_none")]
        nth_of_kind: Option<u64>,
        outcome: FaultOutcome,
        /// What was done, or why it could not be.
        detail: &'a str,
        #[serde(flatten)]
        peer: &'a Peer,
        #[serde(flatten)]
        call: Option<&'a Call>,
    },
    /// Something that the proxy met or did, other than carrying out a rule.
    Note {
        message: &'a str,
        #[serde(flatten)]
        peer: &'a Peer,
        #[serde(flatten)]
        call: Option<&'a Call>,
    },
    /// Something about the proxy as a whole: a reload, a guard, interception, or its end.
    Notice {
        message: &'a str,
        /// Somebody should look into it.
        warning: bool,
    },
    /// Tells a live reader that the proxy is still there.
    Heartbeat,
    Step {
        step: usize,
        action: &'a str,
        /// The rules or components that it names. Never a command, which can hold anything.
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        names: &'a [String],
        /// For a `symptom`, whether it was seen.
        held: bool,
        #[serde(serialize_with = "millis")]
        duration_ms: Duration,
    },
    /// The first record of a case or cell, so that a journal that was cut off is known for one.
    Start { scenario: &'a str, case: &'a str },
    /// Who runs a case that has a steady state or a cluster, and where.
    Experiment {
        by: &'a str,
        /// Such as "context staging at https://example.com".
        place: &'a str,
        checks: &'a [NamedCheck],
    },
    /// One look at a check of the steady state. It is written as that ends.
    Check {
        check: &'a str,
        held: bool,
        /// It has failed as often in a row as it may.
        broken: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        value: Option<f64>,
        #[serde(serialize_with = "millis")]
        duration_ms: Duration,
    },
    Verdict {
        scenario: &'a str,
        case: &'a str,
        verdict: Verdict,
        /// One line, in kubefault's own words.
        reason: &'a str,
        #[serde(serialize_with = "millis")]
        duration_ms: Duration,
        rules: &'a [RuleResult],
        /// The arguments that run the reproducer. A last `--` stands for the user's command.
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        rerun: &'a [String],
    },
    /// Records that an output was too slow or too full to take.
    Dropped { records: u64 },
}

impl Record<'_> {
    pub(super) fn is_plain_traffic(&self) -> bool {
        match self {
            Self::Call { faults, .. } => faults.is_empty(),
            Self::Connection { .. } | Self::Watch { .. } => true,
            _ => false,
        }
    }
}

fn millis<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_micros() as f64 / 1000.0)
}
