//! Runs the user's command under each plan, seed and version, after a baseline without faults.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::command::{
    CommandRun, FAILS_WITHOUT_FAULTS, NamedPlan, SelectedTarget, UserCommand, has_failed_without_faults,
};
use super::suite::{CellContext, CellResult, Finished, Jobs, Output, Parallelism, Shard, Suite};
use crate::Error;
use crate::control::signals::INTERRUPTIONS;
use crate::lab::Pool;
use crate::report::journal::Verdict;
use crate::report::{self, Cell, CellId, ManifestEntry};
use crate::rules::catalog;
use crate::rules::plan::Draft;

const BASELINE: &str = "baseline";
const NO_BASELINE: &str = "it was not run, since the baseline did not pass";
const PAUSES_DROPPED: &str =
    "the suite fails when its tests wait for their controller, so all cells run as with --no-pause
Unless the controller is marked, a failure after a fault on a write is then inconclusive";
const MAX_CELLS: usize = 10_000;

pub struct Matrix {
    pub test: UserCommand,
    /// There is at least one.
    pub targets: Vec<SelectedTarget>,
    /// With none, the built-in ones are run.
    pub plans: Vec<PathBuf>,
    pub seeds: Option<u16>,
    pub first_seed: Option<u64>,
    pub parallelism: Parallelism,
    /// Without it, each cell that needs a lab gets a fresh one.
    pub labs: Option<Arc<Pool>>,
}

