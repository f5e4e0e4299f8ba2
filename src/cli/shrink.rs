//! `kubefault shrink`

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::FutureExt;

use super::output::{begin_activity, say, tell};
use super::suite::{Output, Suite, protect};
use super::target::{self, Chosen};
use super::{Exit, Stop};
use crate::control::signals::INTERRUPTIONS;
use crate::report::journal::{self, Verdict};
use crate::report::{self, Cell, Listed, Place, REPRO};
use crate::rules::plan::{Draft, Hit};
use crate::runner::harness::{Faults, Test, TestRun};
use crate::runner::shrink::{Evidence, Oracle, shrink};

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
    output: Output,
    #[command(flatten)]
    target: target::Arguments,
}

struct Search<'a> {
    arguments: &'a Arguments,
    suite: Suite,
    test: Test,
    chosen: Chosen,
    original: Faults,
    runs: AtomicUsize,
    /// How the plan first made the command fail. A candidate that makes it fail in another way is no answer.
    symptom: Option<String>,
    evidence: Evidence,
    /// The plans that failed, each smaller than the last.
    failing: Vec<Draft>,
}

pub fn run(mut arguments: Arguments) -> Result<Exit, Stop> {
    arguments.target.check_jobs(arguments.jobs)?;
    let chosen = arguments.target.one_target()?;
    let original = arguments.target.read_plan(&arguments.plan, &chosen.target.deployment())?;
    let suite = Suite::begin(std::mem::take(&mut arguments.output), Vec::new(), &[], &INTERRUPTIONS)?;
    protect(std::slice::from_ref(&arguments.plan), &suite.site.root)?;
    crate::runner::cell::clear(&suite.site.root).map_err(Stop::could_not_run)?;
    let test = arguments.target.test(false);
    let evidence = Evidence::needed(1, 1);
    let mut search = Search {
        arguments: &arguments,
        suite,
        test,
        chosen,
        original,
        runs: 0.into(),
        symptom: None,
        evidence,
        failing: Vec::new(),
    };
    match search.conduct() {
        Ok(verdict) => search.suite.finish(verdict),
        Err(stop) => {
            if !search.failing.is_empty() {
                tell(&format!("the smallest plan so far is in {}", search.repro().display()));
            }
            let exit = search.suite.finish(Verdict::CouldNotRun)?;
            if exit == Exit::CouldNotRun { Err(stop) } else { Ok(exit) }
        }
    }
}

fn headline(cell: &Cell) -> &str {
    cell.reason.lines().next().unwrap_or_default()
}

fn size(draft: &Draft) -> String {
    let names: Vec<&str> = draft.rules.iter().map(|each| &*each.rule.name).collect();
    let exact = draft.plan().ok().filter(|plan| plan.rules.iter().all(|rule| !rule.when.nth.is_empty()));
    let firings = exact.map(|plan| plan.rules.iter().map(|rule| rule.when.nth.len()).sum::<usize>());
    let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let named = if names.len() <= 3 { format!(" ({})", names.join(", ")) } else { String::new() };
    format!(
        "{}{named}{}",
        counted(names.len(), "rule"),
        firings.map(|count| format!(", {}", counted(count, "firing"))).unwrap_or_default()
    )
}

