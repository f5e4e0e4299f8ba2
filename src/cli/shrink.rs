//! `kubefault shrink`

use std::path::PathBuf;

use super::output::{begin_activity, print_message, print_result};
use super::results::{OutputArguments, conclude};
use super::{Exit, target};
use crate::Error;
use crate::report::rerun_line;
use crate::runner::command::SelectedTarget;
use crate::runner::repeat::Repeats;
use crate::runner::shrink::{Event, Shrink, ShrinkError, size};
use crate::runner::suite::Jobs;

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.default_value("kubefault-out/shrink")))]
pub struct Arguments {
    /// A plan under which the command fails
    #[arg(long, value_name = "FILE")]
    plan: PathBuf,
    /// How often to run the plan, and the result, to see how reliably they fail. Raise it for a flaky test
    #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u16).range(1..=1000))]
    tries: u16,
    /// The seed under which it fails [default: the plan's own, or else the first from 1 to --tries that does]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many tries run side by side. Each gets a lab
    #[arg(long, short, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,
    #[command(flatten)]
    output: OutputArguments,
    #[command(flatten)]
    target: target::Arguments,
}

pub fn run(Arguments { plan, tries, seed, jobs, output, target }: Arguments) -> Result<Exit, Error> {
    target.check_jobs(Jobs::Fixed(jobs))?;
    let chosen = &target.one_target()?;
    let on_event = &|event: Event| show(event, &target, chosen, tries);
    let shrink = Shrink { test: target.test(false), chosen, plan, tries: tries.into(), seed, jobs, on_event };
    let (finished, error) = shrink.run(output.into())?;
    let exit = conclude(finished)?;
    let with_cell = |problem: &str, cell| Error::could_not_run(format!("{problem}\n{}", target.account(cell)));
    match error.filter(|_| exit == Exit::CouldNotRun) {
        None => Ok(exit),
        Some(ShrinkError::CouldNotRun(cell)) => Err(with_cell(&cell.place.name, &cell)),
        Some(ShrinkError::FailedWithoutFault(cell)) => {
            Err(with_cell("the command failed before any fault fired", &cell))
        }
        Some(ShrinkError::Other(error)) => Err(error),
    }
}

fn show(event: Event, target: &target::Arguments, chosen: &SelectedTarget, tries: u16) {
    let count = |Repeats { failed, runs }| format!("failed {failed} of {runs}");
    match event {
        Event::RunBegan(place) => begin_activity(&format!("{}: {}", place.name, place.suite)),
        Event::PassedWithoutFaults { runs: 1 } => print_message("without faults: passed"),
        Event::PassedWithoutFaults { runs } => print_message(&format!("without faults: passed {runs} of {runs}")),
        Event::NoFailure { cell, has_failed_once } => {
            print_message(&target.account(cell));
            print_result(&match has_failed_once {
                true => format!("failed once, and then 0 of {tries} with that seed; raise --tries"),
                false => format!("failed 0 of {tries}, so there is nothing to shrink"),
            });
        }
        Event::Reproduced { plan, repeats } => {
            print_message(&format!("{}, seed {}: {}", size(plan), plan.seed.unwrap_or_default(), count(repeats)))
        }
        Event::CandidateTried { plan, repeats } => print_message(&format!("  {}: {}", size(plan), count(repeats))),
        Event::CandidateDropped { plan, runs } => {
            print_message(&format!("{}: failed 0 of {runs} after all", size(plan)))
        }
        Event::Shrunk { plan, repeats, file, total_runs } => {
            let rerun = rerun_line(&chosen.rerun, file, Some(&target.command_line()));
            print_result(&format!("{}# {}: {}", plan.text(), size(plan), count(repeats)));
            print_message(&target.with_reset(format!("{total_runs} runs in all\nrun it again: {rerun}")));
        }
        Event::Abandoned { file } => print_message(&format!("the smallest plan so far is in {}", file.display())),
    }
}
