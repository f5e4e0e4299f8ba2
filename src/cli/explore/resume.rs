//! How an exploration begins: where an earlier one stopped, or else with the clean runs.

use std::sync::{Mutex, PoisonError};

use super::{EARLIER_FINDINGS, Exploration, FINDINGS, summary};
use crate::cell::{Bench, Conclusion};
use crate::cli::Stop;
use crate::cli::output::{begin_activity, tell};
use crate::cli::suite::account;
use crate::journal::Verdict;
use crate::plan::is_name;
use crate::report::{Cell, Listed};
use crate::search::explore::{CLEAN_RUNS, Lessons, Progress, basis};

impl Exploration<'_> {
    /// They may be all that is left of a bug that has been fixed since. Those that another shard has too stay.
    fn set_aside(&self, files: &[String]) -> std::io::Result<()> {
        let others = self.shard.all().filter(|other| *other != self.shard);
        let in_use: Vec<String> =
            others.flat_map(|other| Progress::load(&self.out.join(other.folder())).files).collect();
        let (from, to) = (self.out.join(FINDINGS), self.out.join(EARLIER_FINDINGS));
        for name in files.iter().filter(|name| is_name(name) && !in_use.contains(name) && from.join(name).exists()) {
            std::fs::create_dir_all(&to)?;
            std::fs::rename(from.join(name), to.join(name))?;
            tell(&format!("an earlier finding is now {}", to.join(name).display()));
        }
        Ok(())
    }

    /// `None` if the clean runs leave nothing to explore.
    pub(super) fn resume_or_learn(&self, is_fresh: bool) -> Result<Option<Lessons>, Stop> {
        let (root, basis) = (&self.suite.site.root, basis(self.workload(), self.explorer.patience));
        let listed = |shard| Listed {
            place: self.last_place(shard),
            elsewhere: (shard != self.shard).then(|| shard.to_string()),
        };
        self.suite.announce(self.shard.all().map(listed).collect())?;
        let mut earlier = Progress::load(root);
        let unrun = std::mem::take(&mut earlier.unrun);
        earlier.done.retain(|index| !unrun.contains(index));
        let has_work_left = |lessons: &Lessons| {
            self.wanted(lessons).iter().any(|(index, _)| !earlier.done.contains(index))
                || earlier.findings.iter().any(|finding| !finding.is_minimal)
        };
        if let Some(lessons) = Lessons::load(root).filter(|it| !is_fresh && earlier.basis == basis && has_work_left(it))
        {
            let done =
                earlier.done.iter().filter_map(|index| lessons.trials.get(*index)).map(|trial| self.place(trial));
            let places = (1..=CLEAN_RUNS).map(|number| self.clean_place(self.shard, number)).chain(done);
            self.suite.add(places.map(|place| Cell::read(root, place)))?;
            let count = summary::counted(earlier.done.len(), "trial");
            tell(&format!("resuming after {count}; --fresh would start over"));
            *self.progress() = earlier;
            return self.save(&lessons).map(|()| Some(lessons));
        }
        if !is_fresh && !earlier.basis.is_empty() {
            let cause =
                if earlier.basis == basis { "nothing was left to do" } else { "the scenario or a program has changed" };
            tell(&format!("starting over, since {cause}"));
        }
        self.set_aside(&earlier.files).map_err(|error| self.cannot_write(error))?;
        self.progress().save(root).map_err(|error| self.cannot_write(error))?;
        let Some(lessons) = self.learn()? else { return Ok(None) };
        lessons.save(root).map_err(|error| self.cannot_write(error))?;
        self.progress().basis = basis;
        summary::of_lessons(&lessons, self.wanted(&lessons).len());
        self.save(&lessons).map(|()| Some(lessons))
    }

    fn learn(&self) -> Result<Option<Lessons>, Stop> {
        let learnt = Mutex::new(Ok(None));
        self.suite.in_parallel(&[()], 1, async |()| {
            let (mut runs, mut lessons, mut cells) = (Vec::new(), None, Vec::new());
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
            *learnt.lock().unwrap_or_else(PoisonError::into_inner) = self.suite.add(cells).map(|()| lessons);
        })?;
        learnt.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
