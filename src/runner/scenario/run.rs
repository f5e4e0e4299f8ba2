//! Runs one case, from an empty lab or a running cluster to its verdict.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::Notify;

use super::cluster::{ClusterSession, ClusterSpec};
use super::environment::Environment;
use super::failure::StepFailure;
use super::session::{Event, References, Session};
use super::watch::Watch;
use super::{Case, Probe, Scenario, repro};
use crate::control::admin_client::user_at_host;
use crate::lab::binaries::Store;
use crate::lab::state::Line;
use crate::lab::{self, Lab, Pool, Reuse, SCENARIO_DIR};
use crate::report::REPRO;
use crate::report::journal::{Record, RuleResult, Verdict};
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
    pub watch: &'a Watch,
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
    let watch = &Watch::new(case.steady_state.as_ref().map_or(0, |state| state.checks.len()));
    Run { scenario, case, options, context, report, watch }
        .conclude(observer)
        .await
        .unwrap_or_else(|halt| CellResult::could_not_run(halt.reason))
}

impl Run<'_> {
    async fn conclude(&self, observer: &impl CaseObserver) -> Result<CellResult, StepFailure> {
        for need in &self.case.needs {
            self.unless_interrupted(need.check(&self.scenario.folder)).await?;
        }
        let has_faults = self.case.faults && !self.options.no_faults && !self.case.plan.rules.is_empty();
        // Small enough for any JSON reader to keep exact.
        let seed =
            has_faults.then(|| self.options.seed.or(self.case.plan.seed).unwrap_or(rand::random::<u32>().into()));
        match &self.case.cluster {
            Some(cluster) => Box::pin(self.on_cluster(cluster, seed)).await,
            None => self.in_lab(seed, observer).await,
        }
    }

    /// Without a seed, the faults are off.
    async fn on_cluster(&self, cluster: &ClusterSpec, seed: Option<u64>) -> Result<CellResult, StepFailure> {
        let connecting = ClusterSession::connect(self.scenario, self.case, cluster, self.context, seed);
        let session = self.unless_interrupted(connecting).await?;
        (self.report)(Event::ClusterReady { summary: &session.summary, seed });
        self.introduce(&session.summary);
        let environment = Environment::Cluster(&session);
        let steps = async {
            for step in &self.case.steps[self.case.preparing_steps()..] {
                self.step(environment, step).await?;
            }
            Ok(())
        };
        let whole = async {
            let played = self.unless_interrupted(self.carry_out(environment, seed, steps)).await;
            let lifted = session.lift_rules(played.is_err()).await;
            (StepFailure::both(played, lifted), session.rule_results().await)
        };
        let (ended, rules) = session.traffic.follow_during(whole).await;
        let (verdict, reason) =
            ended.map_or_else(|halt| (halt.verdict, halt.reason), |()| (Verdict::Passed, String::new()));
        Ok(CellResult::new(verdict, reason, rules).require_rules_fired("every step held"))
    }

    async fn in_lab(&self, seed: Option<u64>, observer: &impl CaseObserver) -> Result<CellResult, StepFailure> {
        let references = Box::pin(self.references()).await?;
        let session = self.unless_interrupted(self.start(references)).await?;
        (self.report)(Event::LabReady { summary: &session.lab.summary, seed });
        if self.case.steady_state.is_some() {
            self.introduce(&format!("a lab with {}", session.lab.summary));
        }
        let steps = Box::pin(self.play(&session, observer));
        let played = self.unless_interrupted(self.carry_out(Environment::Lab(&session), seed, steps)).await;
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

    /// `steps` are those that follow the preparing ones.
    async fn carry_out(
        &self,
        environment: Environment<'_, '_>,
        seed: Option<u64>,
        steps: impl Future<Output = Result<(), StepFailure>>,
    ) -> Result<(), StepFailure> {
        self.reach_prometheus().await?;
        for step in &self.case.steps[..self.case.preparing_steps()] {
            if let Environment::Lab(session) = environment {
                session.mark().await;
            }
            Box::pin(self.step(environment, step)).await?;
        }
        let under_faults = async {
            if let Some(seed) = seed {
                Box::pin(environment.load_rules(seed)).await?;
            }
            let whole = async {
                let ended = steps.await;
                if ended.is_ok() {
                    self.watch.look_again().await;
                }
                StepFailure::both(Box::pin(environment.confirm_rules()).await, ended)
            };
            tokio::select! {
                biased;
                ended = whole => ended,
                lost = Box::pin(environment.keep_rules()) => Err(lost),
            }
        };
        match &self.case.steady_state {
            Some(steady_state) => Box::pin(self.watch_around(steady_state, environment, under_faults)).await,
            None => under_faults.await,
        }
    }

    /// A lab's own Prometheus may be started by a step, and a cluster's has to answer before any fault.
    async fn reach_prometheus(&self) -> Result<(), StepFailure> {
        for check in self.case.all_steps().filter_map(|step| step.action.check()) {
            if let (Probe::Prometheus(query), Some(_)) = (&check.probe, &self.case.cluster) {
                Box::pin(query.observe(&self.scenario.folder)).await?;
            }
        }
        Ok(())
    }

    fn introduce(&self, place: &str) {
        let checks = self.case.steady_state.iter().flat_map(|state| &state.checks).map(|check| check.for_journal());
        self.context.journal.write(Record::Experiment { by: &user_at_host(), place, checks: &Vec::from_iter(checks) });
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
            for (number, step) in (1..).zip(&self.case.steps).skip(self.case.preparing_steps()) {
                session.mark().await;
                if number > set_up_steps || !session.lab.is_reused() {
                    self.step(Environment::Lab(session), step).await?;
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
            self.step(Environment::Lab(session), step).await?;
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
}
