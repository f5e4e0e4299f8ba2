//! `kubefault run`

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fetch::Binaries;
use super::output::{begin_activity, indented, say, tell};
use super::suite::{Output, Split, Suite, account};
use super::{Exit, Stop, files};
use crate::control::signals::INTERRUPTIONS;
use crate::report::journal::Verdict;
use crate::report::terminal::{grid, printable};
use crate::report::{self, Listed, Place};
use crate::rules::document::suggest;
use crate::runner::scenario::{Case, Event, Options, Scenario, read_scenarios, run_case};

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
    split: Split,
    #[command(flatten)]
    binaries: Binaries,
    #[command(flatten)]
    output: Output,
}

pub fn run(
    Arguments { scenarios: paths, case, no_faults, seed, split, binaries, output }: Arguments,
) -> Result<Exit, Stop> {
    let scenarios = files::read_all(&paths, |path, source| read_scenarios(source, path))?;
    let scenarios: Vec<Scenario> = scenarios.into_iter().flatten().collect();
    files::require_distinct("scenario", scenarios.iter().map(|scenario| &scenario.name))?;
    let mut jobs = Vec::new();
    let mut listed = Vec::new();
    let mut folders = HashSet::new();
    for (index, (scenario, case)) in select(&scenarios, &case)?.into_iter().enumerate() {
        if seed.is_some() && case.combination.split(',').any(|value| value.starts_with("seed=")) {
            let advice = "pick a cell with --case";
            return Err(Stop::bad_input(format!("--seed would replace the seed that names {}; {advice}", case.name)));
        }
        let place = place(scenario, case, &mut folders);
        let elsewhere = split.elsewhere(index);
        jobs.extend(elsewhere.is_none().then(|| (scenario, case, place.clone())));
        listed.push(Listed { place, elsewhere });
    }
    let options = Options { no_faults, seed, store: Arc::new(binaries.store()?), reference: None };
    let suite = Suite::begin(output.of_shard(split.shard), listed, &paths, &INTERRUPTIONS)?;
    suite.in_parallel(&jobs, split.jobs, async |(scenario, case, place)| {
        // Cases that run side by side each tell their story in one piece, at their end.
        let story = RefCell::new(String::new());
        let put = |text: &str| if split.jobs == 1 { tell(text) } else { story.borrow_mut().extend([text, "\n"]) };
        put(&format!("{} / {}", scenario.name, printable(&case.name)));
        let report = |event: Event| show(event, &put);
        let cell = suite.site.run(place, async |bench| run_case(scenario, case, &options, bench, &report).await).await;
        suite.record(&cell);
        tell(&format!("{}\n", (story.take() + &account(&cell, None)).trim_end()));
    })?;
    let cells = suite.cells();
    for cell in &cells {
        let name = printable(&cell.place.name);
        let seconds = cell.duration.as_secs_f64();
        say(&format!("{:<13} {} / {name} ({seconds:.1}s)", cell.verdict, cell.place.suite));
    }
    if cells.iter().any(|cell| !cell.place.column.is_empty()) {
        say(&format!("\n{}", grid(&cells).trim_end()));
    }
    say(&format!(
        "{} of {} cases passed",
        cells.iter().filter(|cell| cell.verdict == Verdict::Passed).count(),
        cells.len()
    ));
    suite.finish(report::worst(&cells))
}

/// A cell of a matrix gets a folder that is named after its values, as far as a file name can hold them.
fn place(scenario: &Scenario, case: &Case, taken: &mut HashSet<PathBuf>) -> Place {
    let mut folder = Path::new(&scenario.name).join(&case.base_name);
    if !case.combination.is_empty() {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
        let stem: String = case.combination.chars().take(100).map(plain).collect();
        let names = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
        folder = names.map(|name| folder.join(name)).find(|path| taken.insert(path.clone())).unwrap_or_default();
    }
    Place {
        suite: scenario.name.clone(),
        name: case.name.clone(),
        row: case.base_name.clone(),
        column: case.combination.clone(),
        folder,
    }
}

pub fn select<'a>(scenarios: &'a [Scenario], names: &[String]) -> Result<Vec<(&'a Scenario, &'a Case)>, Stop> {
    let mut all: Vec<_> =
        scenarios.iter().flat_map(|scenario| scenario.cases.iter().map(move |case| (scenario, case))).collect();
    let mut known: Vec<&str> = all.iter().flat_map(|(_, case)| [&*case.base_name, &*case.name]).collect();
    known.sort_unstable();
    known.dedup();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Stop::bad_input(format!("no case called `{unknown}`; {}", suggest(unknown, &known))));
    }
    all.retain(|(_, case)| names.is_empty() || names.contains(&case.name) || names.contains(&case.base_name));
    Ok(all)
}

fn show(event: Event, put: &dyn Fn(&str)) {
    match event {
        Event::Starting(names) => begin_activity(&format!("starting {}", names.join(", "))),
        Event::LabReady { summary, seed } => {
            put(&format!("  lab   {summary}{}", seed.map(|seed| format!("; seed {seed}")).unwrap_or_default()))
        }
        Event::StepBegan(step) => begin_activity(&step.action.to_string()),
        Event::StepEnded { step, ok, seen } => {
            put(&indented(if ok { "  ok    " } else { "  FAIL  " }, &step.action.to_string()));
            if !seen.is_empty() {
                put(&indented("                > ", seen));
            }
        }
    }
}
