//! The arguments and the output that all commands with cells share.

use std::path::PathBuf;

use super::Exit;
use super::output::print_message;
use crate::Error;
use crate::report::Cell;
use crate::report::experiment::Experiment;
use crate::report::journal::Verdict;
use crate::report::terminal::{fact_lines, indented, printable, rule_table, table};
use crate::runner::suite::{Finished, Jobs, Output, Parallelism, Shard};

/// The reports have more.
const SHOWN_CALLERS: usize = 10;

#[derive(clap::Args)]
pub struct OutputArguments {
    /// Keep the journals, logs, reproducers and reports in this folder
    #[arg(long, value_name = "DIR", help_heading = "Results")]
    pub out: Option<PathBuf>,
    /// Also write the results as JUnit XML to this file
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub junit: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ParallelismArguments {
    /// How many cases or cells run side by side; `auto` follows the cores and the memory at hand [default: 1]
    #[arg(long, short, value_name = "N|auto")]
    jobs: Option<Jobs>,
    /// Run only share I of N, into DIR/shard-I-of-N. `kubefault report DIR` merges them
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
}

impl From<OutputArguments> for Output {
    fn from(OutputArguments { out, junit }: OutputArguments) -> Self {
        Self { out, junit }
    }
}

impl ParallelismArguments {
    pub fn or(self, default: Jobs) -> Parallelism {
        Parallelism { jobs: self.jobs.unwrap_or(default), shard: self.shard }
    }
}

pub fn point_to(report: Option<PathBuf>) {
    report.inspect(|path| print_message(&format!("report: {}", path.display())));
}

/// Names the report, and gives the exit code.
pub fn conclude(finished: Finished) -> Result<Exit, Error> {
    point_to(finished.report?);
    Ok(finished.interruption.map_or(finished.verdict.into(), Exit::Interrupted))
}

fn summary_of(experiment: &Experiment) -> String {
    let plans = experiment.plans.iter().map(|plan| printable(&format!("Plan {plan}")) + "\n");
    let mut callers = experiment.caller_table();
    callers.truncate(1 + SHOWN_CALLERS);
    [fact_lines(experiment), plans.collect(), table(&experiment.check_table()), table(&callers)].concat()
}

/// A cell's counters, why it did not pass, and how to run it again.
pub fn account(cell: &Cell, command: Option<&str>) -> String {
    let lead = if cell.verdict == Verdict::Passed { "  note: ".into() } else { format!("  {}: ", cell.verdict) };
    let parts = [
        cell.experiment.as_deref().map(|experiment| indented("  ", &summary_of(experiment))),
        (!cell.rules.is_empty()).then(|| indented("  ", &rule_table(&cell.rules))),
        (!cell.reason.is_empty()).then(|| indented(&lead, &cell.explanation())),
        // Whole, so that it can be pasted.
        cell.rerun(command)
            .map(|line| format!("  run it again: {}", line.replace(|c: char| c.is_control() && c != '\n', "?"))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

/// A cell's verdict, name and duration.
pub fn cell_line(cell: &Cell) -> String {
    format!("{:<14} {} ({:.1}s)", cell.verdict, printable(&cell.place.name), cell.duration.as_secs_f64())
}
