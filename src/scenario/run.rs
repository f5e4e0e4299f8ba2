//! Runs one case, from an empty lab to its verdict.

use std::sync::Arc;

use tokio::time::Instant;

use super::check::{self, Observation, last_lines};
use super::session::{Event, Halt, Session};
use super::{Action, Case, Presence, Probe, Scenario, Step, repro};
use crate::cell::{Bench, Conclusion, Repro};
use crate::journal::{Record, RuleResult, Verdict};
use crate::lab::binaries::Store;
use crate::lab::{self, Lab};
use crate::report::{JOURNAL, REPRO};

pub struct Options {
    pub no_faults: bool,
    pub seed: Option<u64>,
    pub store: Arc<Store>,
}

struct Run<'a> {
    scenario: &'a Scenario,
    case: &'a Case,
    options: &'a Options,
    bench: &'a Bench<'a>,
    report: &'a dyn Fn(Event),
}

pub async fn run_case(
    scenario: &Scenario,
    case: &Case,
    options: &Options,
    bench: &Bench<'_>,
    report: &dyn Fn(Event),
) -> Conclusion {
    Run { scenario, case, options, bench, report }
        .conclude()
        .await
        .unwrap_or_else(|halt| Conclusion::could_not_run(halt.reason))
}

impl Run<'_> {
    async fn conclude(&self) -> Result<Conclusion, Halt> {
        let mut session = self.unless_interrupted(self.start()).await?;
        let seed = session.load_rules(self.options.seed).await?;
        (self.report)(Event::LabReady { summary: &session.lab.summary, seed });
        let steps = async {
            for step in &self.case.steps {
                self.step(&mut session, step).await?;
            }
            Ok(())
        };
        let Halt { verdict, reason } = self
            .unless_interrupted(steps)
            .await
            .err()
            .unwrap_or(Halt { verdict: Verdict::Passed, reason: String::new() });
        let rules = RuleResult::of_plan(&self.case.plan, &session.rules());
        drop(session);
        let repro = (verdict == Verdict::Failed).then(|| Repro {
            text: repro::text(self.scenario, self.case, seed, self.bench.hits(&self.scenario.name).as_deref()),
            rerun: vec!["run".into(), REPRO.into()],
        });
        Ok(Conclusion { verdict, reason, rules, repro }.mind_silent_rules("every step held"))
    }

    async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T, Halt>>) -> Result<T, Halt> {
        tokio::select! {
            done = work => done,
            _ = self.bench.site.signals.interrupted() => Err(Halt::could_not_run("interrupted")),
        }
    }

    async fn start(&self) -> Result<Session<'_>, Halt> {
        let options = lab::Options {
            store: &self.options.store,
            journal: self.bench.journal.clone(),
            logs: Some(&self.bench.folder),
            seed: None,
            variables: vec![("SCENARIO_DIR", self.scenario.folder.clone().into())],
            on_starting: &|names| (self.report)(Event::Starting(names)),
        };
        let lab = Lab::start(&self.case.lab, options).await.map_err(Halt::could_not_run)?;
        Ok(Session::new(lab, self.scenario, self.case, self.case.faults && !self.options.no_faults))
    }

    async fn step(&self, session: &mut Session<'_>, step: &Step) -> Result<(), Halt> {
        (self.report)(Event::StepBegan(step));
        let started = Instant::now();
        let observed = perform(session, step).await;
        let held = observed.as_ref().is_ok_and(|observation| observation.held);
        self.bench.journal.write(Record::Step {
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
                Halt::failed(format!("{problem}\nseen: {}", if seen.is_empty() { "no output" } else { &seen }))
            }
            Err(halt) => halt,
        };
        (self.report)(Event::StepEnded { step, ok: false, seen: "" });
        let log = match &step.action {
            Action::Expect(check) | Action::Symptom(check)
                if let Probe::Log(name) | Probe::Exited(name) = &check.probe =>
            {
                format!("{name}.log")
            }
            Action::Expect(check) | Action::Symptom(check) if !matches!(check.probe, Probe::Run(_)) => JOURNAL.into(),
            Action::Cycle(_, names, _) => format!("{}.log", names.join(".log, ")),
            _ => format!("step-{}.log", step.number),
        };
        let logs = self.bench.point_to(&log);
        let (problem, detail) = halt.reason.split_once('\n').unwrap_or((&halt.reason, ""));
        let reason = format!("step {}: {problem}\n{}\n{detail}\n{logs}", step.number, step.action);
        Err(Halt { reason, ..halt })
    }
}

async fn perform(session: &mut Session<'_>, step: &Step) -> Result<Observation, Halt> {
    let done = |seen: &str| Observation { held: true, seen: seen.into() };
    match &step.action {
        Action::Run(shell) => match session.run(step.number, shell, None).await? {
            (0, _) => Ok(done("")),
            (code, output) => {
                Err(Halt::failed(format!("the command exited with code {code}\n{}", last_lines(&output))))
            }
        },
        Action::Cycle(cycle, names, limit) => session.cycle(*cycle, names, *limit).await.map(|()| done("")),
        Action::Sleep(duration) => {
            tokio::time::sleep(*duration).await;
            Ok(done(""))
        }
        Action::Enable(rules) | Action::Disable(rules) => {
            let switched = session.switch(rules, matches!(step.action, Action::Enable(_))).await?;
            Ok(done(if switched { "" } else { "faults are off" }))
        }
        Action::Expect(check) | Action::Symptom(check) => check::evaluate(session, step, check).await,
    }
}
