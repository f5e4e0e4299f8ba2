//! One plan on several proxies: it starts on all or on none, and can be kept alive.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{select_all, try_join_all};
use http::{Method, StatusCode};
use rustix::process::Signal;
use serde_json::Value;
use tokio::time::Instant;

use super::{Answers, Fleet, has_status, items};
use crate::Error;
use crate::control::admin_client::{AdminClient, AdminClientError};
use crate::control::signals::Signals;
use crate::report::terminal::printable;
use crate::rules::model::units::show_duration;

/// Clocks start this far ahead, beside the time that the proxies take, so that a rollback can come first.
const START_DELAY: Duration = Duration::from_millis(250);
const FORGOTTEN: &str = "it no longer knows the plan, as after a restart";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ttl {
    /// Whatever each proxy gives a plan by itself.
    Default,
    Never,
    Of(Duration),
}

pub struct FleetPlan<'a> {
    pub fleet: &'a Fleet,
    pub name: String,
    pub ttl: Ttl,
    pub dry_run: bool,
    /// Keeps it from renewing or lifting a plan that has replaced its own.
    pub holder: u64,
    pub on_event: &'a dyn Fn(Event),
}

pub enum Event<'a> {
    /// Some proxy has not taken the plan.
    Refused(&'a Answers),
    /// The ttl is being renewed from now on.
    Holding(Duration),
    RenewalFailed {
        address: &'a str,
        error: &'a AdminClientError,
    },
    /// The plan's state and counters.
    Status(&'a Answers),
}

pub enum Outcome {
    /// The plan is in force, or has been held to its end.
    Done,
    Interrupted(Signal),
    /// Somebody else has lifted or replaced it.
    EndedEarly(String),
    /// These rules fired on no proxy.
    NeverFired(Vec<String>),
}

impl FleetPlan<'_> {
    /// With `holds`, it renews the ttl until an interruption, and then lifts the plan.
    pub async fn run(&self, plan: Bytes, holds: bool) -> Result<Outcome, Error> {
        // From here on, an interruption must not leave the plan on some proxies.
        let signals = Signals::catch(&[Signal::INT, Signal::TERM, Signal::HUP]).map_err(Error::could_not_run)?;
        self.start(plan).await?;
        match (self.ttl, signals.interruption()) {
            (Ttl::Of(ttl), _) if holds => self.hold(ttl, signals.interrupted()).await,
            (_, Some(signal)) => self.end().await.map(|_| Outcome::Interrupted(signal)),
            (_, None) => {
                self.status().await.require_all("the plan is in force, but nothing more is known of")?;
                Ok(Outcome::Done)
            }
        }
    }

    fn path(&self) -> String {
        format!("/v1/plans/{}", self.name)
    }

    fn ttl_parameter(&self) -> String {
        match self.ttl {
            Ttl::Default => String::new(),
            Ttl::Never => "ttl=none".into(),
            Ttl::Of(ttl) => format!("ttl={}", show_duration(ttl)),
        }
    }

    fn query(&self) -> String {
        format!("holder={}&{}", self.holder, self.ttl_parameter())
    }

    async fn status(&self) -> Answers {
        let answers = self.fleet.status(Some(&self.name)).await;
        (self.on_event)(Event::Status(&answers));
        answers
    }

    /// Whether all proxies would take it.
    pub async fn check(&self, plan: &Bytes) -> Result<(), Error> {
        let path = format!("{}/check?{}", self.path(), self.ttl_parameter());
        let check = async |proxy: &AdminClient| proxy.ask(Method::POST, &path, plan.clone()).await;
        self.require(&self.fleet.each(check).await, "nothing was applied, because of")
    }

    pub async fn start(&self, plan: Bytes) -> Result<(), Error> {
        let path = self.path();
        let began = Instant::now();
        self.check(&plan).await?;
        let dry_run = if self.dry_run { "&dryRun=true" } else { "" };
        // Each is told how long to wait and not when, so their clocks need not agree.
        let start = Instant::now() + START_DELAY + 2 * began.elapsed();
        let put = async |proxy: &AdminClient| {
            let wait = show_duration(start.saturating_duration_since(Instant::now()));
            proxy.ask(Method::PUT, &format!("{path}?{}&startIn={wait}{dry_run}", self.query()), plan.clone()).await
        };
        let loaded = self.fleet.each(put).await;
        if let Err(refusal) = self.require(&loaded, "the plan was rolled back, because of") {
            let is_in_doubt = loaded.errors().any(|(_, error)| matches!(error, AdminClientError::Unreachable(_)));
            return Err(match self.lift().await {
                Err(left) => refusal.with_line(left),
                Ok(()) if is_in_doubt => {
                    refusal.with_line("a request without an answer may still arrive; see `ctl status`")
                }
                Ok(()) => refusal,
            });
        }
        tokio::time::sleep_until(start).await;
        Ok(())
    }

    fn require(&self, answers: &Answers, lead: &str) -> Result<(), Error> {
        answers.require_all(lead).inspect_err(|_| (self.on_event)(Event::Refused(answers)))
    }

    pub async fn lift(&self) -> Result<(), Error> {
        let until = if self.ttl == Ttl::Never { "" } else { ", until its ttl is over," };
        let answers = self.fleet.ask(Method::DELETE, &format!("{}?holder={}", self.path(), self.holder)).await;
        answers.forgiving_absence().require_all(&format!("the plan may be in force{until} on"))
    }

    /// Lifts it, and gives the last counters.
    async fn end(&self) -> Result<Answers, Error> {
        let lifted = self.lift().await;
        let last = self.status().await;
        lifted.map(|()| last)
    }

    /// Renews the ttl on every proxy, until that fails on one.
    pub async fn keep_alive(&self, ttl: Duration) -> Trouble {
        select_all(self.fleet.proxies.iter().map(|proxy| Box::pin(self.keep_renewing(proxy, ttl)))).await.0
    }

    /// Keeps it in force until `end`, and then lifts it.
    pub async fn hold(&self, ttl: Duration, end: impl Future) -> Result<Outcome, Error> {
        (self.on_event)(Event::Holding(ttl));
        let trouble = tokio::select! {
            trouble = self.keep_alive(ttl) => Some(trouble),
            _ = end => None,
        };
        match (trouble, self.end().await) {
            (None, last) => judge(&last?),
            (Some(Trouble::Ended(cause)), Ok(_)) => Ok(Outcome::EndedEarly(cause)),
            (Some(Trouble::Lost(cause)), Ok(_)) => Err(Error::CouldNotRun(cause)),
            (Some(Trouble::Ended(cause) | Trouble::Lost(cause)), Err(left)) => {
                Err(Error::CouldNotRun(cause).with_line(left))
            }
        }
    }

    /// Whether it is still in force on every proxy.
    pub async fn confirm(&self) -> Result<(), Trouble> {
        let confirm =
            async |proxy: &AdminClient| self.renew(proxy).await?.map_err(|error| Trouble::lost(proxy, &error));
        try_join_all(self.fleet.proxies.iter().map(confirm)).await.map(drop)
    }

    /// The inner error is one that may pass.
    async fn renew(&self, proxy: &AdminClient) -> Result<Result<(), AdminClientError>, Trouble> {
        let answer = proxy.ask(Method::POST, &format!("{}/renew?{}", self.path(), self.query()), Bytes::new()).await;
        match answer {
            Err(error) if has_status(&error, &[StatusCode::NOT_FOUND]) => Err(Trouble::lost(proxy, &FORGOTTEN)),
            Err(error) if has_status(&error, &[StatusCode::CONFLICT]) => {
                let status = proxy.ask(Method::GET, &self.path(), Bytes::new()).await;
                Err(match status.is_ok_and(|plan| plan["state"] == "expired") {
                    true => Trouble::lost(proxy, &"the ttl ran out before it could be renewed"),
                    false => {
                        Trouble::Ended(printable(&format!("the experiment was ended by {}: {error}", proxy.address)))
                    }
                })
            }
            answer => Ok(answer.map(drop)),
        }
    }

    /// Until it cannot go on. Each proxy has its own pace, so that one which hangs lets no other's ttl run out.
    async fn keep_renewing(&self, proxy: &AdminClient, ttl: Duration) -> Trouble {
        let mut renewed = Instant::now();
        let mut is_failing = false;
        loop {
            tokio::time::sleep((ttl / 4).min(Duration::from_secs(1))).await;
            let asked = Instant::now();
            let answer = match self.renew(proxy).await {
                Ok(answer) => answer,
                Err(trouble) => return trouble,
            };
            match &answer {
                Ok(()) => renewed = asked,
                Err(error) if renewed.elapsed() >= ttl => return Trouble::lost(proxy, error),
                Err(error) if !is_failing => (self.on_event)(Event::RenewalFailed { address: &proxy.address, error }),
                Err(_) => {}
            }
            is_failing = answer.is_err();
        }
    }
}

