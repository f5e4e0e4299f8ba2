//! Runs the user's command under ever smaller plans, and keeps the smallest that still makes it fail.

mod minimize;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::FutureExt;
pub use minimize::Cuts;
use minimize::{Oracle, shrink};

use super::command::{CommandRun, NamedPlan, SelectedTarget, UserCommand, has_failed_without_faults};
use super::repeat::{Evidence, Repeats};
use super::suite::{self, Finished, Jobs, Output, Suite};
use crate::Error;
use crate::control::signals::INTERRUPTIONS;
use crate::report::journal::{self, Verdict};
use crate::report::terminal::counted;
use crate::report::{self, Cell, CellId, ManifestEntry, REPRO};
use crate::rules::plan::{Draft, Hit};

pub struct Shrink<'a> {
    pub test: UserCommand,
    pub chosen: &'a SelectedTarget,
    pub plan: PathBuf,
    /// How often the plan and the result are run, to see how reliably they fail.
    pub tries: usize,
    pub seed: Option<u64>,
    pub jobs: u16,
    pub on_event: &'a (dyn Fn(Event) + Sync),
}

pub enum Event<'a> {
    RunBegan(&'a CellId),
    PassedWithoutFaults {
        runs: usize,
    },
    /// The plan did not make the command fail, or did so only while a seed was sought.
    NoFailure {
        cell: &'a Cell,
        has_failed_once: bool,
    },
    Reproduced {
        plan: &'a Draft,
        repeats: Repeats,
    },
    CandidateTried {
        plan: &'a Draft,
        repeats: Repeats,
    },
    /// A candidate that was kept has not failed again.
    CandidateDropped {
        plan: &'a Draft,
        runs: usize,
    },
    Shrunk {
        plan: &'a Draft,
        repeats: Repeats,
        file: &'a Path,
        total_runs: usize,
    },
    /// It cannot go on, and this file has the smallest plan so far.
    Abandoned {
        file: &'a Path,
    },
}

/// Why it could not come to an end.
pub enum ShrinkError {
    CouldNotRun(Box<Cell>),
    /// The command fails by itself at times, and then any candidate could seem to be the cause.
    FailedWithoutFault(Box<Cell>),
    Other(Error),
}

impl From<Error> for ShrinkError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Shrink<'_> {
    pub fn run(&self, output: Output) -> Result<(Finished, Option<ShrinkError>), Error> {
        let original = NamedPlan::read(&self.plan, &self.chosen.target.deployment())?;
        let suite = Suite::begin(output, Vec::new(), &[], &INTERRUPTIONS)?;
        suite::protect(std::slice::from_ref(&self.plan), &suite.root)?;
        suite::clear(&suite.root).map_err(Error::could_not_run)?;
        let mut search = Search {
            settings: self,
            suite,
            original,
            runs: 0.into(),
            symptom: None,
            evidence: Evidence::needed(1, 1),
            failing: Vec::new(),
        };
        let ended = search.conduct();
        if ended.is_err() && !search.failing.is_empty() {
            (self.on_event)(Event::Abandoned { file: &search.repro() });
        }
        Ok((search.suite.finish(*ended.as_ref().unwrap_or(&Verdict::CouldNotRun)), ended.err()))
    }
}

struct Search<'a> {
    settings: &'a Shrink<'a>,
    suite: Suite,
    original: NamedPlan,
    runs: AtomicUsize,
    /// How the plan first made the command fail. A candidate that makes it fail in another way is no answer.
    symptom: Option<String>,
    evidence: Evidence,
    /// The plans that failed, each smaller than the last.
    failing: Vec<Draft>,
}

fn headline(cell: &Cell) -> &str {
    cell.reason.lines().next().unwrap_or_default()
}

/// Such as "1 rule (lost-reply), 2 firings".
pub fn size(draft: &Draft) -> String {
    let names: Vec<&str> = draft.rules.iter().map(|each| &*each.rule.name).collect();
    let exact = draft.plan().ok().filter(|plan| plan.rules.iter().all(|rule| !rule.when.nth.is_empty()));
    let firings = exact.map(|plan| plan.rules.iter().map(|rule| rule.when.nth.len()).sum::<usize>());
    let named = if names.len() <= 3 { format!(" ({})", names.join(", ")) } else { String::new() };
    format!(
        "{}{named}{}",
        counted(names.len(), "rule"),
        firings.map(|count| format!(", {}", counted(count, "firing"))).unwrap_or_default()
    )
}

