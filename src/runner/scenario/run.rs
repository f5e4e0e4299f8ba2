//! Runs one case, from an empty lab to its verdict.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::check::{self, Observation};
use super::session::{Event, References, Session, StepFailure};
use super::text::last_lines;
use super::{Action, Case, Presence, Probe, Scenario, Step, WhichPods, repro, settle};
use crate::lab::binaries::Store;
use crate::lab::state::Line;
use crate::lab::{self, Lab, Pool, Reuse, SCENARIO_DIR};
use crate::report::journal::{Record, RuleResult, Verdict};
use crate::report::terminal::counted;
use crate::report::{JOURNAL, REPRO};
use crate::runner::suite::{CellContext, CellResult, Repro};

/// How soon a `then` notices that its rule has fired.
const REACTION_TIME: Duration = Duration::from_millis(20);

pub struct Options {
    pub no_faults: bool,
    pub seed: Option<u64>,
    pub store: Arc<Store>,
    /// What `sameWithoutFaults` has to find, if that is known and needs no run of its own.
    pub reference: Option<Vec<Line>>,
    /// Without it, each case gets a fresh lab.
    pub shared_labs: Option<SharedLabs>,
}

/// For cases that have the same servers, and begin with the same steps.
pub struct SharedLabs {
    pub pool: Arc<Pool>,
    /// So many steps only store objects, while no client runs. A lab that is reused has those already.
    pub set_up_steps: usize,
    /// See [`Reuse::starts_anew`].
    pub starts_anew: bool,
}

pub(super) struct Run<'a> {
    pub scenario: &'a Scenario,
    pub case: &'a Case,
    pub options: &'a Options,
    pub context: &'a CellContext<'a>,
    pub report: &'a dyn Fn(Event),
}

/// What follows a case's steps, while its lab still stands.
pub trait CaseObserver {
    /// The steps are given up once this is ready.
    async fn cut_short(&self, _: &Session<'_>) {
        std::future::pending().await
    }

    async fn follow(&self, _: &Session<'_>, _: Option<&StepFailure>) {}
}

impl CaseObserver for () {}

pub async fn run_case(
    scenario: &Scenario,
    case: &Case,
    options: &Options,
    context: &CellContext<'_>,
    report: &dyn Fn(Event),
) -> CellResult {
    run_case_with(scenario, case, options, context, report, &()).await
}

pub async fn run_case_with(
    scenario: &Scenario,
    case: &Case,
    options: &Options,
    context: &CellContext<'_>,
    report: &dyn Fn(Event),
    observer: &impl CaseObserver,
) -> CellResult {
    Run { scenario, case, options, context, report }
        .conclude(observer)
        .await
        .unwrap_or_else(|halt| CellResult::could_not_run(halt.reason))
}

impl Run<'_> {
    async fn conclude(&self, observer: &impl CaseObserver) -> Result<CellResult, StepFailure> {
        for need in &self.case.needs {
            self.unless_interrupted(need.check(&self.scenario.folder)).await?;
        }
        let references = Box::pin(self.references()).await?;
        let session = self.unless_interrupted(self.start(references)).await?;
        let seed = session.load_rules(self.options.seed).await?;
        (self.report)(Event::LabReady { summary: &session.lab.summary, seed });
        let played = self.unless_interrupted(self.play(&session, observer)).await;
        let rules = RuleResult::of_plan(&self.case.plan, &session.rules());
        let (verdict, reason) = match played {
            Ok(()) if rules.iter().any(|rule| rule.never_fired) => {
                (Verdict::Passed, session.describe_exits(&session.own_exits()).await)
            }
            Ok(()) => (Verdict::Passed, session.describe_exits(&session.unnoticed_exits()).await),
            Err(StepFailure { verdict, reason, .. }) => (verdict, reason),
        };
        drop(session);
        let repro = (verdict == Verdict::Failed).then(|| Repro {
            text: repro::text(self.scenario, self.case, seed, self.context.hits(&self.scenario.name).as_deref()),
            rerun: vec!["run".into(), REPRO.into()],
        });
        Ok(CellResult { verdict, reason, rules, repro }.require_rules_fired("every step held"))
    }

