//! `kubefault run`

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Exit;
use super::fetch::Binaries;
use super::output::{begin_activity, print_message, print_result};
use super::results::{OutputArguments, ParallelismArguments, account, conclude};
use crate::Error;
use crate::report::CellId;
use crate::report::journal::Verdict;
use crate::report::terminal::{grid, indented, printable};
use crate::runner::scenario::{Event, Options, run_cases};
use crate::runner::suite::Jobs;

#[derive(clap::Args)]
pub struct Arguments {
    /// Scenario files, folders of them, or names from `kubefault list`. A scenario runs shell commands: read a stranger's with `check` first
    #[arg(required = true, value_name = "SCENARIO")]
    scenarios: Vec<PathBuf>,
    /// Run only the cases, or the cell of a matrix, with this name (repeatable)
    #[arg(long, value_name = "NAME")]
    case: Vec<String>,
    /// Run with every rule off, and the expectations unchanged
    #[arg(long)]
    no_faults: bool,
    /// The seed for every draw, in place of the scenario's own
    #[arg(long, value_name = "N", conflicts_with = "no_faults")]
    seed: Option<u64>,
    #[command(flatten)]
    parallelism: ParallelismArguments,
    #[command(flatten)]
    binaries: Binaries,
    #[command(flatten)]
    output: OutputArguments,
}

pub fn run(
    Arguments { scenarios, case, no_faults, seed, parallelism, binaries, output }: Arguments,
) -> Result<Exit, Error> {
    let options = Options { no_faults, seed, store: Arc::new(binaries.store()?), reference: None, shared_labs: None };
    let parallelism = parallelism.or(Jobs::ONE);
    let is_alone = parallelism.jobs == Jobs::ONE;
    // Cases that run side by side each tell their story in one piece, at their end.
    let stories = Mutex::new(HashMap::<PathBuf, Vec<String>>::new());
    let on_event = |place: &CellId, event: Event| {
        let is_due = is_alone || matches!(event, Event::CaseEnded(_));
        let mut stories = stories.lock();
        let story = stories.entry(place.folder.clone()).or_default();
        story.extend(show(place, event));
        if is_due && !story.is_empty() {
            print_message(&std::mem::take(story).join("\n"));
        }
    };
    let finished = run_cases(&scenarios, &case, &options, parallelism, output.into(), &on_event)?;
    let cells = &finished.cells;
    for cell in cells {
        let name = printable(&cell.place.name);
        let seconds = cell.duration.as_secs_f64();
        print_result(&format!("{:<13} {} / {name} ({seconds:.1}s)", cell.verdict, cell.place.suite));
    }
    if cells.iter().any(|cell| !cell.place.column.is_empty()) {
        print_result(&format!("\n{}", grid(cells).trim_end()));
    }
    print_result(&format!(
        "{} of {} cases passed",
        cells.iter().filter(|cell| cell.verdict == Verdict::Passed).count(),
        cells.len()
    ));
    conclude(finished)
}

/// Updates the spinner, or returns the lines to print.
fn show(place: &CellId, event: Event) -> Vec<String> {
    let mut lines = Vec::new();
    let with_seed = |seed: Option<u64>| seed.map(|seed| format!("; seed {seed}")).unwrap_or_default();
    match event {
        Event::CaseBegan => lines.push(format!("{} / {}", place.suite, printable(&place.name))),
        Event::Starting(names) => begin_activity(&format!("starting {}", names.join(", "))),
        Event::LabReady { summary, seed } => lines.push(format!("  lab   {summary}{}", with_seed(seed))),
        Event::ClusterReady { summary, seed } => {
            lines.push(printable(&format!("  on    {summary}{}", with_seed(seed))))
        }
        Event::WatchingSteadyState(what) => begin_activity(&format!("watching {what}")),
        Event::SteadyState { ok, words } => lines.push(indented(if ok { "  ok    " } else { "  FAIL  " }, words)),
        Event::StepBegan(step) => begin_activity(&step.action.to_string()),
        Event::StepEnded { step, ok, seen } => {
            lines.push(indented(if ok { "  ok    " } else { "  FAIL  " }, &step.action.to_string()));
            lines.extend((!seen.is_empty()).then(|| indented("                > ", seen)));
        }
        Event::CaseEnded(cell) => lines.push(format!("{}\n", account(cell, None).trim_end())),
    }
    lines
}
