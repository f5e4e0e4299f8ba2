//! One invocation of `explore`: its clean runs, its trials within the budget, and what it leaves for the next.

mod clean_runs;
mod queue;
mod resume;
mod summary;
mod trials;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use queue::Queue;
pub use summary::{SavedFinding, Summary};

use super::filter::Filter;
use super::finding::Finding;
use super::history::{EarlierFinding, History};
use super::learn::Preparation;
use super::trial::Trial;
use super::workload::Workload;
use super::{Explorer, slug};
use crate::Error;
use crate::control::signals::INTERRUPTIONS;
use crate::lab::binaries::Store;
use crate::report::journal::Verdict;
use crate::report::{self, Cell, CellId, ManifestEntry};
use crate::rules::files;
use crate::rules::model::fingerprint;
use crate::runner::scenario::{read_scenarios, select};
use crate::runner::suite::{CellResult, Finished, Jobs, Output, Parallelism, Shard, Suite};

const FINDINGS: &str = "findings";
const EARLIER_FINDINGS: &str = "earlier-findings";
const TRIALS: &str = "trials";
/// Each is listed in the reports of all the others.
const MAX_SHARDS: usize = 1000;

pub struct Options {
    pub scenario: PathBuf,
    pub target: String,
    pub case: Option<String>,
    pub budget: Duration,
    pub patience: Duration,
    pub filter: Filter,
    /// The trials are only named. Nothing is written, and earlier runs count for nothing.
    pub only_lists: bool,
    pub shrinks: bool,
    /// It does not go on from earlier runs.
    pub fresh: bool,
    /// No lab is used twice.
    pub fresh_labs: bool,
    /// For a random order of the trials.
    pub seed: Option<u64>,
    pub parallelism: Parallelism,
    pub store: Arc<Store>,
    pub output: Output,
}

