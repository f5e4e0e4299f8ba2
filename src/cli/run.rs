//! `kubefault run`

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use super::fetch::Binaries;
use super::output::{begin_activity, indented, say, tell};
use super::{Exit, Stop, files, interruption};
use crate::document::suggest;
use crate::journal::Verdict;
use crate::report::terminal::rule_table;
use crate::report::{CaseResult, junit};
use crate::scenario::{Case, Event, Options, Scenario, read_scenarios, run_case};

#[derive(clap::Args)]
pub struct Arguments {
    /// Scenario files, folders of them, or names from `kubefault list`. A scenario runs shell commands: read a stranger's with `check` first
    #[arg(required = true, value_name = "SCENARIO")]
    scenarios: Vec<PathBuf>,
    /// Run only the cases with this name (repeatable)
    #[arg(long, value_name = "NAME")]
    case: Vec<String>,
    /// Run with every rule off, and the expectations unchanged
    #[arg(long)]
    no_faults: bool,
    /// The seed for every draw, in place of the scenario's own
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Keep each case's journal and logs in DIR/SCENARIO/CASE
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    binaries: Binaries,
}

pub async fn run(arguments: Arguments) -> Result<Exit, Stop> {
    let scenarios = files::read_all(&arguments.scenarios, |path, source| read_scenarios(source, path))?;
    let scenarios: Vec<Scenario> = scenarios.into_iter().flatten().collect();
    files::require_distinct("scenario", scenarios.iter().map(|scenario| &scenario.name))?;
    let cases = select(&scenarios, &arguments.case)?;
    let store = Arc::new(arguments.binaries.store()?);
    let options = Options { no_faults: arguments.no_faults, seed: arguments.seed, out: arguments.out, store };
    let (mut results, mut exit, mut interrupted) = (Vec::new(), Exit::Held, pin!(interruption()?));
    // Written before any case too, so that a bad path shows at once and an old report never stands for this run.
    write_junit(arguments.junit.as_deref(), &results)?;
    for (scenario, case) in &cases {
        tell(&format!("{} / {}", scenario.name, case.name));
        let result = tokio::select! {
            result = run_case(scenario, case, &options, &show) => result,
            signal = &mut interrupted => {
                exit = Exit::Interrupted { signal };
                let (scenario, case, reason) = (scenario.name.clone(), case.name.clone(), "interrupted".into());
                CaseResult { scenario, case, verdict: Verdict::CouldNotRun, reason, duration: Default::default(), rules: Vec::new() }
            }
        };
        show_result(&result);
        exit = exit.max(exit_for(result.verdict));
        results.push(result);
        write_junit(arguments.junit.as_deref(), &results)?;
        if matches!(exit, Exit::Interrupted { .. }) {
            break;
        }
    }
    for result in &results {
        say(&format!(
            "{:<13} {} / {} ({:.1}s)",
            result.verdict,
            result.scenario,
            result.case,
            result.duration.as_secs_f64()
        ));
    }
    say(&format!(
        "{} of {} cases passed",
        results.iter().filter(|result| result.verdict == Verdict::Passed).count(),
        cases.len()
    ));
    Ok(exit)
}

fn select<'a>(scenarios: &'a [Scenario], names: &[String]) -> Result<Vec<(&'a Scenario, &'a Case)>, Stop> {
    let mut all: Vec<_> =
        scenarios.iter().flat_map(|scenario| scenario.cases.iter().map(move |case| (scenario, case))).collect();
    let mut known: Vec<&str> = all.iter().map(|(_, case)| &*case.name).collect();
    known.sort_unstable();
    known.dedup();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Stop::bad_input(format!("no case called `{unknown}`; {}", suggest(unknown, &known))));
    }
    all.retain(|(_, case)| names.is_empty() || names.contains(&case.name));
    Ok(all)
}

fn exit_for(verdict: Verdict) -> Exit {
    match verdict {
        Verdict::Passed => Exit::Held,
        Verdict::Failed => Exit::Failed,
        Verdict::Inconclusive => Exit::Inconclusive,
        Verdict::CouldNotRun => Exit::CouldNotRun,
    }
}

fn write_junit(path: Option<&Path>, results: &[CaseResult]) -> Result<(), Stop> {
    let Some(path) = path else { return Ok(()) };
    let xml = junit::render(results).map_err(Stop::could_not_run)?;
    let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(path, xml));
    written.map_err(|error| Stop::could_not_run(format!("cannot write {}: {error}", path.display())))
}

fn show(event: Event) {
    match event {
        Event::Starting(names) => begin_activity(&format!("starting {}", names.join(", "))),
        Event::LabReady { summary, seed } => {
            tell(&format!("  lab   {summary}{}", seed.map(|seed| format!("; seed {seed}")).unwrap_or_default()))
        }
        Event::StepBegan(step) => begin_activity(&step.action.to_string()),
        Event::StepEnded { step, ok, seen } => {
            tell(&indented(if ok { "  ok    " } else { "  FAIL  " }, &step.action.to_string()));
            if !seen.is_empty() {
                tell(&indented("                > ", seen));
            }
        }
    }
}

fn show_result(result: &CaseResult) {
    if !result.rules.is_empty() {
        tell(&indented("  ", &rule_table(result.rules.iter().map(|rule| (rule.name.clone(), rule)))));
    }
    if result.verdict != Verdict::Passed {
        tell(&indented(&format!("  {}: ", result.verdict), &result.reason));
    }
    tell("");
}
