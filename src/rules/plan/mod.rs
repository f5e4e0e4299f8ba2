//! Plans: validated rules, read from YAML or JSON.

mod applies;
mod cause;
mod coverage;
mod describe;
mod draft;
mod fault;
mod index;
mod limits;
mod matcher;
mod pattern;
mod read;
pub mod schema;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use draft::{Draft, DraftRule, Hit};
pub use fault::*;
pub use index::MatchIndex;
pub use limits::Limits;
pub use matcher::{Match, Objects};
pub use pattern::Pattern;
pub use read::{Deployment, ListenerShape, RULE_KEYS, check_reach, read_limits, read_match, read_name, read_rules};

use crate::rules::document::{Invalid, Source};

/// A longer plan is journaled without its text.
pub const MAX_JOURNALED_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub description: Option<String>,
    pub seed: Option<u64>,
    pub rules: Vec<Rule>,
    /// As it was written, if the journal may have that.
    pub text: Option<Arc<str>>,
}

/// Plans are equal if they mean the same.
impl PartialEq for Plan {
    fn eq(&self, other: &Self) -> bool {
        (&self.description, self.seed, &self.rules) == (&other.description, other.seed, &other.rules)
    }
}

impl Plan {
    /// Reads all documents of a file as one plan. With a deployment, also refuses what cannot act there.
    pub fn from_source(source: &Source, deployment: Option<&Deployment>) -> Result<Self, Invalid> {
        let plan = source.interpret(|problems| read::read_plan(source.documents(), deployment, problems))?;
        Ok(plan.with_text(source.text()))
    }

    pub fn with_text(self, text: &str) -> Self {
        let may_hold_a_secret = |rule: &Rule| {
            rule.matcher.may_name_a_credential()
                || matches!(&rule.when.trigger, Some(Trigger::Call(trigger)) if trigger.may_name_a_credential())
        };
        let is_fit = text.len() <= MAX_JOURNALED_BYTES && !self.rules.iter().any(may_hold_a_secret);
        Self { text: is_fit.then(|| text.into()), ..self }
    }
}

/// A plan as the engine takes it. Its indexes know a rule by its position.
pub struct IndexedPlan {
    pub plan: Plan,
    pub matches: MatchIndex,
    pub triggers: MatchIndex,
}

impl From<Plan> for IndexedPlan {
    fn from(plan: Plan) -> Self {
        let matches = MatchIndex::new(plan.rules.iter().map(|rule| &rule.matcher).enumerate());
        let triggers = plan.rules.iter().enumerate().filter_map(|(position, rule)| match &rule.when.trigger {
            Some(Trigger::Call(matcher)) => Some((position, &**matcher)),
            Some(Trigger::Rule(_)) | None => None,
        });
        let triggers = MatchIndex::new(triggers);
        Self { plan, matches, triggers }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    pub matcher: Match,
    pub when: When,
    pub fault: Fault,
    /// The rule may stay unfired.
    pub optional: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct When {
    pub after: Duration,
    pub lasts: Option<Duration>,
    pub every: Option<Duration>,
    pub manual: bool,
    pub trigger: Option<Trigger>,
    pub skip: u64,
    pub probability: Option<f64>,
    pub count: Option<u64>,
    /// Sorted; empty for every unit.
    pub nth: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trigger {
    Call(Box<Match>),
    Rule(String),
}

/// Whether text may name a plan, rule, case or component. Names end up in URLs and file names.
pub fn is_name(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    text.len() <= 128 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(allowed)
}

/// A file's stem, with `-` for whatever a name cannot hold.
pub fn name_after(path: &std::path::Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let plain: String = stem.chars().take(120).map(|c| if is_name(&format!("a{c}")) { c } else { '-' }).collect();
    if is_name(&plain) { plain } else { format!("file{plain}") }
}

pub const NAME_FORM: &str = "up to 128 letters, digits, `-`, `_` and `.`, starting with a letter or digit";

#[cfg(any(test, fuzzing))]
impl Plan {
    /// A plan of these rules, for tests.
    pub fn of(rules: &str) -> Self {
        let text = format!("apiVersion: kubefault/v1\nkind: Plan\nrules:\n{rules}");
        let plan = Source::from_bytes("test", text.as_bytes()).and_then(|source| Self::from_source(&source, None));
        plan.unwrap_or_else(|invalid| panic!("{invalid}"))
    }
}
