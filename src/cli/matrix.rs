//! `kubefault matrix`

use std::path::{Path, PathBuf};

use super::output::{begin_activity, say, tell};
use super::suite::{Output, Split, Suite};
use super::target::{self, Chosen};
use super::{Exit, Stop};
use crate::control::signals::INTERRUPTIONS;
use crate::report::journal::Verdict;
use crate::report::terminal::{grid, printable};
use crate::report::{self, Listed, Place};
use crate::rules::catalog;
use crate::rules::plan::Draft;
use crate::runner::cell::{Conclusion, Shard};
use crate::runner::harness::{Faults, TestRun};

const BASELINE: &str = "baseline";
const NO_BASELINE: &str = "it was not run, since the baseline did not pass";
const MOST_CELLS: usize = 10_000;

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.default_value("kubefault-out")))]
pub struct Arguments {
    /// Plans: files, folders or names from `kubefault list` [default: the built-in matrix]
    #[arg(long, value_name = "FILE|DIR", num_args = 1..)]
    plan: Vec<PathBuf>,
    /// Run each plan with this many seeds [default: one, the plan's own if it has one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    seeds: Option<u16>,
    /// The first seed [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    split: Split,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: target::Arguments,
}

struct Job<'a> {
    place: Place,
    chosen: &'a Chosen,
    /// With the seed. A baseline has none.
    faults: Option<(&'a Faults, u64)>,
    elsewhere: Option<String>,
}

impl Arguments {
    /// They never come by chance, so that every shard has the same cells.
    fn seeds_of(&self, faults: &Faults) -> impl Iterator<Item = u64> + use<> {
        let first = self.seed.or(faults.plan.seed.filter(|_| self.seeds.is_none())).unwrap_or(1);
        (0..self.seeds.unwrap_or(1)).map(move |offset| first.wrapping_add(offset.into()))
    }

    fn plans(&self, chosen: &Chosen) -> Result<Vec<Faults>, Stop> {
        let deployment = chosen.target.deployment();
        let built_in = |entry: &catalog::Entry| {
            let (plan, draft) =
                entry.source().and_then(|source| Draft::read(&source, &deployment)).map_err(Stop::bad_input)?;
            Ok(Faults { name: entry.name.into(), plan, draft, is_offered: true })
        };
        if self.plan.is_empty() {
            catalog::MATRIX.iter().map(built_in).collect()
        } else {
            self.target.read_plans(&self.plan, &deployment)
        }
    }

    /// Every shard that has a cell of some version also runs that version's baseline.
    fn jobs<'a>(&self, targets: &'a [Chosen], plans: &'a [Faults]) -> Vec<Job<'a>> {
        let mut jobs = Vec::new();
        let mut dealt = 0..;
        for chosen in targets {
            let seeded = plans.iter().flat_map(|faults| self.seeds_of(faults).map(move |seed| Some((faults, seed))));
            let job =
                |faults, elsewhere| Job { place: place(faults, chosen, targets.len() > 1), chosen, faults, elsewhere };
            let cells: Vec<Job> =
                seeded.zip(&mut dealt).map(|(faults, index)| job(faults, self.split.elsewhere(index))).collect();
            jobs.push(job(None, cells.iter().map(|cell| cell.elsewhere.clone()).min().flatten()));
            jobs.extend(cells);
        }
        jobs
    }
}

fn place(faults: Option<(&Faults, u64)>, chosen: &Chosen, names_version: bool) -> Place {
    let (row, column) = faults.map_or((BASELINE, None), |(faults, seed)| (&*faults.name, Some(format!("seed={seed}"))));
    let version = chosen.kubernetes.filter(|_| names_version);
    let settings: Vec<String> =
        column.clone().into_iter().chain(version.map(|version| format!("kubernetes={version}"))).collect();
    Place {
        suite: version.map_or("matrix".into(), |version| format!("kubernetes {version}")),
        name: if settings.is_empty() { row.into() } else { format!("{row}[{}]", settings.join(",")) },
        row: row.into(),
        column: column.unwrap_or_default(),
        folder: Path::new(row).join(settings.join("-").replace('=', "-")).components().collect(),
    }
}

pub fn run(mut arguments: Arguments) -> Result<Exit, Stop> {
    let Split { jobs: width, shard } = arguments.split;
    arguments.target.check_jobs(width)?;
    let targets = arguments.target.targets()?;
    let test = arguments.target.test(false);
    let plans = arguments.plans(&targets[0])?;
    if targets.len() * plans.len() * usize::from(arguments.seeds.unwrap_or(1)) > MOST_CELLS {
        return Err(Stop::bad_input(format!("plans × seeds × versions is past the limit of {MOST_CELLS} cells")));
    }
    let all = arguments.jobs(&targets, &plans);
    let listed = all.iter().map(|job| Listed { place: job.place.clone(), elsewhere: job.elsewhere.clone() }).collect();
    let suite =
        Suite::begin(std::mem::take(&mut arguments.output).of_shard(shard), listed, &arguments.plan, &INTERRUPTIONS)?;
    let own = all.iter().filter(|job| job.elsewhere.is_none());
    let (baselines, cells): (Vec<&Job>, Vec<&Job>) = own.partition(|job| job.faults.is_none());
    for wave in [baselines, cells] {
        let earlier = suite.cells();
        suite.in_parallel(&wave, width, async |job| {
            let faults = job.faults.map(|(faults, seed)| faults.with_seed(seed));
            let Chosen { target, rerun, .. } = job.chosen;
            let test_run = TestRun { test: &test, target, faults: faults.as_ref(), name: &job.place.name, rerun };
            // Each suite starts with its baseline.
            let baseline = earlier.iter().find(|cell| cell.place.suite == job.place.suite);
            if faults.is_some() && baseline.is_some_and(|baseline| baseline.verdict != Verdict::Passed) {
                suite.record(&suite.site.run(&job.place, async |_| Conclusion::could_not_run(NO_BASELINE)).await);
                return;
            }
            begin_activity(&job.place.name);
            let cell = suite.site.run(&job.place, async |bench| test_run.run(bench).await).await;
            let left = suite.record(&cell);
            tell(&format!(
                "{:<14} {} ({:.1}s); {left} to go",
                cell.verdict,
                printable(&cell.place.name),
                cell.duration.as_secs_f64()
            ));
            if cell.verdict > Verdict::Passed || (cell.verdict == Verdict::Passed && !cell.reason.is_empty()) {
                tell(&format!("{}\n", arguments.target.account(&cell)));
            }
        })?;
    }
    let cells = suite.cells();
    say(&format!("\n{}{}", grid(&cells), report::tally(&cells)));
    // Whether nothing fired at all shows only once the shards are merged.
    let is_whole = shard.is_none_or(|shard| shard == Shard::WHOLE);
    suite.finish(if is_whole { report::overall(&cells) } else { report::worst(&cells) })
}
