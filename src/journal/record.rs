//! The records of the journal. No type here can hold a stored value, a body or a credential.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::engine::{LoadedRule, PlanState};
use crate::model::{Call, Peer, words};

#[derive(Serialize)]
pub struct Entry<'a> {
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
    pub enum FaultOutcome { Fired = "fired", Skipped = "skipped" }
}

words! {
    pub enum Verdict { Passed = "passed", Failed = "failed", Inconclusive = "inconclusive", CouldNotRun = "could-not-run" }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Record<'a> {
    Plan {
        plan: &'a str,
        state: PlanState,
        seed: u64,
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
    Step {
        step: usize,
        action: &'a str,
        /// For a `symptom`, whether it was seen.
        held: bool,
        #[serde(serialize_with = "millis")]
        duration_ms: Duration,
    },
    Verdict {
        scenario: &'a str,
        case: &'a str,
        verdict: Verdict,
    },
    /// Records that an output was too slow or too full to take.
    Dropped {
        records: u64,
    },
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
