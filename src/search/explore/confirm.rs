//! Runs a trial, and a suspect again until it is a finding or a doubt.

use std::path::Path;

use super::judge::{Judge, Judgement};
use super::symptom::Symptom;
use super::workload::Script;
use super::{Explorer, Finding, Lessons, Trial};
use crate::cell::{Bench, Conclusion, Repro, Site};
use crate::journal::{RuleResult, Verdict};
use crate::model::units::show_duration;
use crate::report::{Place, REPRO};
use crate::search::shrink::Evidence;

/// For a suspect, beyond its first run.
const EVIDENCE: Evidence = Evidence { failures: 2, passes: 2 };

pub enum Yield {
    Nothing,
    /// It may be one that is known already.
    Finding(Box<Finding>),
    /// Why something that looked wrong is not reported.
    Doubt(String),
}

impl Explorer<'_> {
    async fn judged(&self, lessons: &Lessons, attempt: Attempt<'_>, bench: &Bench<'_>) -> (Judgement, Vec<RuleResult>) {
        let Attempt { script, sought, has_faults } = attempt;
        let (workload, baseline, patience) = (&self.workload, &lessons.baseline, self.patience);
        let judge = Judge { workload, bench, baseline, script, sought, patience, judgement: None.into() };
        let conclusion = self.run(script, !has_faults, bench, &judge).await;
        (judge.judgement.take().unwrap_or(Judgement::CouldNotRun(conclusion.reason)), conclusion.rules)
    }

    /// Runs a trial, and a suspect again unless its title `is_known`.
    pub async fn try_out(
        &self,
        lessons: &Lessons,
        trial: &Trial,
        bench: &Bench<'_>,
        is_known: impl Fn(&str) -> bool,
    ) -> (Conclusion, Yield) {
        let (workload, script) = (&self.workload, trial.script(&self.workload, lessons.pace));
        let (judgement, rules) =
            self.judged(lessons, Attempt { script: &script, sought: None, has_faults: true }, bench).await;
        let has_fired = rules.iter().any(|rule| rule.name == trial.kind().to_string() && rule.fired > 0);
        let conclude = |verdict, reason: &str| Conclusion::new(verdict, reason.into(), rules.clone());
        let doubt = |verdict, reason: String| (conclude(verdict, &reason), Yield::Doubt(reason));
        let symptom = match judgement {
            Judgement::CouldNotRun(reason) => return (conclude(Verdict::CouldNotRun, &reason), Yield::Nothing),
            Judgement::Sound if has_fired => return (conclude(Verdict::Passed, ""), Yield::Nothing),
            Judgement::Sound => {
                return (conclude(Verdict::NotApplicable, "the fault found nothing to act on"), Yield::Nothing);
            }
            Judgement::GaveUpEarly(task) => {
                return doubt(
                    Verdict::NotApplicable,
                    format!("{} gave up too early; let its command wait longer", workload.name_of(task)),
                );
            }
            Judgement::Shows(symptom) => symptom,
        };
        let (headline, details) = (symptom.headline(workload), symptom.details());
        if !has_fired {
            return doubt(Verdict::NotApplicable, format!("{headline}, though the fault did not act\n{details}"));
        }
        let mut finding = Finding {
            trial: trial.clone(),
            symptom,
            repeats: (1, 1),
            left_out: Vec::new(),
            is_minimal: false,
            also: Vec::new(),
        };
        let (title, mut reruns) = (finding.title(workload), Reruns::beside(bench.site, &bench.folder, "again"));
        if is_known(&title) {
            let reason =
                format!("{title}, as in an earlier trial\nfault: {}\nseen: {details}", trial.in_words(workload));
            return (conclude(Verdict::Failed, &reason), Yield::Finding(finding.into()));
        }
        match self.confirm(lessons, &mut finding, &mut reruns).await {
            Err(reason) => (conclude(Verdict::CouldNotRun, &reason), Yield::Nothing),
            Ok(Some((verdict, why_not))) => doubt(verdict, format!("{headline}, but {why_not}\n{details}")),
            Ok(None) => {
                finding.is_minimal = finding.parts(workload, lessons.pace).is_empty();
                let repro =
                    Some(Repro { text: finding.text(workload, lessons.pace), rerun: vec!["run".into(), REPRO.into()] });
                (
                    Conclusion { repro, ..conclude(Verdict::Failed, &finding.in_words(workload)) },
                    Yield::Finding(finding.into()),
                )
            }
        }
    }

    /// The trial's verdict and why, if the suspect is no finding.
    async fn confirm(
        &self,
        lessons: &Lessons,
        suspect: &mut Finding,
        reruns: &mut Reruns<'_>,
    ) -> Result<Option<(Verdict, String)>, String> {
        let (mut failures, mut misses) = (0, Vec::new());
        while failures < EVIDENCE.failures && misses.len() < EVIDENCE.passes {
            match self.rerun(lessons, suspect, true, reruns).await? {
                Rerun::Same => failures += 1,
                miss => misses.push(miss),
            }
        }
        let (failed, runs) = (1 + failures, 1 + failures + misses.len());
        suspect.repeats = (failed, runs);
        Ok(if failures == EVIDENCE.failures {
            let control = self.rerun(lessons, suspect, false, reruns).await?;
            (control != Rerun::Sound).then(|| (Verdict::Inconclusive, "it also fails without the fault".into()))
        } else if misses.contains(&Rerun::Sound) {
            Some((Verdict::Passed, format!("only in {failed} of {runs} runs")))
        } else {
            Some((Verdict::Inconclusive, "its repeats failed in other ways".into()))
        })
    }

    /// Runs the finding's own scenario.
    pub(super) async fn rerun(
        &self,
        lessons: &Lessons,
        finding: &Finding,
        has_faults: bool,
        reruns: &mut Reruns<'_>,
    ) -> Result<Rerun, String> {
        let (workload, mut script) = (&self.workload, finding.script(&self.workload, lessons.pace));
        if !has_faults && matches!(finding.symptom, Symptom::State { .. }) {
            // What a timer does while the fault lasts is not the fault's doing.
            let length = show_duration(finding.trial.length(lessons.pace));
            script.insert(workload.tasks.len(), &[format!("{{sleep: {length}}}")]);
        }
        let (attempt, mut outcome) = (Attempt { script: &script, sought: Some(&finding.symptom), has_faults }, None);
        let work = async |bench: &Bench| {
            let (judgement, rules) = self.judged(lessons, attempt, bench).await;
            let (verdict, reason, result) = match judgement {
                Judgement::CouldNotRun(reason) => return Conclusion::could_not_run(reason),
                Judgement::Sound => (Verdict::Passed, String::new(), Rerun::Sound),
                Judgement::GaveUpEarly(task) => {
                    (Verdict::Failed, format!("{} gave up too early", workload.name_of(task)), Rerun::Other)
                }
                Judgement::Shows(symptom) => {
                    let is_same = symptom.headline(workload) == finding.symptom.headline(workload);
                    (Verdict::Failed, symptom.headline(workload), if is_same { Rerun::Same } else { Rerun::Other })
                }
            };
            outcome = Some(result);
            Conclusion::new(verdict, reason, rules)
        };
        let cell = reruns.site.run(&reruns.next_place(&workload.scenario.name), work).await;
        outcome.ok_or(cell.reason)
    }
}

struct Attempt<'a> {
    script: &'a Script,
    sought: Option<&'a Symptom>,
    has_faults: bool,
}

#[derive(PartialEq, Eq)]
pub enum Rerun {
    Sound,
    Same,
    /// It failed in another way.
    Other,
}

/// Numbered folders inside a trial's own.
pub struct Reruns<'a> {
    site: &'a Site,
    folder: &'a Path,
    stem: &'static str,
    count: usize,
}

impl<'a> Reruns<'a> {
    pub fn beside(site: &'a Site, folder: &'a Path, stem: &'static str) -> Self {
        Self { site, folder: folder.strip_prefix(&site.root).unwrap_or(folder), stem, count: 0 }
    }

    fn next_place(&mut self, suite: &str) -> Place {
        self.count += 1;
        let name = format!("{}-{}", self.stem, self.count);
        Place { suite: suite.into(), folder: self.folder.join(&name), row: name.clone(), name, column: String::new() }
    }
}