    /// Each `then` goes on beside the steps and the observer. One that fails ends the steps, and one under way is waited for.
    async fn play(&self, session: &Session<'_>, observer: &impl CaseObserver) -> Result<(), StepFailure> {
        let failure = std::cell::Cell::new(None);
        let has_failed = Notify::new();
        let reactions = async {
            failure
                .set(try_join_all((0..self.case.reactions.len()).map(|index| self.react(session, index))).await.err());
            session.has_reacted.iter().for_each(|is_through| is_through.set(true));
            has_failed.notify_one();
            std::future::pending().await
        };
        let steps = async {
            let set_up_steps = self.options.shared_labs.as_ref().map_or(0, |shared| shared.set_up_steps);
            for (number, step) in (1..).zip(&self.case.steps) {
                session.mark().await;
                if number > set_up_steps || !session.lab.is_reused() {
                    self.step(session, step).await?;
                }
                if number == set_up_steps {
                    session.lab.take_snapshot().await;
                }
            }
            while session.is_reacting() {
                tokio::time::sleep(REACTION_TIME).await;
            }
            let awaited = session.lab.simulation.pods.still_awaited();
            awaited.map_or(Ok(()), |pods| {
                Err(StepFailure::failed(format!("a step has waited in vain for a next pod {pods}")))
            })
        };
        let failed_reaction = async {
            has_failed.notified().await;
            match failure.take() {
                Some(halt) => halt,
                None => std::future::pending().await,
            }
        };
        let whole = async {
            let ended = tokio::select! {
                biased;
                halt = failed_reaction => Err(halt),
                ended = steps => ended,
                () = observer.cut_short(session) => Err(StepFailure::failed("the steps were cut short".into())),
            };
            observer.follow(session, ended.as_ref().err()).await;
            ended
        };
        tokio::select! {
            ended = whole => ended,
            never = reactions => never,
        }
    }

    async fn react(&self, session: &Session<'_>, index: usize) -> Result<(), StepFailure> {
        let reaction = &self.case.reactions[index];
        while session.times_fired(&reaction.rule) == 0 {
            tokio::time::sleep(REACTION_TIME).await;
        }
        for step in &reaction.steps {
            self.step(session, step).await?;
        }
        session.has_reacted[index].set(true);
        Ok(())
    }

    pub(super) async fn unless_interrupted<T>(
        &self,
        work: impl Future<Output = Result<T, StepFailure>>,
    ) -> Result<T, StepFailure> {
        tokio::select! {
            done = work => done,
            _ = self.context.suite.signals.interrupted() => Err(StepFailure::could_not_run("interrupted")),
        }
    }

