//! Runs one case, from an empty lab to its verdict.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::time::Instant;

use super::check::{self, Observation, last_lines};
use super::session::{Event, Halt, Session};
use super::{Action, Case, Presence, Probe, Scenario, Step};
use crate::engine::RuleStatus;
use crate::journal::{Journal, Record, Verdict};
use crate::lab::binaries::Store;
use crate::lab::{self, Lab};
use crate::report::CaseResult;

pub struct Options {
    pub no_faults: bool,
    pub seed: Option<u64>,
    /// Each case leaves its journal and logs in a folder below this.
    pub out: Option<PathBuf>,
    pub store: Arc<Store>,
}

struct Run<'a> {
    scenario: &'a Scenario,
    case: &'a Case,
    options: &'a Options,
    out: Option<PathBuf>,
    journal: Arc<Journal>,
    report: &'a dyn Fn(Event),
}

/// Dropping the future ends every process of the case.
pub async fn run_case(scenario: &Scenario, case: &Case, options: &Options, report: &dyn Fn(Event)) -> CaseResult {
    let started = Instant::now();
    let out = options.out.as_ref().map(|out| out.join(&scenario.name).join(&case.name));
    let mut rules = Vec::new();
    let (verdict, reason) = match open_journal(out.as_deref()) {
        Ok(journal) => {
            Run { scenario, case, options, out, journal: Arc::new(journal), report }.conclude(&mut rules).await
        }
        Err(error) => (Verdict::CouldNotRun, format!("cannot write to {}: {error}", out.unwrap_or_default().display())),
    };
    CaseResult {
        scenario: scenario.name.clone(),
        case: case.name.clone(),
        verdict,
        reason,
        duration: started.elapsed(),
        rules,
    }
}

fn open_journal(out: Option<&Path>) -> io::Result<Journal> {
    let journal = Journal::new("lab");
    let Some(out) = out else { return Ok(journal) };
    fs::create_dir_all(out)?;
    // Steps append to their logs, so those of an earlier run have to go.
    let is_step_log = |path: &PathBuf| {
        path.file_name()
            .and_then(|name| name.to_str()?.strip_prefix("step-")?.strip_suffix(".log")?.parse::<usize>().ok())
            .is_some()
    };
    fs::read_dir(out)?.flatten().map(|entry| entry.path()).filter(is_step_log).try_for_each(fs::remove_file)?;
    Ok(journal.with_json(File::create(out.join("journal.jsonl"))?, true))
}

impl Run<'_> {
    async fn conclude(&self, rules: &mut Vec<RuleStatus>) -> (Verdict, String) {
        let ended = self.in_lab(rules).await;
        let silent: Vec<&str> = rules.iter().filter(|rule| rule.never_fired()).map(|rule| &*rule.name).collect();
        let silence = (!silent.is_empty()).then(|| format!("never fired: {}", silent.join(", ")));
        let (verdict, reason) = match (ended, silence) {
            (Ok(()), None) => (Verdict::Passed, String::new()),
            (Ok(()), Some(silence)) => {
                (Verdict::Inconclusive, format!("every step held, but that shows nothing, since a rule {silence}"))
            }
            (Err(halt), silence) => {
                (halt.verdict, [halt.reason].into_iter().chain(silence).collect::<Vec<_>>().join("\n"))
            }
        };
        self.journal.write(Record::Verdict { scenario: &self.scenario.name, case: &self.case.name, verdict });
        self.journal.flush();
        (verdict, reason)
    }

    async fn in_lab(&self, rules: &mut Vec<RuleStatus>) -> Result<(), Halt> {
        let options = lab::Options {
            store: &self.options.store,
            journal: self.journal.clone(),
            logs: self.out.as_deref(),
            seed: None,
            variables: vec![("SCENARIO_DIR", self.scenario.folder.clone().into())],
            on_starting: &|names| (self.report)(Event::Starting(names)),
        };
        let lab = Lab::start(&self.case.lab, options).await;
        let faults = self.case.faults && !self.options.no_faults;
        let mut session = Session::new(lab.map_err(Halt::could_not_run)?, self.scenario, self.case, faults);
        let seed = session.load_rules(self.options.seed).await?;
        (self.report)(Event::LabReady { summary: &session.lab.summary, seed });
        let mut ended = Ok(());
        for step in &self.case.steps {
            ended = self.step(&mut session, step).await;
            if ended.is_err() {
                break;
            }
        }
        *rules = session.rules();
        ended
    }

    async fn step(&self, session: &mut Session<'_>, step: &Step) -> Result<(), Halt> {
        (self.report)(Event::StepBegan(step));
        let started = Instant::now();
        let observed = perform(session, step).await;
        let held = observed.as_ref().is_ok_and(|observation| observation.held);
        self.journal.write(Record::Step {
            step: step.number,
            action: step.action.key(),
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
            Action::Expect(check) | Action::Symptom(check) if !matches!(check.probe, Probe::Run(_)) => {
                "journal.jsonl".into()
            }
            Action::Cycle(_, names, _) => format!("{}.log", names.join(".log, ")),
            _ => format!("step-{}.log", step.number),
        };
        let logs = self
            .out
            .as_ref()
            .map_or("run again with --out DIR to keep them".into(), |out| out.join(log).display().to_string());
        let (problem, detail) = halt.reason.split_once('\n').unwrap_or((&halt.reason, ""));
        let reason = format!("step {}: {problem}\n{}\n{detail}\nlogs: {logs}", step.number, step.action);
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
