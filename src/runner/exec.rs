//! Runs the user's command once, under one plan.

use std::path::{Path, PathBuf};

use super::harness::{Chosen, Faults, Test, TestRun};
use super::suite::{Finished, Output, Suite};
use crate::Error;
use crate::control::signals::RELAYED;
use crate::report::{self, Listed, Place};

/// Also returns the seed, which may have been drawn.
pub fn exec(
    test: &Test,
    chosen: &Chosen,
    plan: &Path,
    seed: Option<u64>,
    output: Output,
) -> Result<(Finished, u64), Error> {
    let faults = Faults::read(plan, &chosen.target.deployment())?;
    let seed = seed.or(faults.plan.seed).unwrap_or_else(|| rand::random::<u32>().into());
    let faults = faults.with_seed(seed);
    let place = Place {
        suite: "exec".into(),
        name: format!("{}[seed={seed}]", faults.name),
        row: faults.name.clone(),
        column: format!("seed={seed}"),
        folder: PathBuf::new(),
    };
    let suite = Suite::begin(output, vec![Listed { place: place.clone(), elsewhere: None }], &[plan.into()], &RELAYED)?;
    let test_run =
        TestRun { test, target: &chosen.target, faults: Some(&faults), name: &place.name, rerun: &chosen.rerun };
    suite.in_parallel(&[test_run], 1, async |test_run| {
        suite.record(&suite.run_cell(&place, async |bench| test_run.run(bench).await).await);
    })?;
    Ok((suite.finish(report::worst(&suite.cells())), seed))
}
