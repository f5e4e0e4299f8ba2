//! `kubefault matrix`

use std::path::PathBuf;

use super::output::{begin_activity, print_message, print_result};
use super::results::{OutputArguments, ParallelismArguments, cell_line, conclude};
use super::{Exit, target};
use crate::Error;
use crate::report::journal::Verdict;
use crate::report::tally;
use crate::report::terminal::{grid, indented};
use crate::runner::matrix::{Event, Matrix};
use crate::runner::suite::Jobs;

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
    /// With --lab: start a new lab for each cell, in place of resetting an earlier one
    #[arg(long)]
    fresh_labs: bool,
    #[command(flatten)]
    parallelism: ParallelismArguments,
    #[command(flatten)]
    output: OutputArguments,
    #[command(flatten)]
    target: target::Arguments,
}

pub fn run(Arguments { plan, seeds, seed, fresh_labs, parallelism, output, target }: Arguments) -> Result<Exit, Error> {
    if fresh_labs && !target.lab {
        return Err(Error::bad_input("--fresh-labs has no effect without --lab"));
    }
    let parallelism = parallelism.or(Jobs::ONE);
    target.check_jobs(parallelism.jobs)?;
    let matrix = Matrix {
        test: target.test(false),
        targets: target.targets()?,
        plans: plan,
        seeds,
        first_seed: seed,
        parallelism,
        labs: (!fresh_labs).then(Default::default),
    };
    let finished = matrix.run(output.into(), &|event| show(event, &target))?;
    print_result(&format!("\n{}{}", grid(&finished.cells), tally(&finished.cells)));
    conclude(finished)
}

fn show(event: Event, target: &target::Arguments) {
    match event {
        Event::CellBegan(place) => begin_activity(&place.name),
        Event::RetryingWithoutPauses(place) => {
            print_message(&format!(
                "{} failed while its tests waited for their controller; trying --no-pause",
                place.name
            ));
        }
        Event::RunningOneAtATime(place) => print_message(&format!(
            "{} failed beside other cells before any fault fired, as if they shared a port or a file; going on one at a time",
            place.name
        )),
        Event::CellEnded { cell, left } => {
            print_message(&format!("{}; {left} to go", cell_line(cell)));
            if cell.verdict > Verdict::Passed || (cell.verdict == Verdict::Passed && !cell.reason.is_empty()) {
                print_message(&format!("{}\n", target.account(cell)));
            } else if let Some((_, why)) = cell.reason.split_once('\n') {
                print_message(&indented("  note: ", why));
            }
        }
    }
}
