//! The runs without faults, with which every run of an exploration begins.

use parking_lot::Mutex;

use super::Event;
use super::Exploration;
use crate::Error;
use crate::report::journal::Verdict;
use crate::runner::explore::{CLEAN_RUNS, Preparation};
use crate::runner::suite::{CellContext, CellResult};

impl Exploration<'_> {
    /// `None` if they leave nothing to explore.
    pub(super) fn learn(&self) -> Result<Option<Preparation>, Error> {
        let learnt = Mutex::new(Ok(None));
        self.suite.in_parallel(&[()], 1, async |()| {
            let mut runs = Vec::new();
            let mut preparation = None;
            let mut cells = Vec::new();
            for place in (1..=CLEAN_RUNS).map(|number| self.clean_place(self.shard, number)) {
                (self.on_event)(Event::CleanRunBegan(&place));
                let work = async |context: &CellContext| {
                    let conclusion = self.explorer.observe(&mut runs, context).await;
                    match (runs.len() == CLEAN_RUNS).then(|| self.explorer.learn(&runs)).transpose() {
                        Ok(learnt) => preparation = learnt,
                        Err(reason) => return CellResult::could_not_run(reason),
                    }
                    conclusion
                };
                let cell = self.suite.run_cell(&place, work).await;
                (self.on_event)(Event::CleanRunEnded(&cell));
                let has_passed = cell.verdict == Verdict::Passed;
                cells.push(cell);
                if !has_passed {
                    break;
                }
            }
            *learnt.lock() = self.suite.add(cells).map(|()| preparation);
        })?;
        learnt.into_inner()
    }
}
