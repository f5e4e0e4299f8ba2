//! How a run goes on from the earlier ones in its folder: their findings are tried again, and then what they did not reach.

use std::collections::HashMap;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::Event;
use super::queue::Queue;
use super::{EARLIER_FINDINGS, Exploration, FINDINGS};
use crate::Error;
use crate::report::{self, FindingReport, WriteError};
use crate::rules::plan::is_name;
use crate::runner::explore::{EarlierFinding, Finding, History, Preparation, Trial};

impl Exploration<'_> {
    pub(super) fn load_history(&self, is_fresh: bool) -> Result<(), Error> {
        let workload = self.workload();
        let subject = format!("{} in {} / {}", workload.target.name, workload.scenario.name, workload.case.name);
        let mut history = History::load(&self.suite.root);
        if is_fresh || history.subject != subject {
            history = History { subject, files: history.files, ..History::default() };
        }
        let mut progress = self.progress();
        progress.unconfirmed = std::mem::take(&mut history.earlier_findings);
        progress.history = history;
        drop(progress);
        self.save_history()
    }

    /// This run's trials, in their order.
    pub(super) fn choose_trials(&self, preparation: &Preparation, seed: Option<u64>) -> Vec<Trial> {
        let workload = self.workload();
        let mut progress = self.progress();
        let mut trials: Vec<(String, Trial)> =
            preparation.trials.iter().map(|trial| (self.place(trial).name, trial.clone())).collect();
        if let Some(seed) = seed {
            trials.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        }
        // Calls differ a little from run to run, so a finding's trial need not be derived again.
        progress.unconfirmed.retain(|earlier| {
            let name = self.place(&earlier.trial).name;
            let is_derived = trials.iter().any(|(other, _)| *other == name);
            let still_fits = earlier.tasks == workload.tasks.len() && earlier.trial.fits(workload);
            trials.extend((still_fits && !is_derived).then(|| (name, earlier.trial.clone())));
            is_derived || still_fits
        });
        let found: Vec<String> = progress.unconfirmed.iter().map(|earlier| self.place(&earlier.trial).name).collect();
        let tried: HashMap<&String, usize> = progress.history.tried.iter().zip(0..).collect();
        trials.retain(|(_, trial)| self.filter.admits(trial) && self.owns(trial));
        trials.sort_by_key(|(name, _)| (!found.contains(name), tried.get(name).copied()));
        if trials.iter().any(|(name, _)| tried.contains_key(name)) {
            (self.on_event)(Event::Resumed);
        }
        trials.into_iter().map(|(_, trial)| trial).collect()
    }

    pub(super) fn fill_queue(&self, trials: Vec<Trial>) {
        let mut progress = self.progress();
        progress.names = trials.iter().map(|trial| self.place(trial).name).collect();
        let mut follow_ups = std::mem::take(&mut progress.history.follow_ups);
        follow_ups.retain(|trial| {
            self.filter.admits(trial) && trial.fits(self.workload()) && progress.names.insert(self.place(trial).name)
        });
        progress.queue = Queue::new(trials, follow_ups);
    }

    /// What this trial found in an earlier run, until this one has tried it.
    pub(super) fn earlier_finding(&self, trial: &Trial) -> Option<EarlierFinding> {
        let name = self.place(trial).name;
        self.progress().unconfirmed.iter().find(|earlier| self.place(&earlier.trial).name == name).cloned()
    }

    /// Writes the findings, and then the history that counts on them.
    pub(super) fn save(&self, preparation: &Preparation) -> Result<(), Error> {
        let mut progress = self.progress();
        progress.findings.iter().try_for_each(|it| self.save_finding(it, preparation)).map_err(Error::could_not_run)?;
        progress.history.follow_ups = progress.queue.follow_ups.iter().cloned().collect();
        drop(progress);
        self.save_history()
    }

    fn save_finding(&self, finding: &Finding, preparation: &Preparation) -> Result<(), WriteError> {
        let workload = self.workload();
        let path = self.out.join(FINDINGS).join(finding.file_name(workload));
        let place = self.place(&finding.trial);
        let saved = FindingReport {
            title: finding.title(workload),
            fault: finding.trial.in_words(workload),
            seen: finding.symptom.details(),
            runs: finding.runs_in_words(),
            trials: [place.name].into_iter().chain(finding.also.clone()).collect(),
            file: path.to_string_lossy().into(),
            scenario: finding.text(workload, preparation.timing),
            markdown: finding.bug_report(workload),
        };
        report::write(&path, &saved.scenario)?;
        report::write(&path.with_extension("md"), &saved.markdown)?;
        saved.write(&self.suite.root.join(place.folder))
    }

    fn save_history(&self) -> Result<(), Error> {
        let mut progress = self.progress();
        let confirmed = progress.findings.iter().map(|finding| EarlierFinding::of(finding, self.workload()));
        let findings: Vec<EarlierFinding> = confirmed.chain(progress.unconfirmed.clone()).collect();
        let files: Vec<String> = findings.iter().map(|finding| finding.file.clone()).collect();
        let history = &mut progress.history;
        for name in history.files.iter().filter(|name| !files.contains(name)) {
            self.set_aside(name).map_err(|error| self.cannot_write(error))?;
        }
        history.files = files;
        history.earlier_findings = findings;
        history.save(&self.suite.root).map_err(|error| self.cannot_write(error))
    }

    /// It may be all that is left of a bug that has been fixed since. One that another shard has too stays.
    fn set_aside(&self, name: &String) -> std::io::Result<()> {
        let mut others = self.shard.all().filter(|other| *other != self.shard);
        let is_in_use = others.any(|other| History::load(&self.out.join(other.folder())).files.contains(name));
        let file = self.out.join(FINDINGS).join(name);
        if is_name(name) && !is_in_use && file.exists() {
            let folder = self.out.join(EARLIER_FINDINGS);
            std::fs::create_dir_all(&folder)?;
            std::fs::rename(&file, folder.join(name))?;
            if file.with_extension("md").exists() {
                std::fs::rename(file.with_extension("md"), folder.join(name).with_extension("md"))?;
            }
            (self.on_event)(Event::FindingSetAside(&folder.join(name)));
        }
        Ok(())
    }
}
