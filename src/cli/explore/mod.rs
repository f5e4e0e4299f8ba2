//! `kubefault explore`

mod summary;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::fetch::Binaries;
use super::output::{begin_activity, print_message};
use super::results::{OutputArguments, ParallelismArguments, account, cell_line, conclude};
use super::{Exit, one_of, positive_duration};
use crate::Error;
use crate::report::journal::Verdict;
use crate::report::terminal::{indented, printable};
use crate::runner::explore::{Event, Filter, Kind, Options, explore};
use crate::runner::suite::Jobs;

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.default_value("kubefault-out/explore").help("Keep the findings, journals, logs and reports in this folder. A run goes on from the earlier ones in it, and reuses none of their verdicts")))]
#[command(mut_arg("jobs", |jobs| jobs.help("How many trials run side by side; `auto` follows the cores and the memory at hand [default: auto, or 1 with --fresh-labs]")))]
pub struct Arguments {
    /// A scenario whose steps are a workload. It needs no rules, and any that it has are left out
    #[arg(value_name = "SCENARIO")]
    scenario: PathBuf,
    /// The program, controller-manager, scheduler or node whose bugs are sought
    #[arg(long, value_name = "NAME")]
    target: String,
    /// Which of the scenario's cases, if it has several
    #[arg(long, value_name = "NAME")]
    case: Option<String>,
    /// Start nothing new after this long. Earlier findings of the chosen kinds and one more trial are always tried, and a trial that is under way is finished
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = positive_duration)]
    budget: Duration,
    /// How long the target gets to catch up after a fault. Raise it for one that retries slowly
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    patience: Duration,
    /// Try only these kinds of fault, separated by commas [default: all]
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = one_of::<Kind>())]
    only: Vec<Kind>,
    /// Try only faults on these resources, separated by commas [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    resource: Vec<String>,
    /// Make the clean runs, print the trials in their order, and try none
    #[arg(long, conflicts_with_all = ["budget", "fresh", "no_shrink", "fresh_labs", "out", "junit"])]
    list: bool,
    /// Leave each finding with all of the workload's steps, and spend the whole budget on trials
    #[arg(long)]
    no_shrink: bool,
    /// Start with the first trial, whatever earlier runs have tried, and set their findings aside
    #[arg(long)]
    fresh: bool,
    /// Start a new lab for each run, in place of resetting an earlier one
    #[arg(long)]
    fresh_labs: bool,
    /// Try the trials in a random order from this seed [default: those most unlike the earlier ones first]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    parallelism: ParallelismArguments,
    #[command(flatten)]
    binaries: Binaries,
    #[command(flatten)]
    output: OutputArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit, Error> {
    let options = Options {
        scenario: arguments.scenario,
        target: arguments.target,
        case: arguments.case,
        budget: arguments.budget,
        patience: arguments.patience,
        filter: Filter { kinds: arguments.only, resources: arguments.resource },
        only_lists: arguments.list,
        shrinks: !arguments.no_shrink,
        fresh: arguments.fresh,
        fresh_labs: arguments.fresh_labs,
        seed: arguments.seed,
        parallelism: arguments.parallelism.or(if arguments.fresh_labs { Jobs::ONE } else { Jobs::Auto }),
        store: Arc::new(arguments.binaries.store()?),
        output: arguments.output.into(),
    };
    conclude(explore(options, &show)?)
}

fn show(event: Event) {
    match event {
        Event::RulesLeftOut => {
            print_message("the scenario's rules are left out, and so are the steps about them and its symptoms")
        }
        Event::CleanRunBegan(place) => begin_activity(&format!("without faults, {}", place.name)),
        Event::CleanRunEnded(cell) => {
            let seconds = cell.duration.as_secs_f64();
            print_message(&format!("{:<14} without faults, {} ({seconds:.1}s)", cell.verdict, cell.place.name));
            if cell.verdict != Verdict::Passed {
                print_message(&account(cell, None));
            }
        }
        Event::RunningOneAtATime(reason) => print_message(&format!(
            "side by side, the runs did not all end as the first did, so they are going on one at a time\n{}\n  if they share a port, run the target as in its pod",
            indented("  ", reason)
        )),
        Event::NotReusingLabs(reason) => print_message(&format!("{}; each run gets a fresh lab", printable(reason))),
        Event::Learned { preparation, chosen_trials } => summary::before_the_trials(preparation, chosen_trials),
        Event::Listed { trials, workload } => summary::list(trials, workload),
        Event::Resumed => print_message(
            "going on from earlier runs: first their findings, then what they did not reach; --fresh starts over",
        ),
        Event::FindingSetAside(file) => print_message(&format!("an earlier finding is now {}", file.display())),
        Event::TrialBegan(place) => begin_activity(&place.name),
        Event::Suspect(title) => print_message(&format!("{:<14} {}; running it again", "suspect", printable(title))),
        Event::TrialEnded { cell, needs_explaining, left } => {
            print_message(&format!("{}; {left} to go", cell_line(cell)));
            if needs_explaining {
                print_message(&indented("  ", &cell.reason));
            }
        }
        Event::ShrinkingBegan(title) => print_message(&format!("{:<14} {}", "shrinking", printable(title))),
        Event::ShrinkingGoesOn(title) => begin_activity(&format!("shrinking: {title}")),
        Event::ShrinkingFailed(reason) => print_message(&format!(
            "a shorter scenario could not run, so the finding may have steps to spare\n{}",
            indented("  ", reason)
        )),
        Event::Ended(summary) => summary::at_the_end(summary),
    }
}
