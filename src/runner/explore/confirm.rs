//! Runs a trial, and a suspect again until it is a finding or a doubt.

use std::path::Path;

use super::bug_report::key_calls;
use super::evidence::{Dismissal, Rerun, weigh};
use super::judge::{Judge, Judgement, Outcome};
use super::spec::Step;
use super::symptom::{Difference, Symptom};
use super::workload::Script;
use super::{EarlierFinding, Explorer, Finding, LabChoice, Preparation, Trial};
use crate::report::journal::{RuleResult, Verdict};
use crate::report::{CellId, REPRO};
use crate::runner::repeat::Repeats;
use crate::runner::suite::{CellContext, CellResult, Repro, Suite};

/// How often a suspect must show again after its first run.
const REPEATS: usize = 2;
/// The same for one that an earlier run has confirmed.
const REPEATS_OF_EARLIER: usize = 1;

pub enum TrialResult {
    Nothing,
    /// It has passed, and leads to these trials with two faults.
    FollowUps(Vec<Trial>),
    /// It may be one that is known already.
    Finding(Box<Finding>),
    /// Why something that looked wrong is not reported.
    Doubt(String),
}

/// The findings so far.
pub trait Findings {
    fn is_known(&self, title: &str) -> bool;

    /// Whether this trial is to confirm the suspect. It waits while another trial is doing so.
    async fn claim(&self, title: &str) -> bool;
}

