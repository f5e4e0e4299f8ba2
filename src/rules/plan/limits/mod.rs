//! What a proxy's owner lets plans do.

mod protected;

use std::time::Duration;

pub(super) use protected::Protected;

use super::{Rule, Unit};
use crate::rules::document::{Fields, Parsed};
use crate::rules::model::units::show_duration;
use crate::rules::model::{Link, Stage, Subject};

/// The default limits nothing.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub max_ttl: Option<Duration>,
    /// The keys of those that are allowed.
    pub(super) faults: Option<Vec<&'static str>>,
    pub(super) protected: Vec<Protected>,
    /// Below 1.
    pub max_share: Option<f64>,
}

impl Limits {
    /// A line for each limit.
    pub fn in_words(&self) -> Vec<String> {
        let ttl = self.max_ttl.map(|ttl| format!("a ttl of at most {}", show_duration(ttl)));
        let faults = self.faults.as_ref().map(|faults| format!("only the faults {}", faults.join(", ")));
        let share = self.max_share.map(|share| format!("a share of at most {share} of any calls"));
        let protected = self.protected.iter().map(|entry| format!("no fault on {entry}"));
        [ttl, faults, share].into_iter().flatten().chain(protected).collect()
    }

    /// `None` asks for no end.
    pub fn check_ttl(&self, ttl: Option<Duration>) -> Result<(), String> {
        match self.max_ttl {
            Some(longest) if ttl.is_none_or(|ttl| ttl > longest) => {
                Err(format!("the proxy's `limits.maxTTL` allows at most {}", show_duration(longest)))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a rule that asks for more than the limits allow.
    pub(super) fn check_rule(&self, rule: &Rule, fields: &Fields) -> Parsed<()> {
        let fault = fields.required("fault")?;
        let key = rule.fault.key();
        if let Some(allowed) = &self.faults {
            let reason = format!("the proxy's `limits.faults` does not allow `{key}`, only {}", allowed.join(", "));
            fault.require(allowed.contains(&key), reason)?;
        }
        if let Some(share) = self.max_share {
            let limit = format!("the proxy's `limits.maxShare` is {share}");
            let hits_connections = matches!(rule.unit(), Unit::Connection | Unit::Listener);
            fault.require(!hits_connections, format!("{limit}, and `{key}` hits every call of a connection"))?;
            let is_within = rule.when.probability.is_some_and(|probability| probability <= share);
            let place = fields.get("when").unwrap_or(&fields.whole);
            place.require(is_within, format!("{limit}, so the rule needs a `when.probability` of at most that"))?;
        }
        match self.protected.iter().find(|entry| entry.is_target_of(rule)) {
            Some(entry) => Err(fields.required("match")?.problem(entry.refusal_of(rule))),
            None => Ok(()),
        }
    }

    /// Whether a call, a watch or an event is, or a connection can carry, something that no fault may touch.
    pub fn protects(&self, subject: &Subject) -> bool {
        self.protected.iter().any(|entry| entry.covers(subject))
    }

    /// Before it, nobody knows whether a connection on this link is protected.
    pub fn stage_on(&self, link: Link) -> Stage {
        self.protected.iter().map(|entry| entry.stage_on(link)).fold(Stage::Accepted, Stage::max)
    }
}
