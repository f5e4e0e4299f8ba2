//! Runs the user's command once, under one plan.

use std::path::{Path, PathBuf};

use super::command::{CommandRun, NamedPlan, SelectedTarget, UserCommand};
use super::suite::{Finished, Output, Suite};
use crate::Error;
use crate::control::signals::RELAYED;
use crate::report::{self, CellId, ManifestEntry};

/// Also returns the seed, which may have been drawn.
pub fn exec(
    test: &UserCommand,
    chosen: &SelectedTarget,
    plan: &Path,
    seed: Option<u64>,
    output: Output,
) -> Result<(Finished, u64), Error> {
    let faults = NamedPlan::read(plan, &chosen.target.deployment())?;
    let seed = seed.or(faults.plan.seed).unwrap_or_else(|| rand::random::<u32>().into());
    let faults = faults.with_seed(seed);
    let place = CellId {
        suite: "exec".into(),
        name: format!("{}[seed={seed}]", faults.name),
        row: faults.name.clone(),
        column: format!("seed={seed}"),
        folder: PathBuf::new(),
    };
    let suite =
        Suite::begin(output, vec![ManifestEntry { place: place.clone(), elsewhere: None }], &[plan.into()], &RELAYED)?;
    let command_run =
        CommandRun { test, target: &chosen.target, faults: Some(&faults), name: &place.name, rerun: &chosen.rerun };
    suite.in_parallel(&[command_run], 1, async |command_run| {
        suite.record(&suite.run_cell(&place, async |context| command_run.run(context).await).await);
    })?;
    Ok((suite.finish(report::worst(&suite.cells())), seed))
}
