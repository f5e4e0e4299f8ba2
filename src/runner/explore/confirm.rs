//! Runs a trial, and a suspect again until it is a finding or a doubt.

use std::path::Path;

use super::evidence::{Dismissal, Rerun, weigh};
use super::judge::{Judge, Judgement, Outcome};
use super::spec::Step;
use super::symptom::Symptom;
use super::workload::Script;
use super::{EarlierFinding, Explorer, Finding, Lessons, Trial};
use crate::report::journal::{RuleResult, Verdict};
use crate::report::{Place, REPRO};
use crate::runner::repeat::Repeats;
use crate::runner::suite::{Bench, Conclusion, Repro, Suite};

/// How often a suspect must show again after its first run.
const REPEATS: usize = 2;
/// The same for one that an earlier run has confirmed.
const REPEATS_OF_EARLIER: usize = 1;

pub enum Yield {
    Nothing,
    /// It may be one that is known already.
    Finding(Box<Finding>),
    /// Why something that looked wrong is not reported.
    Doubt(String),
}

impl Explorer<'_> {
    async fn judged(&self, lessons: &Lessons, attempt: Attempt<'_>, bench: &Bench<'_>) -> (Outcome, Vec<RuleResult>) {
        let Attempt { trial, script, sought, has_faults } = attempt;
        let judge = Judge {
            rule: &trial.kind().to_string(),
            workload: &self.workload,
            baseline: &lessons.baseline,
            patience: self.patience,
            outcome: None.into(),
            bench,
            script,
            sought,
        };
        let conclusion = self.run(script, !has_faults, sought.and_then(Symptom::reference), bench, &judge).await;
        let unjudged =
            Outcome { judgement: Judgement::CouldNotRun(conclusion.reason), has_fired: false, exits: String::new() };
        (judge.outcome.take().unwrap_or(unjudged), conclusion.rules)
    }

    /// Runs a trial, and a suspect again unless its title `is_known`. `earlier` is what it found in an earlier run.
    pub async fn try_out(
        &self,
        lessons: &Lessons,
        trial: &Trial,
        earlier: Option<&EarlierFinding>,
        bench: &Bench<'_>,
        is_known: impl Fn(&str) -> bool,
    ) -> (Conclusion, Yield) {
        let workload = &self.workload;
        let script = trial.script(workload, lessons.pace);
        let attempt = Attempt { trial, script: &script, sought: None, has_faults: true };
        let (Outcome { judgement, has_fired, exits }, rules) = self.judged(lessons, attempt, bench).await;
        let conclude = |verdict, reason: &str| Conclusion::new(verdict, reason.into(), rules.clone());
        let doubt = |verdict, reason: String| (conclude(verdict, &reason), Yield::Doubt(reason));
        let symptom = match judgement {
            Judgement::CouldNotRun(reason) => return (conclude(Verdict::CouldNotRun, &reason), Yield::Nothing),
            Judgement::Sound if has_fired => return (conclude(Verdict::Passed, ""), Yield::Nothing),
            Judgement::Sound => {
                return (conclude(Verdict::NotApplicable, "the fault found nothing to act on"), Yield::Nothing);
            }
            Judgement::GaveUpEarly { task, ends_alike } => {
                let (verdict, sequel) = match (has_fired, ends_alike) {
                    (false, _) => (Verdict::Inconclusive, "though the fault did not act"),
                    (true, false) => (Verdict::Inconclusive, "so the trial cannot be judged"),
                    (true, true) => (Verdict::Passed, "and the target then caught up"),
                };
                let step = workload.name_of(task);
                return doubt(verdict, format!("{step} gave up too early, {sequel}; let its command wait longer"));
            }
            Judgement::Shows(symptom) => symptom,
        };
        let headline = symptom.headline(workload);
        let details = symptom.details();
        if !has_fired {
            return doubt(Verdict::Inconclusive, format!("{headline}, though the fault did not act\n{details}"));
        }
        let suspect = Finding {
            trial: trial.clone(),
            symptom,
            exits,
            repeats: Repeats { failed: 1, runs: 1 },
            left_out: Vec::new(),
            is_minimal: false,
            also: Vec::new(),
        };
        let title = suspect.title(workload);
        if is_known(&title) {
            let reason =
                format!("{title}, as in an earlier trial\nfault: {}\nseen: {details}", trial.in_words(workload));
            return (conclude(Verdict::Failed, &reason), Yield::Finding(suspect.into()));
        }
        let earlier = earlier.filter(|earlier| earlier.title == title && earlier.tasks == workload.tasks.len());
        match self.confirm(lessons, suspect, earlier, Reruns::beside(bench.suite, &bench.folder, "again")).await {
            Err(dismissal) => doubt(dismissal.verdict(), format!("{headline}, but {dismissal}\n{details}")),
            Ok(mut finding) => {
                finding.is_minimal |= finding.parts(workload, lessons.pace).is_empty();
                let repro =
                    Some(Repro { text: finding.text(workload, lessons.pace), rerun: vec!["run".into(), REPRO.into()] });
                (
                    Conclusion { repro, ..conclude(Verdict::Failed, &finding.in_words(workload)) },
                    Yield::Finding(finding.into()),
                )
            }
        }
    }

    /// It is first tried as short as an earlier run has left it.
    async fn confirm(
        &self,
        lessons: &Lessons,
        suspect: Finding,
        earlier: Option<&EarlierFinding>,
        mut reruns: Reruns<'_>,
    ) -> Result<Finding, Dismissal> {
        let mut confirm = async |finding: Finding, needed| {
            let rerun = async |has_faults| self.rerun(lessons, &finding, has_faults, &mut reruns).await;
            let repeats = weigh(needed, rerun).await?;
            Ok(Finding { repeats, ..finding })
        };
        if let Some(EarlierFinding { left_out, is_minimal, .. }) = earlier.cloned() {
            let is_whole = left_out.is_empty();
            let confirmed = confirm(Finding { left_out, is_minimal, ..suspect.clone() }, REPEATS_OF_EARLIER).await;
            if confirmed.is_ok() || is_whole {
                return confirmed;
            }
        }
        confirm(suspect, REPEATS).await
    }

    /// Runs the finding's own scenario.
    pub(super) async fn rerun(
        &self,
        lessons: &Lessons,
        finding: &Finding,
        has_faults: bool,
        reruns: &mut Reruns<'_>,
    ) -> Result<Rerun, String> {
        let workload = &self.workload;
        let mut script = finding.script(&self.workload, lessons.pace);
        if !has_faults && matches!(finding.symptom, Symptom::State { .. }) {
            // What a timer does while the fault lasts is not the fault's doing.
            script.insert(workload.tasks.len(), &[Step::sleep(finding.trial.length(lessons.pace))]);
        }
        let attempt = Attempt { trial: &finding.trial, script: &script, sought: Some(&finding.symptom), has_faults };
        let mut outcome = None;
        let work = async |bench: &Bench| {
            let (Outcome { judgement, has_fired, .. }, rules) = self.judged(lessons, attempt, bench).await;
            let (mut verdict, mut reason, mut result) = match judgement {
                Judgement::CouldNotRun(reason) => return Conclusion::could_not_run(reason),
                Judgement::Sound => (Verdict::Passed, String::new(), Rerun::Sound),
                Judgement::GaveUpEarly { task, .. } => {
                    (Verdict::Failed, format!("{} gave up too early", workload.name_of(task)), Rerun::Other)
                }
                Judgement::Shows(symptom) => {
                    let is_same = symptom.headline(workload) == finding.symptom.headline(workload);
                    (Verdict::Failed, symptom.headline(workload), if is_same { Rerun::Same } else { Rerun::Other })
                }
            };
            if has_faults && !has_fired {
                verdict = Verdict::Inconclusive;
                reason = format!("the fault did not fire\n{reason}");
                result = Rerun::NotFired { shows_symptom: result == Rerun::Same };
            }
            outcome = Some(result);
            Conclusion::new(verdict, reason, rules)
        };
        let cell = reruns.suite.run_cell(&reruns.next_place(&workload.scenario.name), work).await;
        outcome.ok_or(cell.reason)
    }
}

struct Attempt<'a> {
    trial: &'a Trial,
    script: &'a Script,
    sought: Option<&'a Symptom>,
    has_faults: bool,
}

/// Numbered folders inside a trial's own.
pub struct Reruns<'a> {
    suite: &'a Suite,
    folder: &'a Path,
    stem: &'static str,
    count: usize,
}

impl<'a> Reruns<'a> {
    pub fn beside(suite: &'a Suite, folder: &'a Path, stem: &'static str) -> Self {
        Self { suite, folder: folder.strip_prefix(&suite.root).unwrap_or(folder), stem, count: 0 }
    }

    fn next_place(&mut self, suite: &str) -> Place {
        self.count += 1;
        let name = format!("{}-{}", self.stem, self.count);
        Place { suite: suite.into(), folder: self.folder.join(&name), row: name.clone(), name, column: String::new() }
    }
}
