//! Finds a client's bugs with no plan: learns from clean runs, derives trials from them, and judges each.
//!
//! Every run is an ordinary scenario, so a finding is a file that `kubefault run` takes.

mod baseline;
mod derive;
mod finding;
mod judge;
mod naming;
mod progress;
mod recording;
mod symptom;
#[cfg(test)]
mod tests;
mod trial;
mod workload;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use baseline::Baseline;
pub use finding::Finding;
use judge::{Judge, Judgement, Recorder};
pub use progress::{Progress, basis};
pub use recording::Recording;
use serde::{Deserialize, Serialize};
use trial::Pace;
pub use trial::{Kind, Trial};
use workload::Script;
pub use workload::Workload;

use super::shrink::{Cuts, Evidence};
use crate::cell::{Bench, Conclusion, Repro, Site};
use crate::exchange::fingerprint;
use crate::journal::{RuleResult, Verdict};
use crate::lab::binaries::Store;
use crate::report::{Place, REPRO};
use crate::scenario::{Options, Sequel, run_case_with};
use crate::state::Id;

/// Two would often agree by chance.
pub const CLEAN_RUNS: usize = 3;
const SHORTEST_QUIET: Duration = Duration::from_secs(2);
const LONGEST_TAKEOVER: Duration = Duration::from_secs(180);
/// For a suspect, beyond its first run.
const EVIDENCE: Evidence = Evidence { failures: 2, passes: 2 };

/// What the clean runs have taught.
#[derive(Serialize, Deserialize)]
pub struct Lessons {
    pub baseline: Baseline,
    pub trials: Vec<Trial>,
    pub pace: Pace,
}

pub struct Explorer<'a> {
    pub workload: Workload<'a>,
    pub patience: Duration,
    pub store: Arc<Store>,
}

pub enum Yield {
    Nothing,
    /// It may be one that is known already.
    Finding(Box<Finding>),
    /// Why something that looked wrong is not reported.
    Doubt(String),
}

/// A file name that shows the text, and differs for different texts.
pub fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let plain: String = words.collect::<Vec<_>>().join("-").to_ascii_lowercase().chars().take(80).collect();
    format!("{plain}-{}", hex::encode(&fingerprint([text.as_bytes()])[..2]))
}

