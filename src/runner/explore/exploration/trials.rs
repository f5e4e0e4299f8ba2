//! Spends an exploration's budget on trials and on shrinking.

use parking_lot::Mutex;

use super::Event;
use super::Exploration;
use crate::Error;
use crate::report::Cell;
use crate::report::journal::Verdict;
use crate::runner::explore::{Finding, Preparation, Trial, TrialResult};
use crate::runner::suite::CellContext;

impl Exploration<'_> {
    /// Once there is a finding, the last third of the budget is for shrinking.
    pub(super) fn has_time_for_trials(&self) -> bool {
        let awaits_shrinking = !self.to_shrink().is_empty();
        self.began.elapsed() < if awaits_shrinking { self.budget - self.budget / 3 } else { self.budget }
    }

    pub(super) fn left<'t>(&self, trials: &'t [Trial]) -> Vec<&'t Trial> {
        let progress = self.progress();
        trials.iter().filter(|trial| !progress.done.contains(&self.place(trial).name)).collect()
    }

    pub(super) fn try_all(&self, preparation: &Preparation, trials: &[Trial], jobs: u16) -> Result<(), Error> {
        let waiting: Vec<(usize, &Trial)> = self.left(trials).into_iter().enumerate().collect();
        let earlier_findings = waiting.iter().take_while(|(_, trial)| self.earlier_finding(trial).is_some()).count();
        let failure = Mutex::new(None);
        let fail = |error: Error| *failure.lock() = Some(error);
        self.suite.in_parallel(&waiting, jobs, async |(index, trial)| {
            // However small the budget, a run misses no known bug and gets on by one.
            let is_due = *index <= earlier_findings;
            if !(is_due || self.has_time_for_trials()) || failure.lock().is_some() {
                return;
            }
            let Some((cell, found)) = self.try_one(preparation, trial).await else { return };
            let needs_explaining = cell.verdict == Verdict::CouldNotRun || !matches!(found, TrialResult::Nothing);
            self.note(&cell, found);
            self.suite.add([cell.clone()]).and_then(|()| self.save(preparation)).unwrap_or_else(fail);
            (self.on_event)(Event::TrialEnded { cell: &cell, needs_explaining, left: self.left(trials).len() });
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// `None` if it was interrupted. A lab that does not start gets a second try.
    async fn try_one(&self, preparation: &Preparation, trial: &Trial) -> Option<(Cell, TrialResult)> {
        let is_known = |title: &str| {
            let is_known = self.progress().findings.iter().any(|known| known.title(self.workload()) == title);
            if !is_known {
                (self.on_event)(Event::Suspect(title));
            }
            is_known
        };
        let place = self.place(trial);
        let earlier = self.earlier_finding(trial);
        let mut result = None;
        for _ in 0..2 {
            (self.on_event)(Event::TrialBegan(&place));
            let mut found = TrialResult::Nothing;
            let work = async |context: &CellContext| {
                let conclusion;
                (conclusion, found) =
                    self.explorer.try_out(preparation, trial, earlier.as_ref(), context, is_known).await;
                conclusion
            };
            let cell = self.suite.run_cell(&place, work).await;
            if cell.verdict != Verdict::CouldNotRun {
                return Some((cell, found));
            } else if self.is_interrupted() {
                return None;
            }
            result = Some((cell, found));
        }
        result
    }

    fn note(&self, cell: &Cell, found: TrialResult) {
        let mut progress = self.progress();
        let name = cell.place.name.clone();
        progress.done.insert(name.clone());
        if cell.verdict != Verdict::CouldNotRun {
            progress.history.note_tried(&name);
            progress.unconfirmed.retain(|earlier| self.place(&earlier.trial).name != name);
        }
        match found {
            TrialResult::Nothing => {}
            TrialResult::Doubt(reason) => progress.doubts.push((name, reason)),
            TrialResult::Finding(new) => {
                let title = new.title(self.workload());
                progress.unconfirmed.retain(|earlier| earlier.title != title);
                match progress.findings.iter_mut().find(|known| known.title(self.workload()) == title) {
                    Some(known) => known.also.push(name),
                    None => progress.findings.push(*new),
                }
            }
        }
    }

    /// Each with its index.
    fn to_shrink(&self) -> Vec<(usize, Finding)> {
        let progress = self.progress();
        let all = progress.findings.iter().cloned().enumerate();
        all.filter(|(index, finding)| self.shrinks && !finding.is_minimal && !progress.unshrinkable.contains(index))
            .collect()
    }

    pub(super) fn shrink_all(&self, preparation: &Preparation, jobs: u16) -> Result<(), Error> {
        let findings = self.to_shrink();
        let keep = |index: usize, finding: &Finding| self.progress().findings[index] = finding.clone();
        self.suite.in_parallel(&findings, jobs, async |(index, finding)| {
            let folder = self.place(&finding.trial).folder;
            let mut finding = finding.clone();
            if self.began.elapsed() < self.budget {
                (self.on_event)(Event::ShrinkingBegan(&finding.title(self.workload())));
            }
            let goes_on = |so_far: &Finding| {
                keep(*index, so_far);
                (self.on_event)(Event::ShrinkingGoesOn(&so_far.title(self.workload())));
                self.save(preparation).is_ok() && self.began.elapsed() < self.budget && !self.is_interrupted()
            };
            let shrunk = self.explorer.shrink(preparation, &mut finding, &self.suite, &folder, goes_on).await;
            if let Err(reason) = shrunk {
                self.progress().unshrinkable.push(*index);
                (self.on_event)(Event::ShrinkingFailed(&reason));
            }
            keep(*index, &finding);
        })
    }
}
