//! The steady state: checks that hold before the faults, are watched under them, and have to come back after.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::time::Instant;

use super::environment::Environment;
use super::failure::StepFailure;
use super::observation::Observation;
use super::run::Run;
use super::session::Event;
use super::watch::Breakage;
use super::{Probe, Step, check};
use crate::report::journal::{NamedCheck, Record, Verdict};
use crate::rules::model::units::show_duration;

#[derive(Debug)]
pub struct SteadyState {
    /// For how long it has to hold, before the faults and again after them.
    pub baseline: Duration,
    pub recover_within: Duration,
    pub checks: Vec<WatchedCheck>,
}

#[derive(Debug)]
pub struct WatchedCheck {
    pub name: String,
    /// An `expect`.
    pub step: Step,
    pub every: Duration,
    pub timeout: Duration,
    /// So many in a row break it.
    pub failures: u64,
}

impl WatchedCheck {
    pub fn for_journal(&self) -> NamedCheck {
        let about = self.step.action.check().map(|check| match &check.probe {
            Probe::Run(_) => "a command".into(),
            Probe::Http(probe) => format!("GET {}", probe.server.url()),
            Probe::Log(name) => format!("the log of {name}"),
            Probe::Objects(selection) | Probe::Created(selection) => format!("the count of {}", selection.objects),
            Probe::Calls(matcher) => format!("the count of some {} calls", matcher.link),
            _ => check.to_string(),
        });
        NamedCheck { name: self.name.clone(), about: about.unwrap_or_default() }
    }
}

impl Run<'_> {
    pub(super) async fn watch_around(
        &self,
        steady_state: &SteadyState,
        environment: Environment<'_, '_>,
        under_faults: impl Future<Output = Result<(), StepFailure>>,
    ) -> Result<(), StepFailure> {
        let checks = steady_state.checks.iter().enumerate();
        let sampling = checks.map(|(index, watched)| Box::pin(self.keep_looking(environment, index, watched)));
        tokio::select! {
            (never, ..) = select_all(sampling) => match never {},
            ended = self.go_through_phases(steady_state, environment, under_faults) => ended,
        }
    }

    async fn go_through_phases(
        &self,
        SteadyState { baseline, recover_within, checks }: &SteadyState,
        environment: Environment<'_, '_>,
        under_faults: impl Future<Output = Result<(), StepFailure>>,
    ) -> Result<(), StepFailure> {
        let tell = |ok, words: &str| (self.report)(Event::SteadyState { ok, words });
        let explain = async |check: usize, failure: StepFailure, lead: &str| {
            let words = format!("{lead}: {}", checks[check].name);
            tell(false, &words);
            StepFailure {
                reason: self.explain(environment, &checks[check].step, &words, &failure.reason).await,
                ..failure
            }
        };
        let span = show_duration(*baseline);
        (self.report)(Event::WatchingSteadyState(&format!("the steady state, for {span}")));
        if let Err(Breakage { check, failure, .. }) = self.watch.until_steady(*baseline, |_| false).await {
            let failure = explain(check, failure, "no fault was applied, since the steady state does not hold").await;
            return Err(StepFailure { verdict: Verdict::CouldNotRun, ..failure });
        }
        tell(true, &format!("the steady state holds for {span}"));

        self.watch.is_under_faults.set(true);
        let ended = tokio::select! {
            biased;
            breakage = self.watch.until_broken() => Err(breakage),
            ended = under_faults => Ok(ended),
        };
        // This comes before all that can wait.
        let lifted = environment.lift_rules(!matches!(ended, Ok(Ok(())))).await;
        let lifted_at = Instant::now();
        let mut ended = match ended {
            Ok(ended) => ended,
            Err(Breakage { check, failure, .. }) => {
                Err(explain(check, failure, "aborted, since a check of the steady state broke").await)
            }
        };

        (self.report)(Event::WatchingSteadyState("the steady state, until it is back"));
        let mut broken_by_faults = None;
        let is_in_time = |Breakage { check, failure, since }: &Breakage| {
            if *since < lifted_at {
                broken_by_faults.get_or_insert_with(|| (*check, failure.clone()));
            }
            lifted_at.elapsed() < *recover_within
        };
        let recovered = self.watch.until_steady(*baseline, is_in_time).await;
        if let Some((check, failure)) = broken_by_faults.filter(|_| ended.is_ok()) {
            ended =
                Err(explain(check, failure, "a check of the steady state began to fail under the faults, and broke")
                    .await);
        }
        let recovered = match recovered {
            Ok(()) => {
                tell(true, &format!("without faults, the steady state holds again for {span}"));
                Ok(())
            }
            Err(Breakage { check, failure, .. }) => {
                let lead = format!("the steady state is not back {} after the faults", show_duration(*recover_within));
                Err(explain(check, failure, &lead).await)
            }
        };
        StepFailure::both(StepFailure::both(ended, lifted), recovered)
    }

    async fn keep_looking(&self, environment: Environment<'_, '_>, index: usize, watched: &WatchedCheck) -> Infallible {
        let Some(check) = watched.step.action.check() else { return std::future::pending().await };
        loop {
            let began = Instant::now();
            let limit = watched.timeout + check.over.unwrap_or_default();
            let late = |_| Err(StepFailure::failed(format!("no answer in {}", show_duration(watched.timeout))));
            let observed = tokio::time::timeout(limit, check::observe(environment, &watched.step, check)).await;
            let (value, result) = match observed.unwrap_or_else(late) {
                Ok(Observation { held: true, value, .. }) => (value, Ok(())),
                Ok(Observation { seen, value, .. }) => (value, Err(StepFailure::failed(format!("seen: {seen}")))),
                Err(failure) => (None, Err(failure)),
            };
            let held = result.is_ok();
            let broken = self.watch.note(index, result, began, watched.failures);
            let duration_ms = began.elapsed();
            self.context.journal.write(Record::Check { check: &watched.name, held, broken, value, duration_ms });
            tokio::time::timeout_at(began + watched.every, self.watch.reminders[index].notified()).await.ok();
        }
    }
}
