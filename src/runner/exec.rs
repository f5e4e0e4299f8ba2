//! Runs the user's command once, under one plan or none.

use std::path::{Path, PathBuf};

use super::command::{CommandRun, NamedPlan, SelectedTarget, UserCommand};
use super::suite::{Finished, Jobs, Output, Suite};
use crate::Error;
use crate::control::signals::RELAYED;
use crate::report::{self, CellId, ManifestEntry};

const NO_PLAN: &str = "no-plan";

/// Also returns the plan's seed, which may have been drawn.
pub fn exec(
    test: &UserCommand,
    chosen: &SelectedTarget,
    plan: Option<&Path>,
    seed: Option<u64>,
    output: Output,
) -> Result<(Finished, Option<u64>), Error> {
    let faults = plan.map(|plan| NamedPlan::read(plan, &chosen.target.deployment())).transpose()?;
    let faults = faults
        .map(|faults| faults.with_seed(seed.or(faults.plan.seed).unwrap_or_else(|| rand::random::<u32>().into())));
    let seed = faults.as_ref().and_then(|faults| faults.plan.seed);
    let row = faults.as_ref().map_or(NO_PLAN, |faults| &faults.name);
    let column = seed.map(|seed| format!("seed={seed}"));
    let place = CellId {
        suite: "exec".into(),
        name: column.as_ref().map_or(row.into(), |column| format!("{row}[{column}]")),
        row: row.into(),
        column: column.unwrap_or_default(),
        folder: PathBuf::new(),
    };
    let cells = vec![ManifestEntry { place: place.clone(), elsewhere: None }];
    let suite = Suite::begin(output, cells, plan.map(PathBuf::from).as_slice(), &RELAYED)?;
    let command_run = CommandRun {
        test,
        target: &chosen.target,
        faults: faults.as_ref(),
        name: &place.name,
        rerun: &chosen.rerun,
        labs: None,
    };
    suite.in_parallel(&[command_run], Jobs::ONE, async |command_run| {
        suite.record(&suite.run_cell(&place, async |context| command_run.run(context).await).await);
    })?;
    Ok((suite.finish(report::worst(&suite.cells())), seed))
}
