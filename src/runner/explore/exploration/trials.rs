//! Spends an exploration's budget on trials and on shrinking.

use std::time::Duration;

use parking_lot::Mutex;

use super::{Event, Exploration};
use crate::Error;
use crate::report::Cell;
use crate::report::journal::Verdict;
use crate::runner::explore::confirm::Findings;
use crate::runner::explore::derive::MAX_TRIALS;
use crate::runner::explore::{Finding, Preparation, Trial, TrialResult};
use crate::runner::suite::{CellContext, Jobs};

const CLAIM_PAUSE: Duration = Duration::from_millis(200);

/// One trial's view of the findings. What it has claimed is free again once this is dropped.
struct Claim<'a> {
    exploration: &'a Exploration<'a>,
    title: std::cell::Cell<Option<String>>,
}

impl Findings for Claim<'_> {
    fn is_known(&self, title: &str) -> bool {
        self.exploration.progress().findings.iter().any(|known| known.title(self.exploration.workload()) == title)
    }

    async fn claim(&self, title: &str) -> bool {
        // Two trials that each kept an earlier try's claim could wait for each other.
        self.release();
        while !self.exploration.progress().suspects.insert(title.into()) {
            tokio::time::sleep(CLAIM_PAUSE).await;
        }
        self.title.set(Some(title.into()));
        let is_new = !self.is_known(title);
        if is_new {
            (self.exploration.on_event)(Event::Suspect(title));
        }
        is_new
    }
}

impl Claim<'_> {
    fn release(&self) {
        self.title.take().map(|title| self.exploration.progress().suspects.remove(&title));
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.release();
    }
}

impl Exploration<'_> {
    fn has_time(&self) -> bool {
        self.began.elapsed() < self.budget && !self.is_interrupted()
    }

    pub(super) fn try_all(&self, preparation: &Preparation) -> Result<(), Error> {
        let waiting: Vec<Trial> = self.progress().queue.iter().cloned().collect();
        let earlier_findings = waiting.iter().take_while(|trial| self.earlier_finding(trial).is_some()).count();
        let failure = Mutex::new(None);
        let next = || {
            if self.jobs == Jobs::Auto && self.explorer.pool.as_ref().is_some_and(|pool| pool.is_busy_starting()) {
                return None;
            }
            let queue = &mut self.progress().queue;
            // However small the budget, a run misses no known bug and gets on by one.
            let is_due = queue.taken <= earlier_findings || self.has_time();
            (is_due && failure.lock().is_none()).then(|| queue.pop()).flatten()
        };
        self.suite.in_parallel_from(next, self.jobs, async |trial| {
            if let Err(error) = self.try_and_shrink(preparation, trial).await {
                *failure.lock() = Some(error);
            }
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }

    async fn try_and_shrink(&self, preparation: &Preparation, trial: Trial) -> Result<(), Error> {
        let claim = Claim { exploration: self, title: None.into() };
        let Some((cell, found)) = self.try_one(preparation, &trial, &claim).await else {
            self.progress().queue.put_back(trial);
            return Ok(());
        };
        let needs_explaining =
            cell.verdict == Verdict::CouldNotRun || matches!(found, TrialResult::Finding(_) | TrialResult::Doubt(_));
        let new_finding = self.note(&cell, found);
        drop(claim);
        self.suite.add([cell.clone()])?;
        self.save(preparation)?;
        let left = self.progress().queue.iter().count();
        (self.on_event)(Event::TrialEnded { cell: &cell, needs_explaining, left });
        if let Some(index) = new_finding {
            self.shrink(preparation, index).await;
        }
        Ok(())
    }

    /// `None` if it was interrupted. It gets a second try if its lab does not start, or if the machine was overloaded:
    /// a target that gets no CPU looks idle.
    async fn try_one(
        &self,
        preparation: &Preparation,
        trial: &Trial,
        claim: &Claim<'_>,
    ) -> Option<(Cell, TrialResult)> {
        let place = self.place(trial);
        let earlier = self.earlier_finding(trial);
        let mut result = None;
        for _ in 0..2 {
            (self.on_event)(Event::TrialBegan(&place));
            let load_before = self.suite.load.total();
            let mut found = TrialResult::Nothing;
            let work = async |context: &CellContext| {
                let conclusion;
                (conclusion, found) = self.explorer.try_out(preparation, trial, earlier.as_ref(), context, claim).await;
                conclusion
            };
            let cell = self.suite.run_cell(&place, work).await;
            if let TrialResult::FollowUps(trials) = &mut found {
                self.add_follow_ups(std::mem::take(trials));
            }
            let is_in_doubt = cell.verdict != Verdict::Failed && self.suite.load.was_overloaded_since(load_before);
            if cell.verdict == Verdict::CouldNotRun && self.is_interrupted() {
                return None;
            } else if cell.verdict != Verdict::CouldNotRun && !is_in_doubt {
                return Some((cell, found));
            }
            result = Some((cell, found));
        }
        result
    }

    fn add_follow_ups(&self, trials: Vec<Trial>) {
        let mut progress = self.progress();
        for trial in trials.into_iter().filter(|trial| self.filter.admits(trial) && trial.fits(self.workload())) {
            if progress.names.len() < 2 * MAX_TRIALS && progress.names.insert(self.place(&trial).name) {
                progress.queue.follow_ups.push_back(trial);
            }
        }
    }

    /// Returns the index of a finding that is new.
    fn note(&self, cell: &Cell, found: TrialResult) -> Option<usize> {
        let mut progress = self.progress();
        let name = cell.place.name.clone();
        if cell.verdict != Verdict::CouldNotRun {
            progress.history.note_tried(&name);
            progress.unconfirmed.retain(|earlier| self.place(&earlier.trial).name != name);
        }
        match found {
            TrialResult::Nothing | TrialResult::FollowUps(_) => {}
            TrialResult::Doubt(reason) => progress.doubts.push((name, reason)),
            TrialResult::Finding(new) => {
                let title = new.title(self.workload());
                progress.unconfirmed.retain(|earlier| earlier.title != title);
                let Some(known) = progress.findings.iter_mut().find(|known| known.title(self.workload()) == title)
                else {
                    progress.findings.push(*new);
                    return Some(progress.findings.len() - 1);
                };
                known.also.push(name);
            }
        }
        None
    }

    async fn shrink(&self, preparation: &Preparation, index: usize) {
        let mut finding = self.progress().findings[index].clone();
        if !self.shrinks || finding.is_minimal || !self.has_time() {
            return;
        }
        // Other trials add to `also` meanwhile.
        let keep = |shorter: &Finding| {
            let kept = &mut self.progress().findings[index];
            *kept = Finding { also: std::mem::take(&mut kept.also), ..shorter.clone() };
        };
        let title = finding.title(self.workload());
        (self.on_event)(Event::ShrinkingBegan(&title));
        let goes_on = |so_far: &Finding| {
            keep(so_far);
            (self.on_event)(Event::ShrinkingGoesOn(&title));
            self.save(preparation).is_ok() && self.has_time()
        };
        let folder = self.place(&finding.trial).folder;
        if let Err(reason) = self.explorer.shrink(preparation, &mut finding, &self.suite, &folder, goes_on).await {
            (self.on_event)(Event::ShrinkingFailed(&reason));
        }
        keep(&finding);
    }
}
