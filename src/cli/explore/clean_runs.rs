//! The runs without faults, with which every run of an exploration begins.

use parking_lot::Mutex;

use super::Exploration;
use crate::cli::Stop;
use crate::cli::output::{begin_activity, tell};
use crate::cli::suite::account;
use crate::report::journal::Verdict;
use crate::runner::cell::{Bench, Conclusion};
use crate::runner::explore::{CLEAN_RUNS, Lessons};

impl Exploration<'_> {
    /// `None` if they leave nothing to explore.
    pub(super) fn learn(&self) -> Result<Option<Lessons>, Stop> {
        let learnt = Mutex::new(Ok(None));
        self.suite.in_parallel(&[()], 1, async |()| {
            let mut runs = Vec::new();
            let mut lessons = None;
            let mut cells = Vec::new();
            for place in (1..=CLEAN_RUNS).map(|number| self.clean_place(self.shard, number)) {
                begin_activity(&format!("without faults, {}", place.name));
                let work = async |bench: &Bench| {
                    let conclusion = self.explorer.observe(&mut runs, bench).await;
                    match (runs.len() == CLEAN_RUNS).then(|| self.explorer.learn(&runs)).transpose() {
                        Ok(learnt) => lessons = learnt,
                        Err(reason) => return Conclusion::could_not_run(reason),
                    }
                    conclusion
                };
                let cell = self.suite.site.run(&place, work).await;
                tell(&format!(
                    "{:<14} without faults, {} ({:.1}s)",
                    cell.verdict,
                    place.name,
                    cell.duration.as_secs_f64()
                ));
                let trouble = (cell.verdict != Verdict::Passed).then(|| account(&cell, None));
                cells.push(cell);
                if let Some(trouble) = trouble {
                    tell(&trouble);
                    break;
                }
            }
            *learnt.lock() = self.suite.add(cells).map(|()| lessons);
        })?;
        learnt.into_inner()
    }
}