impl Search<'_> {
    fn repro(&self) -> PathBuf {
        self.suite.root.join(REPRO)
    }

    fn conduct(&mut self) -> Result<Verdict, ShrinkError> {
        let Shrink { tries, on_event, .. } = *self.settings;
        self.round(None, 1)?;
        on_event(Event::PassedWithoutFaults { runs: 1 });
        let Some((draft, hits, failed)) = self.first_failure(tries)? else {
            let cells = self.suite.cells();
            let has_failed_once = self.symptom.is_some();
            on_event(Event::NoFailure { cell: &cells[0], has_failed_once });
            return Ok(if has_failed_once { Verdict::Inconclusive } else { report::overall(&cells) });
        };
        on_event(Event::Reproduced { plan: &draft, repeats: Repeats { failed, runs: tries } });
        if failed < tries {
            self.round(None, tries)?;
            on_event(Event::PassedWithoutFaults { runs: tries });
        }
        self.evidence = Evidence::needed(failed, tries);
        self.keep(&draft)?;
        // Each run blocks, so this never has to wait.
        shrink(draft, hits, self).now_or_never().transpose()?;
        self.confirm(tries)
    }

    /// The seeded plan, what it fired on, and how many of its tries failed.
    fn first_failure(&mut self, tries: usize) -> Result<Option<(Draft, Vec<Hit>, usize)>, ShrinkError> {
        let has_chance =
            self.original.plan.rules.iter().any(|rule| rule.when.probability.is_some() || rule.fault.draws());
        let mut seed = self.settings.seed.or(self.original.plan.seed).or((!has_chance).then_some(1));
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
        let located = failures.first().map(|hits| self.settings.chosen.target.locate(&draft, hits.clone()));
        Ok(located.map(|(draft, hits)| (draft, hits, failures.len())))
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
    fn round(&self, draft: Option<&Draft>, tries: usize) -> Result<Vec<Cell>, ShrinkError> {
        let faults = draft
            .map(|draft| draft.plan().map(|plan| NamedPlan { plan, draft: draft.clone(), ..self.original.clone() }));
        let (faults, label) =
            (faults.transpose().map_err(Error::could_not_run)?, draft.map_or("without faults".into(), size));
        let place = |_| {
            let number = self.runs.fetch_add(1, Ordering::Relaxed) + 1;
            let name = format!("run {number}");
            CellId {
                suite: label.clone(),
                row: name.clone(),
                name,
                column: String::new(),
                folder: Path::new("runs").join(number.to_string()),
            }
        };
        let places: Vec<CellId> = (0..tries).map(place).collect();
        self.suite
            .announce(places.iter().map(|place| ManifestEntry { place: place.clone(), elsewhere: None }).collect())?;
        let suite = &self.suite;
        let test = &self.settings.test;
        let target = &self.settings.chosen.target;
        suite.in_parallel(&places, Jobs::Fixed(self.settings.jobs), async |place| {
            (self.settings.on_event)(Event::RunBegan(place));
            let command_run =
                CommandRun { test, target, faults: faults.as_ref(), name: &place.name, rerun: &[], labs: None };
            let cell = suite.run_cell(place, async |context| command_run.run(context).await).await;
            suite.record(&cell);
        })?;
        let cells = suite.cells();
        for cell in &cells {
            match cell.verdict {
                Verdict::CouldNotRun => return Err(ShrinkError::CouldNotRun(cell.clone().into())),
                _ if has_failed_without_faults(cell) => {
                    return Err(ShrinkError::FailedWithoutFault(cell.clone().into()));
                }
                _ => {}
            }
        }
        Ok(cells)
    }

    fn keep(&mut self, draft: &Draft) -> Result<(), ShrinkError> {
        self.failing.push(draft.clone());
        Ok(report::write(&self.repro(), &draft.text()).map_err(Error::could_not_run)?)
    }

    /// A plan that was kept by bad luck gives way to the one before it.
    fn confirm(&mut self, tries: usize) -> Result<Verdict, ShrinkError> {
        // A run can leave a shared cluster so that every later one fails, whatever its plan.
        self.round(None, 1)?;
        while let Some(draft) = self.failing.pop() {
            self.keep(&draft)?;
            let failed = self.failures(&self.round(Some(&draft), tries)?).len();
            if failed == 0 && self.failing.len() > 1 {
                (self.settings.on_event)(Event::CandidateDropped { plan: &draft, runs: tries });
                self.failing.pop();
                continue;
            }
            (self.settings.on_event)(Event::Shrunk {
                plan: &draft,
                repeats: Repeats { failed, runs: tries },
                file: &self.repro(),
                total_runs: self.runs.load(Ordering::Relaxed),
            });
            if failed > 0 {
                return Ok(Verdict::Failed);
            }
            break;
        }
        Ok(Verdict::Inconclusive)
    }
}

impl Oracle for Search<'_> {
    type Stop = ShrinkError;

    async fn fails(&mut self, candidate: &Draft) -> Result<Option<Vec<Hit>>, ShrinkError> {
        let mut last_hits = None;
        let run = async |runs| {
            let mut failures = self.failures(&self.round(Some(candidate), runs)?);
            let failed = failures.len();
            last_hits = failures.pop().or(last_hits.take());
            Ok::<_, ShrinkError>(Repeats { failed, runs })
        };
        let repeats = self.evidence.gather(Repeats::default(), run).await?;
        (self.settings.on_event)(Event::CandidateTried { plan: candidate, repeats });
        if self.evidence.proves_failure(repeats) { self.keep(candidate).map(|()| last_hits) } else { Ok(None) }
    }
}
