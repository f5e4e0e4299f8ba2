//! Picks cases from scenario files, and runs them as the cells of a suite.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::read::read_scenarios;
use super::run::{Options, run_case};
use super::session::Event;
use super::{Case, Scenario};
use crate::Error;
use crate::control::signals::INTERRUPTIONS;
use crate::report::journal::Verdict;
use crate::report::{self, Cell, CellId, ManifestEntry};
use crate::rules::document::suggest;
use crate::rules::files;
use crate::runner::suite::{CellContext, CellResult, Finished, Jobs, Output, Parallelism, Suite};

/// With no `names`, it runs every case. Each event comes with the place of its case.
pub fn run_cases(
    paths: &[PathBuf],
    names: &[String],
    options: &Options,
    parallelism: Parallelism,
    output: Output,
    on_event: &(dyn Fn(&CellId, Event) + Sync),
) -> Result<Finished, Error> {
    let scenarios = files::read_all(paths, |path, source| read_scenarios(source, path))?;
    let scenarios: Vec<Scenario> = scenarios.into_iter().flatten().collect();
    files::require_distinct("scenario", scenarios.iter().map(|scenario| &scenario.name))?;
    let mut jobs = Vec::new();
    let mut listed = Vec::new();
    let mut folders = HashSet::new();
    for (index, (scenario, case)) in select(&scenarios, names)?.into_iter().enumerate() {
        if options.seed.is_some() && case.combination.split(',').any(|value| value.starts_with("seed=")) {
            let advice = "pick a cell with --case";
            return Err(Error::bad_input(format!("--seed would replace the seed that names {}; {advice}", case.name)));
        }
        if let Some(cluster) = &case.cluster {
            if parallelism.shard.is_some() {
                return Err(Error::bad_input(format!(
                    "case {} runs on a cluster, which shards cannot share",
                    case.name
                )));
            }
            cluster.load_context(&scenario.folder).map_err(Error::bad_input)?;
        }
        let place = place(scenario, case, &mut folders);
        let elsewhere = parallelism.elsewhere(index);
        jobs.extend(elsewhere.is_none().then(|| (scenario, case, place.clone())));
        listed.push(ManifestEntry { place, elsewhere });
    }
    let suite = Suite::begin(output.of_shard(parallelism.shard), listed, paths, &INTERRUPTIONS)?;
    let run = async |(scenario, case, place): &(&Scenario, &Case, CellId)| {
        let on_event = |event: Event| on_event(place, event);
        on_event(Event::CaseBegan);
        let is_in_the_way = |cell: &Cell| cell.journal.is_some() && cell.verdict != Verdict::Passed;
        let obstacle = case.cluster.as_ref().and_then(|_| suite.cells().into_iter().find(is_in_the_way));
        let work = async |context: &CellContext| match obstacle {
            Some(Cell { place, .. }) => {
                let CellId { suite, name, .. } = place;
                let reason = format!("it was not run on the cluster, since case {name} of {suite} has not passed");
                CellResult::new(Verdict::Inconclusive, reason, Vec::new())
            }
            None => run_case(scenario, case, options, context, &on_event).await,
        };
        let cell = suite.run_cell(place, work).await;
        suite.record(&cell);
        on_event(Event::CaseEnded(&cell));
    };
    // The cases in labs are the rehearsal, and a cluster has one experiment at a time.
    let (on_clusters, in_labs): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|(_, case, _)| case.cluster.is_some());
    suite.in_parallel(&in_labs, parallelism.jobs, run)?;
    suite.in_parallel(&on_clusters, Jobs::ONE, run)?;
    Ok(suite.finish(report::worst(&suite.cells())))
}

/// A cell of a matrix gets a folder that is named after its values, as far as a file name can hold them.
fn place(scenario: &Scenario, case: &Case, taken: &mut HashSet<PathBuf>) -> CellId {
    let mut folder = Path::new(&scenario.name).join(&case.base_name);
    if !case.combination.is_empty() {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
        let stem: String = case.combination.chars().take(100).map(plain).collect();
        let names = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
        folder = names.map(|name| folder.join(name)).find(|path| taken.insert(path.clone())).unwrap_or_default();
    }
    CellId {
        suite: scenario.name.clone(),
        name: case.name.clone(),
        row: case.base_name.clone(),
        column: case.combination.clone(),
        folder,
    }
}

pub fn select<'a>(scenarios: &'a [Scenario], names: &[String]) -> Result<Vec<(&'a Scenario, &'a Case)>, Error> {
    let mut all: Vec<_> =
        scenarios.iter().flat_map(|scenario| scenario.cases.iter().map(move |case| (scenario, case))).collect();
    let mut known: Vec<&str> = all.iter().flat_map(|(_, case)| [&*case.base_name, &*case.name]).collect();
    known.sort_unstable();
    known.dedup();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Error::bad_input(format!("no case called `{unknown}`; {}", suggest(unknown, &known))));
    }
    all.retain(|(_, case)| names.is_empty() || names.contains(&case.name) || names.contains(&case.base_name));
    Ok(all)
}
