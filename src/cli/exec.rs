//! `kubefault exec`

use std::path::PathBuf;

use super::output::tell;
use super::suite::{Output, Suite};
use super::{Exit, Stop, target};
use crate::control::signals::RELAYED;
use crate::report::journal::Verdict;
use crate::report::{Listed, Place};
use crate::runner::harness::TestRun;

#[derive(clap::Args)]
pub struct Arguments {
    /// A plan's file, or a name from `kubefault list`
    #[arg(long, value_name = "FILE")]
    plan: PathBuf,
    /// The seed for every draw, in place of the plan's own
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: target::Arguments,
}

/// The command has stdout to itself.
pub fn run(Arguments { plan, seed, output, target }: Arguments) -> Result<Exit, Stop> {
    let chosen = target.one_target()?;
    let test = target.test(true);
    let faults = target.read_plan(&plan, &chosen.target.deployment())?;
    let seed = seed.or(faults.plan.seed).unwrap_or_else(|| rand::random::<u32>().into());
    let name = format!("{}[seed={seed}]", faults.name);
    let column = format!("seed={seed}");
    let place = Place { suite: "exec".into(), name, row: faults.name.clone(), column, folder: PathBuf::new() };
    let suite = Suite::begin(output, vec![Listed { place: place.clone(), elsewhere: None }], &[plan], &RELAYED)?;
    let faults = faults.with_seed(seed);
    let test_run =
        TestRun { test: &test, target: &chosen.target, faults: Some(&faults), name: &place.name, rerun: &chosen.rerun };
    suite.in_parallel(&[test_run], 1, async |test_run| {
        suite.record(&suite.site.run(&place, async |bench| test_run.run(bench).await).await);
    })?;
    let cell = suite.cells().remove(0);
    tell(&format!("kubefault: {} {}\n{}", cell.place.name, cell.verdict, target.account(&cell)));
    if cell.verdict == Verdict::Failed && !suite.site.is_kept {
        tell(&format!("  for a reproducer and a timeline, run it with --seed {seed} --out DIR"));
    }
    suite.finish(cell.verdict)
}
