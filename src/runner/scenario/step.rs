//! Performs one step, records it, and explains its failure.

use tokio::time::Instant;

use super::environment::Environment;
use super::failure::StepFailure;
use super::observation::Observation;
use super::run::Run;
use super::session::{Event, Session};
use super::text::last_lines;
use super::{Action, Maintenance, Presence, Probe, Step, WhichPods, check, commands, settle};
use crate::report::JOURNAL;
use crate::report::journal::{Record, Verdict};
use crate::report::terminal::counted;

impl Run<'_> {
    pub(super) async fn step(&self, environment: Environment<'_, '_>, step: &Step) -> Result<(), StepFailure> {
        (self.report)(Event::StepBegan(step));
        let started = Instant::now();
        if matches!(step.action, Action::Disable(_)) {
            self.watch.look_again().await;
        }
        let observed = perform(environment, step).await;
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
        let (problem, detail) = halt.reason.split_once('\n').unwrap_or((&halt.reason, ""));
        let reason = self.explain(environment, step, &format!("step {}: {problem}", step.number), detail).await;
        Err(StepFailure { reason, step: Some(step.number), ..halt })
    }

    /// A failure's whole reason: its first line, the step, what was seen, who has exited, and where the logs are.
    pub(super) async fn explain(
        &self,
        environment: Environment<'_, '_>,
        step: &Step,
        problem: &str,
        detail: &str,
    ) -> String {
        let log = match (&step.action, step.action.check().map(|check| &check.probe)) {
            (Action::Run(_) | Action::Maintain(Maintenance::Restore { .. }, _), _) | (_, Some(Probe::Run(_))) => {
                format!("step-{}.log", step.number)
            }
            (Action::Cycle(..), _) | (_, Some(Probe::Log(_) | Probe::Exited(_) | Probe::Running(_))) => {
                format!("{}.log", step.action.names().join(".log, "))
            }
            _ => JOURNAL.into(),
        };
        let mut parts = vec![problem.into(), environment.redact(&format!("{}\n{detail}", step.action)).await];
        if let Environment::Lab(session) = environment {
            let mut exits = session.own_exits();
            // A start that fails has said so itself.
            exits.retain(|(name, _)| {
                !(matches!(step.action, Action::Cycle(..)) && step.action.names().iter().any(|started| started == name))
            });
            parts.push(session.describe_exits(&exits).await);
        }
        parts.push(self.context.point_to(&log));
        Vec::from_iter(parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty())).join("\n")
    }
}

impl Session<'_> {
    /// Performs a step after the case's own have stopped, off the record. If it fails, that gives what it has seen.
    pub async fn failure_of(&self, step: &Step) -> Result<Option<String>, StepFailure> {
        self.mark().await;
        match perform(Environment::Lab(self), step).await {
            Err(halt) if halt.verdict == Verdict::Failed => Ok(Some(halt.reason)),
            tried => tried.map(|Observation { held, seen, .. }| (!held).then_some(seen)),
        }
    }
}

async fn perform(environment: Environment<'_, '_>, step: &Step) -> Result<Observation, StepFailure> {
    let done = |seen: &str| Observation::new(true, seen.into());
    let switched = |has_faults| done(if has_faults { "" } else { "faults are off" });
    match &step.action {
        Action::Run(shell) => match commands::run(environment, step, shell).await? {
            (0, _) => Ok(done("")),
            (code, output) => {
                Err(StepFailure::failed(format!("the command exited with code {code}\n{}", last_lines(&output))))
            }
        },
        Action::Cycle(cycle, names, options) => Ok(done(&environment.lab()?.cycle(*cycle, names, *options).await?)),
        Action::Maintain(maintenance, limit) => {
            Ok(done(&environment.lab()?.maintain(step.number, maintenance, *limit).await?))
        }
        Action::Pod { pods, state, which: WhichPods::Running } => {
            Ok(done(&counted(environment.lab()?.set_pods(pods, *state).await?, "pod")))
        }
        Action::Pod { pods, state, which: WhichPods::AllLater } => {
            environment.lab()?.lab.simulation.pods.set_all_later(pods, *state);
            Ok(done(""))
        }
        Action::Pod { pods, state, which: WhichPods::Next } => {
            environment.lab()?.lab.simulation.pods.set_next(pods, *state);
            Ok(done(""))
        }
        Action::Sleep(duration) => {
            tokio::time::sleep(*duration).await;
            Ok(done(""))
        }
        Action::Enable { rules, keeps_counts } => {
            environment.count_anew(rules, *keeps_counts)?;
            Box::pin(environment.switch(rules, true)).await.map(switched)
        }
        Action::Disable(rules) => Box::pin(environment.switch(rules, false)).await.map(switched),
        Action::Expect(check) | Action::Symptom(check) => check::evaluate(environment, step, check).await,
        Action::Wait(check) => {
            let Observation { held, seen, .. } = check::evaluate(environment, step, check).await?;
            Ok(done(&if held { seen } else { format!("it did not come: {seen}") }))
        }
        Action::Settle { quiet, timeout } => {
            settle::until_quiet(environment.lab()?, *quiet, *timeout).await.map(|()| done(""))
        }
    }
}