/// Why the ttl cannot be renewed on one proxy.
pub enum Trouble {
    Ended(String),
    Lost(String),
}

impl Trouble {
    fn lost(proxy: &AdminClient, cause: &dyn Display) -> Self {
        Self::Lost(describe_loss(&proxy.address, cause))
    }
}

fn describe_loss(address: &str, cause: &dyn Display) -> String {
    printable(&format!("the experiment has lost {address}: {cause}"))
}

/// A rule need not fire on every proxy: clients may all have been on one.
fn judge(last: &Answers) -> Result<Outcome, Error> {
    last.require_all("the plan is lifted, but its counters are not known from")?;
    let has_forgotten = |status: &Value| items(status, "plans").next().is_none();
    if let Some((address, _)) = last.0.iter().find(|(_, status)| status.as_ref().is_ok_and(has_forgotten)) {
        return Err(Error::CouldNotRun(describe_loss(address, &FORGOTTEN)));
    }
    let plans: Vec<_> = last.values().flat_map(|status| items(status, "plans")).collect();
    if plans.iter().any(|plan| plan["state"] != "deleted") {
        return Ok(Outcome::EndedEarly("the experiment had been ended already".into()));
    }
    let mut by_name = BTreeMap::<&str, Vec<_>>::new();
    for rule in plans.iter().flat_map(|plan| items(plan, "rules")) {
        by_name.entry(rule["name"].as_str().unwrap_or_default()).or_default().push(rule);
    }
    by_name.retain(|_, rules| {
        rules.iter().any(|rule| rule["neverFired"] == true) && rules.iter().all(|rule| rule["fired"] == 0)
    });
    let never_fired = Vec::from_iter(by_name.into_keys().map(String::from));
    Ok(if never_fired.is_empty() { Outcome::Done } else { Outcome::NeverFired(never_fired) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_proxy_without_last_counters_is_lost() {
        let lifted = || Ok(json!({"plans": [{"state": "deleted", "rules": [{"name": "a", "fired": 1}]}]}));
        let beside = |other| judge(&Answers(vec![("one:1".into(), lifted()), ("other:1".into(), other)]));
        assert!(matches!(beside(lifted()), Ok(Outcome::Done)));
        for lost in [Ok(json!({"plans": []})), Err(AdminClientError::Unreachable("no answer".into()))] {
            assert!(matches!(beside(lost), Err(Error::CouldNotRun(cause)) if cause.contains("other:1")));
        }
    }
}