impl Search<'_> {
    fn repro(&self) -> PathBuf {
        self.suite.site.root.join(REPRO)
    }

    fn conduct(&mut self) -> Result<Verdict, Stop> {
        let tries = usize::from(self.arguments.tries);
        self.round(None, 1)?;
        tell("without faults: passed");
        let Some((draft, hits, failed)) = self.first_failure(tries)? else {
            let cells = self.suite.cells();
            tell(&self.arguments.target.account(&cells[0]));
            if self.symptom.is_some() {
                say(&format!("failed once, and then 0 of {tries} with that seed; raise --tries"));
                return Ok(Verdict::Inconclusive);
            }
            say(&format!("failed 0 of {tries}, so there is nothing to shrink"));
            return Ok(report::overall(&cells));
        };
        tell(&format!("{}, seed {}: failed {failed} of {tries}", size(&draft), draft.seed.unwrap_or_default()));
        if failed < tries {
            self.round(None, tries)?;
            tell(&format!("without faults: passed {tries} of {tries}"));
        }
        self.evidence = Evidence::needed(failed, tries);
        self.keep(&draft)?;
        // Each run blocks, so this never has to wait.
        shrink(draft, hits, self).now_or_never().transpose()?;
        self.confirm(tries)
    }

    /// The seeded plan, what it fired on, and how many of its tries failed.
    fn first_failure(&mut self, tries: usize) -> Result<Option<(Draft, Vec<Hit>, usize)>, Stop> {
        let has_chance =
            self.original.plan.rules.iter().any(|rule| rule.when.probability.is_some() || rule.fault.draws());
        let mut seed = self.arguments.seed.or(self.original.plan.seed).or((!has_chance).then_some(1));
        for candidate in 1..=tries as u64 {
            if seed.is_some() {
                break;
            }
            let cells = self.round(Some(&self.original.with_seed(candidate).draft), 1)?;
            if cells[0].verdict == Verdict::Failed {
                self.symptom = Some(headline(&cells[0]).into());
                seed = Some(candidate);
            }
        }
        let Some(draft) = seed.map(|seed| self.original.with_seed(seed).draft) else { return Ok(None) };
        let cells = self.round(Some(&draft), tries)?;
        let Some(failed) = cells.iter().find(|cell| cell.verdict == Verdict::Failed) else { return Ok(None) };
        self.symptom = Some(headline(failed).into());
        let failures = self.failures(&cells);
        Ok(failures.first().map(|hits| (draft, hits.clone(), failures.len())))
    }

    /// What fired in each of the runs that failed as the plan did.
    fn failures(&self, cells: &[Cell]) -> Vec<Vec<Hit>> {
        let alike = cells
            .iter()
            .filter(|cell| cell.verdict == Verdict::Failed && self.symptom.as_deref() == Some(headline(cell)));
        alike
            .map(|cell| {
                cell.journal.as_ref().and_then(|path| journal::hits(path, &self.original.name)).unwrap_or_default()
            })
            .collect()
    }

    /// Runs the command several times. The reports are about the last round.
    fn round(&self, draft: Option<&Draft>, tries: usize) -> Result<Vec<Cell>, Stop> {
        let faults =
            draft.map(|draft| draft.plan().map(|plan| Faults { plan, draft: draft.clone(), ..self.original.clone() }));
        let (faults, label) =
            (faults.transpose().map_err(Stop::could_not_run)?, draft.map_or("without faults".into(), size));
        let place = |_| {
            let number = self.runs.fetch_add(1, Ordering::Relaxed) + 1;
            let name = format!("run {number}");
            Place {
                suite: label.clone(),
                row: name.clone(),
                name,
                column: String::new(),
                folder: Path::new("runs").join(number.to_string()),
            }
        };
        let places: Vec<Place> = (0..tries).map(place).collect();
        self.suite.announce(places.iter().map(|place| Listed { place: place.clone(), elsewhere: None }).collect())?;
        let suite = &self.suite;
        let test = &self.test;
        let target = &self.chosen.target;
        suite.in_parallel(&places, self.arguments.jobs, async |place| {
            begin_activity(&format!("{}: {label}", place.name));
            let test_run = TestRun { test, target, faults: faults.as_ref(), name: &place.name, rerun: &[] };
            let cell = suite.site.run(place, async |bench| test_run.run(bench).await).await;
            suite.record(&cell);
        })?;
        let cells = suite.cells();
        let stop =
            |problem: &str, cell| Stop::could_not_run(format!("{problem}\n{}", self.arguments.target.account(cell)));
        for cell in &cells {
            match cell.verdict {
                Verdict::CouldNotRun => return Err(stop(&cell.place.name, cell)),
                // It fails by itself at times, and then any candidate could seem to be the cause.
                Verdict::Failed if cell.rules.iter().all(|rule| rule.fired == 0) => {
                    return Err(stop("the command failed before any fault fired", cell));
                }
                _ => {}
            }
        }
        Ok(cells)
    }

    fn keep(&mut self, draft: &Draft) -> Result<(), Stop> {
        self.failing.push(draft.clone());
        report::write(&self.repro(), &draft.text()).map_err(Stop::could_not_run)
    }

    /// A plan that was kept by bad luck gives way to the one before it.
    fn confirm(&mut self, tries: usize) -> Result<Verdict, Stop> {
        // A run can leave a shared cluster so that every later one fails, whatever its plan.
        self.round(None, 1)?;
        while let Some(draft) = self.failing.pop() {
            self.keep(&draft)?;
            let failed = self.failures(&self.round(Some(&draft), tries)?).len();
            if failed == 0 && self.failing.len() > 1 {
                tell(&format!("{}: failed 0 of {tries} after all", size(&draft)));
                self.failing.pop();
                continue;
            }
            let rerun =
                report::rerun_line(&self.chosen.rerun, &self.repro(), Some(&self.arguments.target.command_line()));
            say(&format!("{}# {}: failed {failed} of {tries}", draft.text(), size(&draft)));
            tell(
                &self
                    .arguments
                    .target
                    .with_reset(format!("{} runs in all\nrun it again: {rerun}", self.runs.load(Ordering::Relaxed))),
            );
            if failed > 0 {
                return Ok(Verdict::Failed);
            }
            break;
        }
        Ok(Verdict::Inconclusive)
    }
}

impl Oracle for Search<'_> {
    type Stop = Stop;

    async fn fails(&mut self, candidate: &Draft) -> Result<Option<Vec<Hit>>, Stop> {
        let Evidence { failures: needed, passes: allowed } = self.evidence;
        let mut failures = Vec::new();
        let mut runs = 0;
        while failures.len() < needed && runs - failures.len() < allowed {
            // No fewer runs than this could settle it.
            let tries = (needed - failures.len()).min(allowed - (runs - failures.len()));
            failures.extend(self.failures(&self.round(Some(candidate), tries)?));
            runs += tries;
        }
        tell(&format!("  {}: failed {} of {runs}", size(candidate), failures.len()));
        if failures.len() < needed { Ok(None) } else { self.keep(candidate).map(|()| failures.pop()) }
    }
}
