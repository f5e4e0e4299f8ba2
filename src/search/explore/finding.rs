//! A symptom that a fault brings about again and again, and the scenario that shows it.

use serde::{Deserialize, Serialize};

use super::slug;
use super::symptom::Symptom;
use super::trial::{Pace, Trial};
use super::workload::{Origin, Script, Workload};

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub trial: Trial,
    pub symptom: Symptom,
    /// It showed in so many of so many runs with the fault.
    pub repeats: (usize, usize),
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

    pub fn script(&self, workload: &Workload, pace: Pace) -> Script {
        let mut script = self.trial.without(&self.left_out).script(workload, pace);
        script.steps.retain(|(origin, _)| !matches!(origin, Origin::Task(task) if self.left_out.contains(task)));
        self.symptom.expose(&mut script, workload, pace.patience);
        script
    }

    /// Each part with its label.
    pub fn account(&self, workload: &Workload) -> [(&'static str, String); 3] {
        let (failed, runs) = self.repeats;
        [
            ("fault", self.trial.without(&self.left_out).in_words(workload)),
            ("seen", self.symptom.details()),
            ("runs", format!("{failed} of {runs} with the fault, and 0 of 1 without")),
        ]
    }

    pub fn in_words(&self, workload: &Workload) -> String {
        let parts = self.account(workload).map(|(label, text)| format!("{label}: {text}\n"));
        format!("{}\n{}", self.title(workload), parts.concat())
    }

    /// A scenario that fails for as long as the bug is there.
    pub fn text(&self, workload: &Workload, pace: Pace) -> String {
        workload.text(&self.script(workload, pace), Some(&self.in_words(workload)))
    }

    /// The groups of tasks that could be left out: each command, with the checks that follow it.
    pub fn parts(&self, workload: &Workload, pace: Pace) -> Vec<Vec<usize>> {
        let tasks = self.script(workload, pace).steps.into_iter().filter_map(|(origin, _)| match origin {
            Origin::Task(task) => Some(task),
            _ => None,
        });
        let (tasks, phases) = (tasks.collect::<Vec<_>>(), workload.phases());
        let is_needed = |task: &usize| {
            workload.tasks[*task].cycle_of(&workload.target.name).is_some()
                || matches!(self.symptom, Symptom::Step { task: failing, .. } if failing == *task)
        };
        tasks
            .chunk_by(|a, b| phases[*a] == phases[*b])
            .filter(|part| !part.iter().any(is_needed))
            .map(Vec::from)
            .collect()
    }
}
