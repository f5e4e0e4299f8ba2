//! `kubefault explore`

mod resume;
mod summary;
mod trials;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::fetch::Binaries;
use super::output::tell;
use super::suite::{Output, Split, Suite};
use super::{Exit, Stop, files, one_of, positive_duration, run};
use crate::cell::{Conclusion, Shard};
use crate::journal::Verdict;
use crate::model::fingerprint;
use crate::report::{self, Cell, Place};
use crate::scenario::read_scenarios;
use crate::search::explore::{Explorer, Finding, Kind, Lessons, Progress, Trial, Workload, slug};
use crate::signals::INTERRUPTIONS;

const FINDINGS: &str = "findings";
const EARLIER_FINDINGS: &str = "earlier-findings";
const TRIALS: &str = "trials";
/// Each is listed in the reports of all the others.
const MOST_SHARDS: usize = 1000;

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.default_value("kubefault-out/explore").help("Keep the findings, journals, logs and reports in this folder. An unfinished exploration in it is resumed")))]
#[command(mut_arg("jobs", |jobs| jobs.help("How many trials run side by side. Each gets a lab")))]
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
    /// Start nothing new after this long. A trial that is under way is finished
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = positive_duration)]
    budget: Duration,
    /// How long the target gets to catch up after a fault. Raise it for one that retries slowly
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    patience: Duration,
    /// Try only these kinds of fault, separated by commas [default: all]
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = one_of::<Kind>())]
    only: Vec<Kind>,
    /// Start over, and do not resume
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    split: Split,
    #[command(flatten)]
    binaries: Binaries,
    #[command(flatten)]
    output: Output,
}

struct Exploration<'a> {
    explorer: Explorer<'a>,
    suite: Suite,
    shard: Shard,
    /// Shards share it, so that each finding is there once.
    out: PathBuf,
    /// Empty for all.
    only: Vec<Kind>,
    progress: Mutex<Progress>,
    began: Instant,
    budget: Duration,
}

pub fn run(
    Arguments { scenario: path, target, case, budget, patience, only, fresh, split, binaries, output }: Arguments,
) -> Result<Exit, Stop> {
    let scenarios = files::open(&path).and_then(|source| read_scenarios(&source, &path)).map_err(Stop::bad_input)?;
    let (scenario, case) = match run::select(&scenarios, case.as_slice())?[..] {
        [only] => only,
        ref several => {
            let names: Vec<&str> = several.iter().map(|(_, case)| &*case.name).collect();
            return Err(Stop::bad_input(format!(
                "one case is explored at a time; give --case one of: {}",
                names.join(", ")
            )));
        }
    };
    let workload = Workload::new(scenario, case, &target).map_err(Stop::bad_input)?;
    workload.read(&workload.script(patience, patience, 2 * patience)).map_err(Stop::bad_input)?;
    if !case.plan.rules.is_empty() {
        tell("the scenario's rules are left out, and so are the steps about them and its symptoms");
    }
    if split.shard.is_some_and(|shard| shard.all().nth(MOST_SHARDS).is_some()) {
        return Err(Stop::bad_input(format!("an exploration has at most {MOST_SHARDS} shards")));
    }
    let out = output.out.clone().unwrap_or_default();
    let output = output.of_shard(split.shard);
    let replaced =
        [out.join(FINDINGS), out.join(EARLIER_FINDINGS), output.out.clone().unwrap_or_default().join(TRIALS)];
    let is_inside = |folder: &PathBuf| Some(path.canonicalize().ok()?.starts_with(folder.canonicalize().ok()?));
    if replaced.iter().any(|folder| is_inside(folder) == Some(true)) {
        return Err(Stop::bad_input(format!("this run could replace {}; give another --out", path.display())));
    }
    let exploration = Exploration {
        explorer: Explorer { workload, patience, store: Arc::new(binaries.store()?) },
        suite: Suite::begin(output, Vec::new(), &[], &INTERRUPTIONS)?,
        shard: split.shard.unwrap_or(Shard::WHOLE),
        progress: Mutex::default(),
        began: Instant::now(),
        out,
        only,
        budget,
    };
    let Some(lessons) = exploration.resume_or_learn(fresh)? else {
        exploration.mark_the_end(0, "there was nothing to explore")?;
        return exploration.suite.finish(report::worst(&exploration.suite.cells()));
    };
    let trials = exploration.wanted(&lessons);
    loop {
        exploration.try_all(&lessons, &trials, split.jobs)?;
        exploration.shrink_all(&lessons, split.jobs)?;
        // Shrinking may leave some of its time.
        if exploration.is_interrupted() || !exploration.has_time_for_trials() || exploration.left(&trials).is_empty() {
            break;
        }
    }
    exploration.finish(&lessons, &trials)
}