pub enum Event<'a> {
    CellBegan(&'a CellId),
    /// A baseline has failed, which may be due to the pauses.
    RetryingWithoutPauses(&'a CellId),
    /// This cell has failed beside others, before any fault fired.
    RunningOneAtATime(&'a CellId),
    CellEnded {
        cell: &'a Cell,
        left: usize,
    },
}

struct Job<'a> {
    place: CellId,
    chosen: &'a SelectedTarget,
    /// With the seed. A baseline has none.
    faults: Option<(&'a NamedPlan, u64)>,
    elsewhere: Option<String>,
}

impl Matrix {
    pub fn run(&self, output: Output, on_event: &(dyn Fn(Event) + Sync)) -> Result<Finished, Error> {
        let Parallelism { jobs: width, shard } = self.parallelism;
        let plans = self.plans(&self.targets[0])?;
        if self.targets.len() * plans.len() * usize::from(self.seeds.unwrap_or(1)) > MAX_CELLS {
            return Err(Error::bad_input(format!("plans × seeds × versions is past the limit of {MAX_CELLS} cells")));
        }
        let all = self.jobs(&self.targets, &plans);
        let listed = all.iter().map(|job| ManifestEntry { place: job.place.clone(), elsewhere: job.elsewhere.clone() });
        let suite = Suite::begin(output.of_shard(shard), listed.collect(), &self.plans, &INTERRUPTIONS)?;
        let own = all.iter().filter(|job| job.elsewhere.is_none());
        let (baselines, cells): (Vec<&Job>, Vec<&Job>) = own.partition(|job| job.faults.is_none());
        let replaced = Mutex::new(Vec::new());
        suite.in_parallel(&baselines, width, async |job| {
            let replacement = self.run_baseline(job, &suite, on_event).await;
            replaced.lock().extend(replacement);
        })?;

        let (earlier, replaced) = (suite.cells(), replaced.into_inner());
        self.run_cells(&cells, &suite, on_event, async |job| {
            // Each suite starts with its baseline.
            let baseline = earlier.iter().find(|cell| cell.place.suite == job.place.suite);
            if baseline.is_some_and(|baseline| baseline.verdict != Verdict::Passed) {
                suite.record(&suite.run_cell(&job.place, async |_| CellResult::could_not_run(NO_BASELINE)).await);
                return None;
            }
            let chosen = replaced.iter().find(|it| it.kubernetes == job.chosen.kubernetes).unwrap_or(job.chosen);
            on_event(Event::CellBegan(&job.place));
            Some(self.run_job(job, chosen, None, &suite).await)
        })?;
        let cells = suite.cells();
        // Whether nothing fired at all shows only once the shards are merged.
        let is_whole = shard.is_none_or(|shard| shard == Shard::WHOLE);
        Ok(suite.finish(if is_whole { report::overall(&cells) } else { report::worst(&cells) }))
    }

    /// A suite that binds a fixed port, or writes a fixed file, fails beside a copy of itself. That shows as a failure with
    /// no fault, although the baseline has passed. The cells then run one at a time, and so do those that have failed so far.
    fn run_cells(
        &self,
        jobs: &[&Job],
        suite: &Suite,
        on_event: &(dyn Fn(Event) + Sync),
        run: impl AsyncFn(&Job) -> Option<Cell> + Sync,
    ) -> Result<(), Error> {
        let record = |cell: &Cell| on_event(Event::CellEnded { left: suite.record(cell), cell });
        let is_shared = self.parallelism.jobs != Jobs::ONE && jobs.len() > 1;
        let has_clashed = AtomicBool::new(false);
        let settled = Mutex::new(HashSet::new());
        suite.in_parallel(jobs, self.parallelism.jobs, async |job| {
            if has_clashed.load(Ordering::Relaxed) {
                return;
            }
            let Some(cell) = run(job).await else { return };
            if !(is_shared && has_failed_without_faults(&cell)) {
                record(&cell);
                settled.lock().extend((cell.verdict <= Verdict::Passed).then_some(cell.place.folder));
            } else if !has_clashed.swap(true, Ordering::Relaxed) {
                on_event(Event::RunningOneAtATime(&job.place));
            }
        })?;
        if !has_clashed.into_inner() {
            return Ok(());
        }
        let settled = settled.into_inner();
        let left: Vec<_> = jobs.iter().filter(|job| !settled.contains(&job.place.folder)).collect();
        suite.in_parallel(&left, Jobs::ONE, async |job| run(job).await.iter().for_each(record))
    }

    /// Gives the target for the cells, if it is not the chosen one.
    async fn run_baseline(&self, job: &Job<'_>, suite: &Suite, on_event: &dyn Fn(Event)) -> Option<SelectedTarget> {
        on_event(Event::CellBegan(&job.place));
        let mut cell = self.run_job(job, job.chosen, None, suite).await;
        // Some tests count on their own timing, as when they name objects after the second.
        let replacement = job.chosen.without_pauses().filter(|_| cell.reason.starts_with(FAILS_WITHOUT_FAULTS));
        if let Some(target) = &replacement {
            on_event(Event::RetryingWithoutPauses(&job.place));
            cell = self.run_job(job, target, Some(PAUSES_DROPPED), suite).await;
        }
        on_event(Event::CellEnded { left: suite.record(&cell), cell: &cell });
        replacement
    }

    /// The remark is added if it passes.
    async fn run_job(&self, job: &Job<'_>, chosen: &SelectedTarget, remark: Option<&str>, suite: &Suite) -> Cell {
        let faults = job.faults.map(|(faults, seed)| faults.with_seed(seed));
        let SelectedTarget { target, rerun, .. } = chosen;
        let command_run = CommandRun {
            test: &self.test,
            target,
            faults: faults.as_ref(),
            name: &job.place.name,
            rerun,
            labs: self.labs.as_ref(),
        };
        let work = async |context: &CellContext<'_>| {
            let mut result = command_run.run(context).await;
            let remark = remark.filter(|_| result.verdict == Verdict::Passed);
            result.reason.extend(remark.map(|remark| format!("\n{remark}")));
            result
        };
        suite.run_cell(&job.place, work).await
    }

    /// They never come by chance, so that every shard has the same cells.
    fn seeds_of(&self, faults: &NamedPlan) -> impl Iterator<Item = u64> + use<> {
        let first = self.first_seed.or(faults.plan.seed.filter(|_| self.seeds.is_none())).unwrap_or(1);
        (0..self.seeds.unwrap_or(1)).map(move |offset| first.wrapping_add(offset.into()))
    }

    fn plans(&self, chosen: &SelectedTarget) -> Result<Vec<NamedPlan>, Error> {
        let deployment = chosen.target.deployment();
        let built_in = |entry: &catalog::BuiltIn| {
            let (plan, draft) =
                entry.source().and_then(|source| Draft::read(&source, &deployment)).map_err(Error::bad_input)?;
            Ok(NamedPlan { name: entry.name.into(), plan, draft, is_offered: true })
        };
        if self.plans.is_empty() {
            catalog::MATRIX.iter().map(built_in).collect()
        } else {
            NamedPlan::read_all(&self.plans, &deployment)
        }
    }

    /// Every shard that has a cell of some version also runs that version's baseline.
    fn jobs<'a>(&self, targets: &'a [SelectedTarget], plans: &'a [NamedPlan]) -> Vec<Job<'a>> {
        let mut jobs = Vec::new();
        let mut dealt = 0..;
        for chosen in targets {
            let seeded = plans.iter().flat_map(|faults| self.seeds_of(faults).map(move |seed| Some((faults, seed))));
            let job =
                |faults, elsewhere| Job { place: place(faults, chosen, targets.len() > 1), chosen, faults, elsewhere };
            let cells: Vec<Job> =
                seeded.zip(&mut dealt).map(|(faults, index)| job(faults, self.parallelism.elsewhere(index))).collect();
            jobs.push(job(None, cells.iter().map(|cell| cell.elsewhere.clone()).min().flatten()));
            jobs.extend(cells);
        }
        jobs
    }
}

fn place(faults: Option<(&NamedPlan, u64)>, chosen: &SelectedTarget, names_version: bool) -> CellId {
    let (row, column) = faults.map_or((BASELINE, None), |(faults, seed)| (&*faults.name, Some(format!("seed={seed}"))));
    let version = chosen.kubernetes.filter(|_| names_version);
    let settings: Vec<String> =
        column.clone().into_iter().chain(version.map(|version| format!("kubernetes={version}"))).collect();
    CellId {
        suite: version.map_or("matrix".into(), |version| format!("kubernetes {version}")),
        name: if settings.is_empty() { row.into() } else { format!("{row}[{}]", settings.join(",")) },
        row: row.into(),
        column: column.unwrap_or_default(),
        folder: Path::new(row).join(settings.join("-").replace('=', "-")).components().collect(),
    }
}
