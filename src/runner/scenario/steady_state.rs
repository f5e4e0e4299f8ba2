//! The steady state: checks that hold before the faults, are watched under them, and have to come back after.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::time::{Instant, MissedTickBehavior};

use super::environment::Environment;
use super::failure::StepFailure;
use super::observation::Observation;
use super::run::Run;
use super::session::Event;
use super::{Probe, Step, check};
use crate::report::journal::{NamedCheck, Record, Verdict};
use crate::rules::model::units::show_duration;

const POLL_PERIOD: Duration = Duration::from_millis(20);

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

/// What has been seen of one check.
#[derive(Default)]
struct State {
    failures_in_a_row: u64,
    /// When the newest sample began, if it held.
    last_success: Option<Instant>,
    /// Since it was last broken.
    holding_since: Option<Instant>,
    /// Why it last broke. This stays until it is taken, so that a short break is not missed.
    breakage: Option<StepFailure>,
}

struct Watch<'a> {
    steady_state: &'a SteadyState,
    states: Vec<RefCell<State>>,
}

/// A check, and why it has broken.
type Breakage<'a> = (&'a WatchedCheck, StepFailure);

impl Run<'_> {
    pub(super) async fn watch(
        &self,
        steady_state: &SteadyState,
        environment: Environment<'_, '_>,
        under_faults: impl Future<Output = Result<(), StepFailure>>,
    ) -> Result<(), StepFailure> {
        let watch = Watch { steady_state, states: steady_state.checks.iter().map(|_| RefCell::default()).collect() };
        let sampling = watch.all().map(|(watched, state)| Box::pin(self.keep_sampling(environment, watched, state)));
        let baseline = show_duration(steady_state.baseline);
        let explain = async |(watched, failure): Breakage<'_>, lead: &str| {
            let words = format!("{lead}: {}", watched.name);
            (self.report)(Event::SteadyState { ok: false, words: &words });
            StepFailure { reason: self.explain(environment, &watched.step, &words, &failure.reason).await, ..failure }
        };
        let phases = async {
            (self.report)(Event::WatchingSteadyState(&format!("the steady state, for {baseline}")));
            if let Err(breakage) = watch.until_steady(Duration::ZERO).await {
                let failure = explain(breakage, "no fault was applied, since the steady state does not hold").await;
                return Err(StepFailure { verdict: Verdict::CouldNotRun, ..failure });
            }
            (self.report)(Event::SteadyState { ok: true, words: &format!("the steady state holds for {baseline}") });
            let ended = tokio::select! {
                biased;
                breakage = watch.until_broken() => Err(breakage),
                ended = under_faults => Ok(ended),
            };
            // This comes before all that can wait.
            let lifted = environment.lift_rules(!matches!(ended, Ok(Ok(())))).await;
            let ended = match ended {
                Ok(ended) => ended,
                Err(breakage) => Err(explain(breakage, "aborted, since a check of the steady state broke").await),
            };
            (self.report)(Event::WatchingSteadyState("the steady state, until it is back"));
            let lead =
                format!("the steady state is not back {} after the faults", show_duration(steady_state.recover_within));
            let recovered = match watch.until_steady(steady_state.recover_within).await {
                Ok(()) => {
                    let words = format!("without faults, the steady state holds again for {baseline}");
                    (self.report)(Event::SteadyState { ok: true, words: &words });
                    Ok(())
                }
                Err(breakage) => Err(explain(breakage, &lead).await),
            };
            StepFailure::both(StepFailure::both(ended, lifted), recovered)
        };
        tokio::select! {
            (never, ..) = select_all(sampling) => match never {},
            ended = phases => ended,
        }
    }

    async fn keep_sampling(
        &self,
        environment: Environment<'_, '_>,
        watched: &WatchedCheck,
        state: &RefCell<State>,
    ) -> Infallible {
        let Some(check) = watched.step.action.check() else { return std::future::pending().await };
        let mut ticks = tokio::time::interval(watched.every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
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
            let broken = state.borrow_mut().note(result, began, watched.failures);
            let duration_ms = began.elapsed();
            self.context.journal.write(Record::Check { check: &watched.name, held, broken, value, duration_ms });
        }
    }
}

impl State {
    /// Returns whether the check is broken.
    fn note(&mut self, result: Result<(), StepFailure>, began: Instant, breaking_failures: u64) -> bool {
        self.failures_in_a_row = if result.is_ok() { 0 } else { self.failures_in_a_row + 1 };
        self.last_success = result.is_ok().then_some(began);
        let is_broken = self.failures_in_a_row >= breaking_failures;
        self.holding_since = self.holding_since.filter(|_| !is_broken).or(self.last_success);
        if is_broken {
            self.breakage = result.err();
        }
        is_broken
    }
}

impl<'a> Watch<'a> {
    fn all(&self) -> impl Iterator<Item = (&'a WatchedCheck, &RefCell<State>)> {
        self.steady_state.checks.iter().zip(&self.states)
    }

    fn take_breakage(&self) -> Option<Breakage<'a>> {
        self.all().find_map(|(watched, state)| Some((watched, state.borrow_mut().breakage.take()?)))
    }

    async fn until_broken(&self) -> Breakage<'a> {
        loop {
            match self.take_breakage() {
                Some(breakage) => return breakage,
                None => tokio::time::sleep(POLL_PERIOD).await,
            }
        }
    }

    /// Waits until every check has held for the baseline. One that breaks after `patience` ends the wait.
    async fn until_steady(&self, patience: Duration) -> Result<(), Breakage<'a>> {
        let start = Instant::now();
        loop {
            while let Some(breakage) = self.take_breakage() {
                if start.elapsed() >= patience {
                    return Err(breakage);
                }
            }
            let has_held = |state: &State| {
                let since = state.holding_since.map(|since| since.max(start));
                since.zip(state.last_success).is_some_and(|(since, last)| last >= since + self.steady_state.baseline)
            };
            if self.states.iter().all(|state| has_held(&state.borrow())) {
                return Ok(());
            }
            tokio::time::sleep(POLL_PERIOD).await;
        }
    }
}