impl Exploration<'_> {
    fn workload(&self) -> &Workload<'_> {
        &self.explorer.workload
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_interrupted(&self) -> bool {
        self.suite.site.signals.interruption().is_some()
    }

    fn place(&self, trial: &Trial) -> Place {
        let (column, row) = (trial.kind().to_string(), trial.subject(self.workload()));
        let folder = Path::new(TRIALS).join(&column).join(slug(&row));
        Place { suite: self.workload().scenario.name.clone(), name: format!("{column} {row}"), row, column, folder }
    }

    fn clean_place(&self, shard: Shard, number: usize) -> Place {
        let name =
            if shard == Shard::WHOLE { format!("run {number}") } else { format!("run {number} of shard {shard}") };
        let (suite, folder) =
            (format!("{} without faults", self.workload().scenario.name), Path::new("clean").join(number.to_string()));
        Place { suite, row: name.clone(), name, column: String::new(), folder }
    }

    /// By its name, and not by its place: each shard learns by itself, and may derive a trial more or less.
    fn owns(&self, trial: &Trial) -> bool {
        let [high, low, ..] = fingerprint([self.place(trial).name.as_bytes()]);
        self.shard.owner_of(u16::from_be_bytes([high, low]).into()) == self.shard
    }

    /// Each with its place among all.
    fn wanted<'l>(&self, lessons: &'l Lessons) -> Vec<(usize, &'l Trial)> {
        let is_wanted = |trial: &Trial| (self.only.is_empty() || self.only.contains(&trial.kind())) && self.owns(trial);
        lessons.trials.iter().enumerate().filter(|(_, trial)| is_wanted(trial)).collect()
    }

    /// Only a run that came to its end has this cell, so the reports of one that was cut off are not green.
    fn last_place(&self, shard: Shard) -> Place {
        let name = if shard == Shard::WHOLE { "the end".into() } else { format!("the end of shard {shard}") };
        let suite = format!("{} in all", self.workload().scenario.name);
        Place { suite, row: name.clone(), name, column: String::new(), folder: "end".into() }
    }

    fn mark_the_end(&self, trials: usize, remark: &str) -> Result<(), Stop> {
        let verdict = if trials == 0 { Verdict::NotApplicable } else { Verdict::Passed };
        self.suite.in_parallel(&[self.last_place(self.shard)], 1, async |place| {
            let conclusion = Conclusion::new(verdict, remark.into(), Vec::new());
            self.suite.record(&self.suite.site.run(place, async |_| conclusion).await);
        })
    }

    fn cannot_write(&self, error: std::io::Error) -> Stop {
        Stop::could_not_run(format!("cannot write to {}: {error}", self.suite.site.root.display()))
    }

    /// Writes the findings, and then the progress that counts on them.
    fn save(&self, lessons: &Lessons) -> Result<(), Stop> {
        let mut progress = self.progress();
        progress.files = progress.findings.iter().map(|finding| finding.file_name(self.workload())).collect();
        for (finding, name) in progress.findings.iter().zip(&progress.files) {
            report::write(&self.out.join(FINDINGS).join(name), &finding.text(self.workload(), lessons.pace))
                .map_err(Stop::could_not_run)?;
        }
        progress.save(&self.suite.site.root).map_err(|error| self.cannot_write(error))
    }

    fn finish(&self, lessons: &Lessons, trials: &[(usize, &Trial)]) -> Result<Exit, Stop> {
        let unreached: Vec<Kind> = self.left(trials).iter().map(|(_, trial)| trial.kind()).collect();
        let progress = self.progress();
        let cells: Vec<Cell> = self.suite.cells().into_iter().filter(|cell| !cell.place.column.is_empty()).collect();
        let paths = |finding: &Finding| {
            [
                self.suite.site.root.join(self.place(&finding.trial).folder),
                self.out.join(FINDINGS).join(finding.file_name(self.workload())),
            ]
        };
        summary::at_the_end(self.workload(), &progress, &cells, &unreached, paths);
        let verdict = match report::worst(&cells) {
            _ if self.is_interrupted() => Verdict::CouldNotRun,
            _ if !progress.findings.is_empty() => Verdict::Failed,
            // Whether nothing fired at all shows only once the shards are merged.
            Verdict::NotApplicable if self.shard == Shard::WHOLE => Verdict::Inconclusive,
            _ if cells.is_empty() && self.shard == Shard::WHOLE => Verdict::Inconclusive,
            worst => worst,
        };
        let files: String =
            progress.files.iter().map(|name| format!("\n{}", self.out.join(FINDINGS).join(name).display())).collect();
        let remark = summary::in_short(&progress, cells.len(), unreached.len()) + &files;
        drop(progress);
        self.save(lessons)?;
        self.mark_the_end(cells.len(), &remark)?;
        self.suite.finish(verdict)
    }
}
