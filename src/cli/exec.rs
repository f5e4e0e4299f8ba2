//! `kubefault exec`

use std::path::PathBuf;

use super::output::print_message;
use super::results::{OutputArguments, conclude};
use super::{Exit, target};
use crate::Error;
use crate::report::journal::Verdict;
use crate::runner::exec::exec;

#[derive(clap::Args)]
pub struct Arguments {
    /// A plan's file, or a name from `kubefault list` [default: none, for tests that set off their own faults]
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// The seed for every draw, in place of the plan's own
    #[arg(long, value_name = "N", requires = "plan")]
    seed: Option<u64>,
    #[command(flatten)]
    output: OutputArguments,
    #[command(flatten)]
    target: target::Arguments,
}

/// The command has stdout to itself.
pub fn run(Arguments { plan, seed, output, target }: Arguments) -> Result<Exit, Error> {
    let is_kept = output.out.is_some();
    let (finished, seed) = exec(&target.test(true), &target.one_target()?, plan.as_deref(), seed, output.into())?;
    for cell in &finished.cells {
        print_message(&format!("kubefault: {} {}\n{}", cell.place.name, cell.verdict, target.account(cell)));
    }
    if let Some(seed) = seed.filter(|_| finished.verdict == Verdict::Failed && !is_kept) {
        print_message(&format!("  for a reproducer and a timeline, run it with --seed {seed} --out DIR"));
    }
    conclude(finished)
}
