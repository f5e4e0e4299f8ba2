//! The runs without faults, with which every run of an exploration begins.
//!
//! They also show whether the workload bears what makes trials fast: running side by side, and in a lab that was reset.

use parking_lot::Mutex;

use super::{Event, Exploration};
use crate::Error;
use crate::report::Cell;
use crate::report::journal::Verdict;
use crate::runner::explore::recording::Recording;
use crate::runner::explore::{CLEAN_RUNS, LabChoice, Preparation};
use crate::runner::suite::{CellContext, CellResult, Jobs};

/// One difference can be chance.
const TRIES: usize = 2;

struct CleanRun {
    cell: Cell,
    recording: Option<Recording>,
}

impl Exploration<'_> {
    /// `None` if they leave nothing to explore.
    pub(super) fn learn(&mut self) -> Result<Option<Preparation>, Error> {
        let mut runs = self.run_clean(&[1], None, Jobs::ONE)?;
        let Some(first) = runs.first_mut().and_then(|run| run.recording.take()) else {
            return self.conclude_clean_runs(runs).map(|()| None);
        };
        let mut recordings = vec![first];
        let numbers: Vec<usize> = (2..=CLEAN_RUNS).collect();
        let mut failures = 0;
        let learnt = loop {
            let width = if self.jobs == Jobs::ONE { Jobs::ONE } else { Jobs::Fixed(numbers.len() as u16) };
            recordings.truncate(1);
            runs.truncate(1);
            runs.extend(self.run_clean(&numbers, recordings.first(), width)?);
            recordings.extend(runs.iter_mut().filter_map(|run| run.recording.take()));
            let learnt = (recordings.len() == CLEAN_RUNS).then(|| self.explorer.learn(&recordings, &self.filter));
            if matches!(learnt, Some(Ok(_))) || width == Jobs::ONE || self.is_interrupted() {
                break learnt;
            }
            failures += 1;
            if failures == TRIES {
                let failed_run =
                    runs.iter().find(|run| run.cell.verdict != Verdict::Passed).map(|run| &run.cell.reason);
                let reason = failed_run.or(learnt.as_ref().and_then(|learnt| learnt.as_ref().err()));
                (self.on_event)(Event::RunningOneAtATime(reason.map_or("", String::as_str)));
                self.jobs = Jobs::ONE;
            }
        };
        if let Some(Err(reason)) = &learnt {
            runs.push(self.report_unsteadiness(reason)?);
        }
        self.conclude_clean_runs(runs)?;
        let Some(Ok(preparation)) = learnt else { return Ok(None) };
        self.check_reuse(&preparation, &recordings[0])?;
        Ok(Some(preparation))
    }

    /// Those up to [`CLEAN_RUNS`] are in fresh labs, and so show what differs from one lab to another.
    fn run_clean(&self, numbers: &[usize], first: Option<&Recording>, jobs: Jobs) -> Result<Vec<CleanRun>, Error> {
        let runs = Mutex::new(Vec::new());
        self.suite.in_parallel(numbers, jobs, async |number| {
            let place = self.clean_place(self.shard, *number);
            let lab = if *number > CLEAN_RUNS { LabChoice::Reused } else { LabChoice::NewForPool };
            (self.on_event)(Event::CleanRunBegan(&place));
            let mut recording = None;
            let work = async |context: &CellContext| match self.explorer.observe(first, lab, context).await {
                Ok(run) => {
                    recording = Some(run);
                    CellResult::new(Verdict::Passed, String::new(), Vec::new())
                }
                Err(conclusion) => conclusion,
            };
            let cell = self.suite.run_cell(&place, work).await;
            (self.on_event)(Event::CleanRunEnded(&cell));
            runs.lock().push((*number, CleanRun { cell, recording }));
        })?;
        let mut runs = runs.into_inner();
        runs.sort_by_key(|(number, _)| *number);
        Ok(runs.into_iter().map(|(_, run)| run).collect())
    }

    fn report_unsteadiness(&self, reason: &str) -> Result<CleanRun, Error> {
        let place = self.comparison_place();
        let cell = self.run_verdict_cell(&place, CellResult::could_not_run(reason))?;
        (self.on_event)(Event::CleanRunEnded(&cell));
        Ok(CleanRun { cell, recording: None })
    }

    fn conclude_clean_runs(&self, runs: Vec<CleanRun>) -> Result<(), Error> {
        self.suite.add(runs.into_iter().map(|run| run.cell))
    }

    /// Gives up the pool if a lab cannot be reset, or the workload then ends otherwise.
    fn check_reuse(&mut self, preparation: &Preparation, first: &Recording) -> Result<(), Error> {
        let mut obstacle = None;
        for number in (CLEAN_RUNS + 1..).take(TRIES).filter(|_| self.explorer.pool.is_some()) {
            let Some(CleanRun { cell, recording }) = self.run_clean(&[number], Some(first), Jobs::ONE)?.pop() else {
                break;
            };
            let difference = match recording {
                Some(run) => preparation.baseline.first_difference(&run, &self.workload().case.masks),
                None => cell.reason.lines().next().map(String::from),
            };
            obstacle = match self.explorer.pool.as_ref().and_then(|pool| pool.last_failure.lock().take()) {
                Some(cause) => Some(format!("a lab could not be reset after the workload: {cause}")),
                None => difference.map(|it| format!("in a lab that was reset, the workload ends otherwise: {it}")),
            };
            if obstacle.is_none() {
                return self.suite.add([cell]);
            }
        }
        if let Some(obstacle) = obstacle.filter(|_| !self.is_interrupted()) {
            (self.on_event)(Event::NotReusingLabs(&obstacle));
            self.explorer.pool = None;
        }
        Ok(())
    }
}
