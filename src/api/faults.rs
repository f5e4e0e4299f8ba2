//! A plan that is in force.

use std::sync::atomic::{AtomicU64, Ordering};

use super::host::Host;
use crate::Error;
use crate::rules::document::Source;
use crate::rules::engine::EngineError;
use crate::rules::plan::{Deployment, Plan};

/// A plan that is in force. Dropping it lifts its faults.
#[must_use = "the faults are lifted when this is dropped"]
pub struct Faults<'a> {
    host: &'a Host,
    name: String,
    seed: u64,
}

/// What a rule has done so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The units that fitted while its window was open.
    pub matched: u64,
    /// Those that it really altered.
    pub fired: u64,
    /// Those that it chose, and had to pass on untouched.
    pub skipped: u64,
}

impl<'a> Faults<'a> {
    pub(super) fn apply(host: &'a Host, text: &str) -> Result<Self, Error> {
        Self::apply_to(host, text, &host.control.deployment)
    }

    pub(super) fn apply_destructive(host: &'a Host, text: &str) -> Result<Self, Error> {
        Self::apply_to(
            host,
            text,
            &Deployment { allow_destructive: true, ..Deployment::clone(&host.control.deployment) },
        )
    }

    fn apply_to(host: &'a Host, text: &str, deployment: &Deployment) -> Result<Self, Error> {
        static APPLIED: AtomicU64 = AtomicU64::new(1);
        let source = Source::from_bytes("plan", text.as_bytes());
        let plan = source.and_then(|source| Plan::from_source(&source, Some(deployment))).map_err(Error::bad_input)?;
        // Plans are tried in name order, which this makes the order in which they were applied.
        let name = format!("plan-{:06}", APPLIED.fetch_add(1, Ordering::Relaxed));
        let status =
            host.wait_for(|control| async move { control.load(&name, plan).await })?.map_err(Error::bad_input)?;
        Ok(Self { host, name: status.name, seed: status.seed })
    }

    /// The seed of its draws: the plan's own, or else one that was drawn.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The counters of the rule with this name.
    pub fn counters(&self, rule: &str) -> Result<Counters, Error> {
        let rules = self.host.control.status(&self.name).map_err(Error::bad_input)?.rules;
        let found = rules.iter().find(|status| status.name == rule);
        let status = found.ok_or_else(|| Error::bad_input(EngineError::NoSuchRule(self.name.clone(), rule.into())))?;
        Ok(Counters { matched: status.matched, fired: status.fired, skipped: status.skipped })
    }

    /// Starts a rule's clock. A rule with `manual: true` waits for this.
    pub fn enable(&self, rule: &str) -> Result<(), Error> {
        self.switch(rule, true)
    }

    /// Closes a rule's window. Its counters stay.
    pub fn disable(&self, rule: &str) -> Result<(), Error> {
        self.switch(rule, false)
    }

    fn switch(&self, rule: &str, on: bool) -> Result<(), Error> {
        let plan = self.name.clone();
        let rule = rule.to_owned();
        self.host.wait_for(|control| async move { control.switch(&plan, &rule, on).await })?.map_err(Error::bad_input)
    }
}

impl Drop for Faults<'_> {
    fn drop(&mut self) {
        let plan = std::mem::take(&mut self.name);
        self.host.wait_for(|control| async move { control.delete(&plan).await }).ok();
    }
}