impl Explorer<'_> {
    async fn run(&self, script: &Script, no_faults: bool, bench: &Bench<'_>, sequel: &impl Sequel) -> Conclusion {
        let options = Options { no_faults, seed: None, store: self.store.clone() };
        let scenario = match self.workload.read(script) {
            Ok(scenario) => scenario,
            Err(reason) => return Conclusion::could_not_run(reason),
        };
        let Some(case) = scenario.cases.first() else { return Conclusion::could_not_run("the trial is empty") };
        Conclusion { repro: None, ..Box::pin(run_case_with(&scenario, case, &options, bench, &|_| (), sequel)).await }
    }

    /// The first clean run waits long, and shows how late the cluster still changes.
    fn quiet_after(&self, first: Option<&Recording>) -> Duration {
        let lingering = first.map(|run| run.since(run.marks.last()).saturating_sub(self.patience));
        lingering
            .map_or(self.patience, |span| (SHORTEST_QUIET + Duration::from_secs(span.as_secs())).min(self.patience))
    }

    /// Adds a run without faults to the others.
    pub async fn observe(&self, runs: &mut Vec<Recording>, bench: &Bench<'_>) -> Conclusion {
        let script = self.workload.script(Duration::ZERO, self.quiet_after(runs.first()), 4 * self.patience);
        let recorder = Recorder { workload: &self.workload, bench, exits: Default::default(), recorded: None.into() };
        let conclusion = self.run(&script, true, bench, &recorder).await;
        match recorder.recorded.take() {
            Some(Ok(run)) if run.calls.is_empty() => {
                let reason = format!(
                    "{} made no call, so there is nothing to explore\nit has to use the KUBECONFIG that it is given",
                    self.workload.target.name
                );
                return Conclusion::new(Verdict::Inconclusive, reason, Vec::new());
            }
            Some(Ok(run)) => runs.push(run),
            Some(Err(halt)) => {
                let (problem, advice) = match halt.step.map(|number| script.origin_of(number)) {
                    Some(workload::Origin::Task(task)) => {
                        (format!("fails without faults, at {}", self.workload.name_of(task)), "")
                    }
                    Some(_) => (
                        "does not come to rest without faults".into(),
                        "\nif that is as it should be, add it to the scenario's `mask`",
                    ),
                    None => return Conclusion::could_not_run(halt.reason),
                };
                let luck = if runs.is_empty() { "" } else { "is not repeatable: it passed before, and now " };
                let detail = halt.reason.split_once(": ").map_or("", |(_, detail)| detail);
                return Conclusion::could_not_run(format!("the workload {luck}{problem}\n{detail}{advice}"));
            }
            None => {}
        }
        conclusion
    }

    /// The error says what differed.
    pub fn learn(&self, runs: &[Recording]) -> Result<Lessons, String> {
        let masks = &self.workload.case.masks;
        let baseline = Baseline::learn(runs, masks).map_err(|unsteady| {
            let advice = "have its last steps wait for the end, or add these to the scenario's `mask`";
            format!("the workload is not repeatable without faults\n{}\n{advice}", unsteady.join("\n"))
        })?;
        let takeover = runs.last().and_then(lease_of).unwrap_or_default().min(LONGEST_TAKEOVER);
        let trials = derive::derive(runs, &self.workload.phases(), &baseline.naming, masks);
        Ok(Lessons {
            baseline,
            trials,
            pace: Pace { patience: self.patience, quiet: self.quiet_after(runs.first()), takeover },
        })
    }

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
            Ok(Some(why_not)) => doubt(Verdict::Passed, format!("{headline}, but {why_not}\n{details}")),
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

    /// Why the suspect is no finding, if it is none.
    async fn confirm(
        &self,
        lessons: &Lessons,
        suspect: &mut Finding,
        reruns: &mut Reruns<'_>,
    ) -> Result<Option<String>, String> {
        let (mut failures, mut passes) = (0, 0);
        while failures < EVIDENCE.failures && passes < EVIDENCE.passes {
            *if self.rerun(lessons, suspect, true, reruns).await? == Rerun::Same {
                &mut failures
            } else {
                &mut passes
            } += 1;
        }
        suspect.repeats = (1 + failures, 1 + failures + passes);
        if failures < EVIDENCE.failures {
            return Ok(Some(format!("only in {} of {} runs", suspect.repeats.0, suspect.repeats.1)));
        }
        Ok((self.rerun(lessons, suspect, false, reruns).await? != Rerun::Sound)
            .then(|| "it also fails without the fault".into()))
    }

    /// Runs the finding's own scenario.
    async fn rerun(
        &self,
        lessons: &Lessons,
        finding: &Finding,
        has_faults: bool,
        reruns: &mut Reruns<'_>,
    ) -> Result<Rerun, String> {
        let (workload, script) = (&self.workload, finding.script(&self.workload, lessons.pace));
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

    /// Leaves out the steps that the finding does not need, for as long as `goes_on`. Its runs are kept in `folder`.
    pub async fn shrink(
        &self,
        lessons: &Lessons,
        finding: &mut Finding,
        site: &Site,
        folder: &Path,
        goes_on: impl Fn(&Finding) -> bool,
    ) {
        let (mut parts, mut reruns) =
            (finding.parts(&self.workload, lessons.pace), Reruns::beside(site, folder, "shorter"));
        // Later steps build on earlier ones, so they are the likelier to be spare.
        parts.reverse();
        let mut cuts = Cuts::new(parts.len());
        while let Some(cut) = cuts.next(parts.len()) {
            if !goes_on(finding) {
                return;
            }
            let mut shorter = Finding {
                left_out: [finding.left_out.clone(), parts[cut.clone()].concat()].concat(),
                ..finding.clone()
            };
            let is_promising = self.rerun(lessons, &shorter, true, &mut reruns).await == Ok(Rerun::Same)
                && self.rerun(lessons, &shorter, false, &mut reruns).await == Ok(Rerun::Sound);
            if is_promising && self.rerun(lessons, &shorter, true, &mut reruns).await == Ok(Rerun::Same) {
                shorter.repeats = (finding.repeats.0 + 2, finding.repeats.1 + 2);
                *finding = shorter;
                parts.drain(cut);
                cuts.worked();
            }
        }
        finding.is_minimal = site.signals.interruption().is_none();
    }
}

/// How long the target's leader lease lasts, if it has one.
fn lease_of(run: &Recording) -> Option<Duration> {
    let written: Vec<Id> =
        run.calls.iter().filter(|made| made.writes()).map(|made| Id::of(&made.call.object)).collect();
    let leases =
        run.entries.iter().filter(|entry| entry.id.resource == "leases" && entry.id.namespace != "kube-node-lease");
    let lines = leases.filter(|entry| written.contains(&entry.id)).flat_map(|entry| entry.lines.iter().flatten());
    lines
        .filter(|line| line.path == "spec.leaseDurationSeconds")
        .filter_map(|line| line.value.parse().ok())
        .max()
        .map(Duration::from_secs)
}

struct Attempt<'a> {
    script: &'a Script,
    sought: Option<&'a symptom::Symptom>,
    has_faults: bool,
}

#[derive(PartialEq, Eq)]
enum Rerun {
    Sound,
    Same,
    /// It failed in another way.
    Other,
}

/// Numbered folders inside a trial's own.
struct Reruns<'a> {
    site: &'a Site,
    folder: &'a Path,
    stem: &'static str,
    count: usize,
}

impl<'a> Reruns<'a> {
    fn beside(site: &'a Site, folder: &'a Path, stem: &'static str) -> Self {
        Self { site, folder: folder.strip_prefix(&site.root).unwrap_or(folder), stem, count: 0 }
    }

    fn next_place(&mut self, suite: &str) -> Place {
        self.count += 1;
        let name = format!("{}-{}", self.stem, self.count);
        Place { suite: suite.into(), folder: self.folder.join(&name), row: name.clone(), name, column: String::new() }
    }
}