impl Explorer<'_> {
    async fn judged(
        &self,
        preparation: &Preparation,
        attempt: Attempt<'_>,
        context: &CellContext<'_>,
    ) -> (Outcome, Vec<RuleResult>) {
        let Attempt { trial, script, sought, has_faults, lab, is_known } = attempt;
        let judge = Judge {
            trial,
            is_known,
            run: None.into(),
            workload: &self.workload,
            baseline: &preparation.baseline,
            patience: self.patience,
            outcome: None.into(),
            context,
            script,
            sought,
        };
        let conclusion = self.run(script, !has_faults, sought.and_then(Symptom::reference), lab, context, &judge).await;
        let unjudged = Outcome {
            judgement: Judgement::CouldNotRun(conclusion.reason),
            has_fired: false,
            exits: String::new(),
            versions: String::new(),
            run: Default::default(),
        };
        let mut outcome = judge.outcome.take().unwrap_or(unjudged);
        // The fault may have kept a Secret from being stored, and then only the clean runs know it.
        let secrets = &preparation.baseline.secrets;
        outcome.exits = secrets.redact(&outcome.exits);
        if let Judgement::Shows(Symptom::Step { detail, .. } | Symptom::NeverIdle { detail }) = &mut outcome.judgement {
            *detail = secrets.redact(detail);
        }
        (outcome, conclusion.rules)
    }

    /// Runs a trial, and a suspect again unless it is known. `earlier` is what it found in an earlier run.
    pub async fn try_out(
        &self,
        preparation: &Preparation,
        trial: &Trial,
        earlier: Option<&EarlierFinding>,
        context: &CellContext<'_>,
        findings: &impl Findings,
    ) -> (CellResult, TrialResult) {
        let workload = &self.workload;
        let script = trial.script(workload, preparation.timing);
        let is_known = &|title: &str| findings.is_known(title);
        let attempt =
            Attempt { trial, script: &script, sought: None, has_faults: true, lab: LabChoice::Reused, is_known };
        let (Outcome { judgement, has_fired, exits, versions, run }, rules) =
            self.judged(preparation, attempt, context).await;
        let conclude = |verdict, reason: &str| CellResult::new(verdict, reason.into(), rules.clone());
        let doubt = |verdict, reason: String| (conclude(verdict, &reason), TrialResult::Doubt(reason));
        let symptom = match judgement {
            Judgement::CouldNotRun(reason) => return (conclude(Verdict::CouldNotRun, &reason), TrialResult::Nothing),
            Judgement::Sound if has_fired => {
                let follow_ups = preparation.second_faults.after(trial, &run, &preparation.baseline.naming);
                return (conclude(Verdict::Passed, ""), TrialResult::FollowUps(follow_ups));
            }
            Judgement::AwaitsRestart(when) => {
                let verdict = if has_fired { Verdict::Passed } else { Verdict::Inconclusive };
                let target = &workload.target.name;
                return doubt(verdict, format!("{target} gave up {when}, and its pod would start it again\n{exits}"));
            }
            Judgement::NoSuccessor => {
                return doubt(Verdict::NotApplicable, format!("a second replica does not keep running\n{exits}"));
            }
            Judgement::Sound => {
                return (conclude(Verdict::NotApplicable, "the fault found nothing to act on"), TrialResult::Nothing);
            }
            Judgement::GaveUpEarly { task, ends_alike } => {
                let (verdict, observer) = match (has_fired, ends_alike) {
                    (false, _) => (Verdict::Inconclusive, "though the fault did not act"),
                    (true, false) => (Verdict::Inconclusive, "so the trial cannot be judged"),
                    (true, true) => (Verdict::Passed, "and the target then caught up"),
                };
                let step = workload.name_of(task);
                return doubt(verdict, format!("{step} gave up too early, {observer}; let its command wait longer"));
            }
            Judgement::Shows(symptom) => symptom,
        };
        let headline = symptom.headline(workload);
        let details = symptom.details();
        if !has_fired {
            return doubt(Verdict::Inconclusive, format!("{headline}, though the fault did not act\n{details}"));
        }
        let mut reruns = Reruns::beside(context.suite, &context.folder, "again");
        let mut suspect = Finding {
            trial: trial.clone(),
            calls: key_calls(&run, &symptom, &preparation.baseline.naming),
            versions,
            symptom,
            exits,
            repeats: Repeats { failed: 1, runs: 1 },
            left_out: Vec::new(),
            is_minimal: false,
            also: Vec::new(),
        };
        // Another trial can show that while this one is repeated.
        let is_in_condition_log = |symptom: &Symptom| {
            let logs = &preparation.baseline.condition_logs;
            symptom.differences().next().is_some_and(|first| logs.include(&first.family, &first.path))
        };
        let mut has_second_chance = true;
        let mut finding = loop {
            let title = suspect.title(workload);
            if !findings.claim(&title).await {
                let reason =
                    format!("{title}, as in an earlier trial\nfault: {}\nseen: {details}", trial.in_words(workload));
                return (conclude(Verdict::Failed, &reason), TrialResult::Finding(suspect.into()));
            }
            let earlier = earlier.filter(|earlier| earlier.title == title && earlier.tasks == workload.tasks.len());
            let dismissal = match self.confirm(preparation, suspect.clone(), earlier, &mut reruns).await {
                Ok(finding) if is_in_condition_log(&finding.symptom) => Dismissal::InConditionLog,
                Ok(finding) => break finding,
                Err(dismissal) => dismissal,
            };
            // A difference that comes by chance must not hide one that comes every time.
            let steady = suspect.symptom.without_its_first(reruns.steady_differences.as_deref().unwrap_or_default());
            match steady.filter(|_| std::mem::take(&mut has_second_chance)) {
                Some(symptom) => {
                    suspect =
                        Finding { calls: key_calls(&run, &symptom, &preparation.baseline.naming), symptom, ..suspect }
                }
                None => {
                    let headline = suspect.symptom.headline(workload);
                    return doubt(dismissal.verdict(), format!("{headline}, but {dismissal}\n{details}"));
                }
            }
        };
        finding.is_minimal |= finding.parts(workload, preparation.timing).is_empty();
        let repro = Repro { text: finding.text(workload, preparation.timing), rerun: vec!["run".into(), REPRO.into()] };
        let conclusion = CellResult { repro: Some(repro), ..conclude(Verdict::Failed, &finding.in_words(workload)) };
        (conclusion, TrialResult::Finding(finding.into()))
    }

    /// It is first tried as short as an earlier run has left it.
    async fn confirm(
        &self,
        preparation: &Preparation,
        suspect: Finding,
        earlier: Option<&EarlierFinding>,
        reruns: &mut Reruns<'_>,
    ) -> Result<Finding, Dismissal> {
        let mut confirm = async |finding: Finding, needed| {
            let mut shown = 0;
            let rerun = async |has_faults| {
                // The repeat that decides is in a fresh lab.
                let lab = if has_faults && shown + 1 == needed { LabChoice::Fresh } else { LabChoice::Reused };
                let outcome = self.rerun(preparation, &finding, has_faults, lab, reruns).await;
                shown += usize::from(outcome == Ok(Rerun::Same));
                outcome
            };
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

    /// Runs the finding's own scenario. A fresh lab also gets CPU to spare, so that the other trials cannot sway it.
    pub(super) async fn rerun(
        &self,
        preparation: &Preparation,
        finding: &Finding,
        has_faults: bool,
        lab: LabChoice,
        reruns: &mut Reruns<'_>,
    ) -> Result<Rerun, String> {
        let workload = &self.workload;
        let mut script = finding.script(&self.workload, preparation.timing);
        if !has_faults && matches!(finding.symptom, Symptom::State { .. }) {
            // What a timer does while the fault lasts is not the fault's doing.
            script.insert(workload.tasks.len(), &[Step::sleep(finding.trial.length(preparation.timing))]);
        }
        let sought = Some(&finding.symptom);
        let attempt = Attempt { trial: &finding.trial, script: &script, sought, has_faults, lab, is_known: &|_| false };
        let _spare_cpu = if lab == LabChoice::Fresh { Some(reruns.suite.load.reserve_spare_cpu().await) } else { None };
        let mut outcome = None;
        let mut differences = None;
        let work = async |context: &CellContext| {
            let (Outcome { judgement, has_fired, run, .. }, rules) = self.judged(preparation, attempt, context).await;
            differences =
                (has_faults && has_fired).then(|| preparation.baseline.differences(&run, &workload.case.masks));
            let (mut verdict, mut reason, mut result) = match judgement {
                Judgement::CouldNotRun(reason) => return CellResult::could_not_run(reason),
                Judgement::Sound => (Verdict::Passed, String::new(), Rerun::Sound),
                Judgement::AwaitsRestart(_) | Judgement::NoSuccessor => {
                    (Verdict::Failed, "a replica of the target has exited".into(), Rerun::Other)
                }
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
            CellResult::new(verdict, reason, rules)
        };
        let cell = reruns.suite.run_cell(&reruns.next_place(&workload.scenario.name), work).await;
        if let Some(differences) = differences {
            let headlines: Vec<String> = differences.iter().map(Difference::headline).collect();
            reruns.steady_differences.get_or_insert_with(|| headlines.clone()).retain(|it| headlines.contains(it));
        }
        outcome.ok_or(cell.reason)
    }
}

struct Attempt<'a> {
    trial: &'a Trial,
    script: &'a Script,
    sought: Option<&'a Symptom>,
    has_faults: bool,
    lab: LabChoice,
    is_known: &'a dyn Fn(&str) -> bool,
}

/// Numbered folders inside a trial's own.
pub struct Reruns<'a> {
    suite: &'a Suite,
    folder: &'a Path,
    stem: &'static str,
    count: usize,
    /// The headlines of those that every run with the fault has had.
    steady_differences: Option<Vec<String>>,
}

impl<'a> Reruns<'a> {
    pub fn beside(suite: &'a Suite, folder: &'a Path, stem: &'static str) -> Self {
        Self {
            suite,
            folder: folder.strip_prefix(&suite.root).unwrap_or(folder),
            stem,
            count: 0,
            steady_differences: None,
        }
    }

    fn next_place(&mut self, suite: &str) -> CellId {
        self.count += 1;
        let name = format!("{}-{}", self.stem, self.count);
        CellId { suite: suite.into(), folder: self.folder.join(&name), row: name.clone(), name, column: String::new() }
    }
}
