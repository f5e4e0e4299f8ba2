//! A symptom that a fault brings about again and again, and the scenario that shows it.

use super::slug;
use super::symptom::Symptom;
use super::trial::{Timing, Trial};
use super::workload::{Origin, Script, Workload};
use crate::runner::repeat::Repeats;

#[derive(Clone)]
pub struct Finding {
    pub trial: Trial,
    pub symptom: Symptom,
    /// The components that had exited, with the ends of their logs.
    pub exits: String,
    /// The few calls that show how it came about, one in each line.
    pub calls: Vec<String>,
    /// Of the lab's programs.
    pub versions: String,
    pub repeats: Repeats,
    /// The tasks that it does not need.
    pub left_out: Vec<usize>,
    /// No further task can be left out.
    pub is_minimal: bool,
    /// The names of the other trials that had the same symptom.
    pub also: Vec<String>,
}

impl Finding {
    /// Findings with one title are the same.
    pub fn title(&self, workload: &Workload) -> String {
        let headline = self.symptom.headline(workload);
        if self.symptom.names_its_bug() {
            headline
        } else {
            format!("{headline} after a fault on {}", self.trial.topic())
        }
    }

    pub fn file_name(&self, workload: &Workload) -> String {
        format!("{}.yaml", slug(&self.title(workload)))
    }

    pub fn script(&self, workload: &Workload, timing: Timing) -> Script {
        let mut script = self.trial.script(workload, timing);
        script.steps.retain(|(origin, _)| !matches!(origin, Origin::Task(task) if self.left_out.contains(task)));
        self.symptom.expose(&mut script, workload, timing.patience);
        script
    }

    pub fn runs_in_words(&self) -> String {
        let Repeats { failed, runs } = self.repeats;
        format!("{failed} of {runs} with the fault, and 0 of 1 without")
    }

    /// Each part with its label.
    pub fn account(&self, workload: &Workload) -> Vec<(&'static str, String)> {
        let mut parts = vec![
            ("fault", self.trial.in_words(workload)),
            ("seen", self.symptom.details()),
            ("runs", self.runs_in_words()),
        ];
        if !self.exits.is_empty() && !self.symptom.quotes_output() {
            parts.push(("exited", self.exits.clone()));
        }
        parts
    }

    pub fn in_words(&self, workload: &Workload) -> String {
        self.with_title(workload, self.account(workload))
    }

    fn with_title(&self, workload: &Workload, parts: Vec<(&str, String)>) -> String {
        let lines: String = parts.iter().map(|(label, text)| format!("{label}: {text}\n")).collect();
        format!("{}\n{lines}", self.title(workload))
    }

    /// A scenario that fails for as long as the bug is there. It is meant to be committed, so it quotes no output.
    pub fn text(&self, workload: &Workload, timing: Timing) -> String {
        let mut parts = self.account(workload);
        parts.retain(|(label, _)| *label != "exited" && !(*label == "seen" && self.symptom.quotes_output()));
        workload.text(&self.script(workload, timing), Some(&self.with_title(workload, parts)))
    }

    /// The groups of tasks that could be left out: each command, with the checks that follow it.
    pub fn parts(&self, workload: &Workload, timing: Timing) -> Vec<Vec<usize>> {
        let tasks = self.script(workload, timing).steps.into_iter().filter_map(|(origin, _)| match origin {
            Origin::Task(task) => Some(task),
            _ => None,
        });
        let tasks = tasks.collect::<Vec<_>>();
        let phases = workload.phases();
        let is_needed = |task: &usize| {
            *task < workload.set_up_tasks
                || workload.tasks[*task].step.is_none()
                || workload.tasks[*task].cycle_of(&workload.target.name).is_some()
                || matches!(self.symptom, Symptom::Step { task: failing, .. } if failing == *task)
        };
        tasks
            .chunk_by(|a, b| phases[*a] == phases[*b])
            .filter(|part| !part.iter().any(is_needed))
            .map(Vec::from)
            .collect()
    }
}