    pub(super) async fn start(&self, references: References) -> Result<Session<'_>, StepFailure> {
        let reuse = self.options.shared_labs.as_ref().map(|shared| Reuse {
            pool: shared.pool.clone(),
            starts_anew: shared.starts_anew,
            defers_snapshot: shared.set_up_steps > 0,
            is_crowded: true,
        });
        let options = lab::Options {
            reuse: reuse.as_ref(),
            store: &self.options.store,
            journal: self.context.journal.clone(),
            logs: Some(&self.context.folder),
            seed: None,
            variables: vec![(SCENARIO_DIR, self.scenario.folder.clone().into())],
            on_starting: &|names| (self.report)(Event::Starting(names)),
        };
        let lab = Lab::start(&self.case.lab, options).await.map_err(StepFailure::could_not_run)?;
        Ok(Session::new(lab, self.scenario, self.case, self.case.faults && !self.options.no_faults, references))
    }

    pub(super) async fn step(&self, session: &Session<'_>, step: &Step) -> Result<(), StepFailure> {
        (self.report)(Event::StepBegan(step));
        let started = Instant::now();
        let observed = perform(session, step).await;
        let held = observed.as_ref().is_ok_and(|observation| observation.held);
        self.context.journal.write(Record::Step {
            step: step.number,
            action: step.action.key(),
            names: step.action.names(),
            held,
            duration_ms: started.elapsed(),
        });
        let is_symptom = matches!(step.action, Action::Symptom(_));
        let must_hold = !is_symptom || self.case.symptom == Presence::Present;
        let halt = match observed {
            Ok(Observation { seen, .. }) if held == must_hold => {
                let seen = if held { seen } else { format!("absent, as it should be: {seen}") };
                (self.report)(Event::StepEnded { step, ok: true, seen: &seen });
                return Ok(());
            }
            Ok(Observation { seen, .. }) => {
                let problem = match (is_symptom, held) {
                    (true, true) => "the symptom appeared, and this case expects it to be absent",
                    (true, false) => "the symptom did not appear",
                    (false, _) => "it did not hold",
                };
                StepFailure::failed(format!("{problem}\nseen: {}", if seen.is_empty() { "no output" } else { &seen }))
            }
            Err(halt) => halt,
        };
        (self.report)(Event::StepEnded { step, ok: false, seen: "" });
        let log = match (&step.action, step.action.check().map(|check| &check.probe)) {
            (Action::Run(_), _) | (_, Some(Probe::Run(_))) => format!("step-{}.log", step.number),
            (Action::Cycle(..), _) | (_, Some(Probe::Log(_) | Probe::Exited(_) | Probe::Running(_))) => {
                format!("{}.log", step.action.names().join(".log, "))
            }
            _ => JOURNAL.into(),
        };
        let logs = self.context.point_to(&log);
        let (problem, detail) = halt.reason.split_once('\n').unwrap_or((&halt.reason, ""));
        let mut exits = session.own_exits();
        // A start that fails has said so itself.
        exits.retain(|(name, _)| {
            !(matches!(step.action, Action::Cycle(..)) && step.action.names().iter().any(|started| started == name))
        });
        let parts = [
            format!("step {}: {problem}", step.number),
            session.redact(&format!("{}\n{detail}", step.action)).await,
            session.describe_exits(&exits).await,
            logs,
        ];
        let parts: Vec<&str> = parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty()).collect();
        let reason = parts.join("\n");
        Err(StepFailure { reason, step: Some(step.number), ..halt })
    }
}

impl Session<'_> {
    /// Performs a step after the case's own have stopped, off the record. If it fails, that gives what it has seen.
    pub async fn failure_of(&self, step: &Step) -> Result<Option<String>, StepFailure> {
        self.mark().await;
        match perform(self, step).await {
            Err(halt) if halt.verdict == Verdict::Failed => Ok(Some(halt.reason)),
            tried => tried.map(|Observation { held, seen }| (!held).then_some(seen)),
        }
    }
}

async fn perform(session: &Session<'_>, step: &Step) -> Result<Observation, StepFailure> {
    let done = |seen: &str| Observation { held: true, seen: seen.into() };
    let switched = |has_faults| done(if has_faults { "" } else { "faults are off" });
    match &step.action {
        Action::Run(shell) => match session.run(step.number, shell, None).await? {
            (0, _) => Ok(done("")),
            (code, output) => {
                Err(StepFailure::failed(format!("the command exited with code {code}\n{}", last_lines(&output))))
            }
        },
        Action::Cycle(cycle, names, options) => Ok(done(&session.cycle(*cycle, names, *options).await?)),
        Action::Maintain(maintenance, limit) => Ok(done(&session.maintain(step.number, maintenance, *limit).await?)),
        Action::Pod { pods, state, which: WhichPods::Running } => {
            Ok(done(&counted(session.set_pods(pods, *state).await?, "pod")))
        }
        Action::Pod { pods, state, which: WhichPods::AllLater } => {
            session.lab.simulation.pods.set_all_later(pods, *state);
            Ok(done(""))
        }
        Action::Pod { pods, state, which: WhichPods::Next } => {
            session.lab.simulation.pods.set_next(pods, *state);
            Ok(done(""))
        }
        Action::Sleep(duration) => {
            tokio::time::sleep(*duration).await;
            Ok(done(""))
        }
        Action::Enable { rules, keeps_counts } => {
            session.count_anew(rules, *keeps_counts)?;
            session.switch(rules, true).await.map(switched)
        }
        Action::Disable(rules) => session.switch(rules, false).await.map(switched),
        Action::Expect(check) | Action::Symptom(check) => check::evaluate(session, step, check).await,
        Action::Wait(check) => {
            let Observation { held, seen } = check::evaluate(session, step, check).await?;
            Ok(done(&if held { seen } else { format!("it did not come: {seen}") }))
        }
        Action::Settle { quiet, timeout } => settle::until_quiet(session, *quiet, *timeout).await.map(|()| done("")),
    }
}