pub enum Event<'a> {
    /// The scenario has rules of its own.
    RulesLeftOut,
    CleanRunBegan(&'a CellId),
    CleanRunEnded(&'a Cell),
    /// How the clean runs have failed, or ended differently, side by side.
    RunningOneAtATime(&'a str),
    /// With the reason.
    NotReusingLabs(&'a str),
    Learned {
        preparation: &'a Preparation,
        chosen_trials: usize,
    },
    Listed {
        trials: &'a [Trial],
        workload: &'a Workload<'a>,
    },
    Resumed,
    FindingSetAside(&'a Path),
    TrialBegan(&'a CellId),
    /// Its title. It is being run again.
    Suspect(&'a str),
    TrialEnded {
        cell: &'a Cell,
        needs_explaining: bool,
        left: usize,
    },
    ShrinkingBegan(&'a str),
    ShrinkingGoesOn(&'a str),
    ShrinkingFailed(&'a str),
    Ended(&'a Summary<'a>),
}

/// What this run has done so far.
#[derive(Default)]
struct Progress {
    queue: Queue,
    /// Of all trials that have been in the queue.
    names: HashSet<String>,
    findings: Vec<Finding>,
    /// The titles of those that are being confirmed.
    suspects: HashSet<String>,
    /// Trials that looked wrong and are not reported, each with the reason.
    doubts: Vec<(String, String)>,
    /// The findings of earlier runs that this one has not tried again. Their files stay, and they count for nothing.
    unconfirmed: Vec<EarlierFinding>,
    history: History,
}

struct Exploration<'a> {
    explorer: Explorer<'a>,
    suite: Suite,
    shard: Shard,
    /// Shards share it, so that each finding is there once.
    out: PathBuf,
    filter: Filter,
    shrinks: bool,
    jobs: Jobs,
    progress: Mutex<Progress>,
    began: Instant,
    budget: Duration,
    on_event: &'a (dyn Fn(Event) + Sync),
}

pub fn explore(options: Options, on_event: &(dyn Fn(Event) + Sync)) -> Result<Finished, Error> {
    let Options {
        scenario: path,
        target,
        case,
        budget,
        patience,
        filter,
        only_lists,
        shrinks,
        fresh,
        fresh_labs,
        seed,
        parallelism,
        store,
        output,
    } = options;
    let scenarios = files::open(&path).and_then(|source| read_scenarios(&source, &path)).map_err(Error::bad_input)?;
    let (scenario, case) = match select(&scenarios, case.as_slice())?[..] {
        [only] => only,
        ref several => {
            let names: Vec<&str> = several.iter().map(|(_, case)| &*case.name).collect();
            return Err(Error::bad_input(format!(
                "one case is explored at a time; give --case one of: {}",
                names.join(", ")
            )));
        }
    };
    if case.cluster.is_some() {
        return Err(Error::bad_input(format!("case {} runs on a cluster, and only a lab is explored", case.name)));
    }
    let workload = Workload::new(scenario, case, &target).map_err(Error::bad_input)?;
    workload.read(&workload.script(patience, patience, 2 * patience)).map_err(Error::bad_input)?;
    if !case.plan.rules.is_empty() {
        on_event(Event::RulesLeftOut);
    }
    if parallelism.shard.is_some_and(|shard| shard.all().nth(MAX_SHARDS).is_some()) {
        return Err(Error::bad_input(format!("an exploration has at most {MAX_SHARDS} shards")));
    }
    let out = output.out.clone().unwrap_or_default();
    let output = if only_lists { Output::default() } else { output };
    let output = output.of_shard(parallelism.shard);
    let replaced =
        [out.join(FINDINGS), out.join(EARLIER_FINDINGS), output.out.clone().unwrap_or_default().join(TRIALS)];
    let is_inside = |folder: &PathBuf| Some(path.canonicalize().ok()?.starts_with(folder.canonicalize().ok()?));
    if !only_lists && replaced.iter().any(|folder| is_inside(folder) == Some(true)) {
        return Err(Error::bad_input(format!("this run could replace {}; give another --out", path.display())));
    }
    let mut exploration = Exploration {
        explorer: Explorer { workload, patience, store, pool: (!fresh_labs && !only_lists).then(Arc::default) },
        jobs: parallelism.jobs,
        suite: Suite::begin(output, Vec::new(), &[], &INTERRUPTIONS)?,
        shard: parallelism.shard.unwrap_or(Shard::WHOLE),
        progress: Mutex::default(),
        began: Instant::now(),
        out,
        filter,
        shrinks,
        budget,
        on_event,
    };
    exploration.announce_the_end()?;
    if !only_lists {
        exploration.load_history(fresh)?;
    }
    let Some(preparation) = exploration.learn()? else {
        let clean_runs = exploration.suite.cells().into_iter().filter(|cell| cell.journal.is_some());
        let worst = clean_runs.map(|cell| cell.verdict).max().filter(|verdict| *verdict > Verdict::Passed);
        let verdict = worst.unwrap_or(Verdict::CouldNotRun);
        exploration.mark_the_end(verdict, "there was nothing to explore")?;
        return Ok(exploration.suite.finish(verdict));
    };
    exploration.filter.check(&preparation.trials).map_err(Error::bad_input)?;
    let trials = exploration.choose_trials(&preparation, seed);
    on_event(Event::Learned { preparation: &preparation, chosen_trials: trials.len() });
    if only_lists {
        on_event(Event::Listed { trials: &trials, workload: exploration.workload() });
        return Ok(exploration.suite.finish(Verdict::Passed));
    }
    exploration.fill_queue(trials);
    exploration.try_all(&preparation)?;
    exploration.finish(&preparation)
}

impl Exploration<'_> {
    fn workload(&self) -> &Workload<'_> {
        &self.explorer.workload
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock()
    }

    fn is_interrupted(&self) -> bool {
        self.suite.signals.interruption().is_some()
    }

    fn place(&self, trial: &Trial) -> CellId {
        let column = trial.kind().to_string();
        let row = trial.subject(self.workload());
        let folder = Path::new(TRIALS).join(&column).join(slug(&row));
        CellId { suite: self.workload().scenario.name.clone(), name: format!("{column} {row}"), row, column, folder }
    }

    fn clean_place(&self, shard: Shard, number: usize) -> CellId {
        let name =
            if shard == Shard::WHOLE { format!("run {number}") } else { format!("run {number} of shard {shard}") };
        let suite = format!("{} without faults", self.workload().scenario.name);
        let folder = Path::new("clean").join(number.to_string());
        CellId { suite, row: name.clone(), name, column: String::new(), folder }
    }

    fn comparison_place(&self) -> CellId {
        let name = String::from("the comparison");
        CellId {
            row: name.clone(),
            name,
            folder: Path::new("clean").join("comparison"),
            ..self.clean_place(self.shard, 1)
        }
    }

    /// By its name, and not by its place: each shard learns by itself, and may derive a trial more or less.
    fn owns(&self, trial: &Trial) -> bool {
        // A trial with two faults stays with the shard that has derived it.
        let [high, low, ..] = fingerprint([self.place(trial).name.as_bytes()]);
        matches!(trial, Trial::SecondFault { .. })
            || self.shard.owner_of(u16::from_be_bytes([high, low]).into()) == self.shard
    }

    /// Only a run that came to its end has this cell, so the reports of one that was cut off are not green.
    fn last_place(&self, shard: Shard) -> CellId {
        let name = if shard == Shard::WHOLE { "the end".into() } else { format!("the end of shard {shard}") };
        let suite = format!("{} in all", self.workload().scenario.name);
        CellId { suite, row: name.clone(), name, column: String::new(), folder: "end".into() }
    }

    fn announce_the_end(&self) -> Result<(), Error> {
        let listed = |shard| ManifestEntry {
            place: self.last_place(shard),
            elsewhere: (shard != self.shard).then(|| shard.to_string()),
        };
        self.suite.announce(self.shard.all().map(listed).collect())
    }

    /// For a verdict that no run of its own leads to.
    fn run_verdict_cell(&self, place: &CellId, conclusion: CellResult) -> Result<Cell, Error> {
        let cell = Mutex::new(Cell::unrun(place.clone(), "interrupted"));
        let mut waiting = Some(conclusion);
        self.suite.in_parallel_from(
            || waiting.take(),
            Jobs::ONE,
            async |conclusion| {
                let written = self.suite.run_cell(place, async |_| conclusion).await;
                *cell.lock() = written;
            },
        )?;
        Ok(cell.into_inner())
    }

    fn mark_the_end(&self, verdict: Verdict, remark: &str) -> Result<(), Error> {
        let conclusion = CellResult::new(verdict, remark.into(), Vec::new());
        self.suite.record(&self.run_verdict_cell(&self.last_place(self.shard), conclusion)?);
        Ok(())
    }

    fn cannot_write(&self, error: std::io::Error) -> Error {
        Error::could_not_run(format!("cannot write to {}: {error}", self.suite.root.display()))
    }

    fn finish(&self, preparation: &Preparation) -> Result<Finished, Error> {
        self.save(preparation)?;
        let summary = self.summary(preparation);
        (self.on_event)(Event::Ended(&summary));
        let cells = &summary.cells;
        let verdict = match report::worst(cells) {
            _ if self.is_interrupted() => Verdict::CouldNotRun,
            _ if !summary.findings.is_empty() => Verdict::Failed,
            // Whether nothing fired at all shows only once the shards are merged.
            Verdict::NotApplicable if self.shard == Shard::WHOLE => Verdict::Inconclusive,
            _ if cells.is_empty() && self.shard == Shard::WHOLE => Verdict::Inconclusive,
            worst => worst,
        };
        let files: String = summary.findings.iter().map(|found| format!("\n{}", found.file.display())).collect();
        let remark = summary.in_short() + &files;
        let is_idle = cells.is_empty() && verdict == Verdict::Passed;
        self.mark_the_end(if is_idle { Verdict::NotApplicable } else { verdict }, &remark)?;
        Ok(self.suite.finish(verdict))
    }
}
