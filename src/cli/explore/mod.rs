//! `kubefault explore`

mod clean_runs;
mod resume;
mod summary;
mod trials;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::fetch::Binaries;
use super::output::tell;
use super::suite::{Output, Split, Suite};
use super::{Exit, Stop, files, one_of, positive_duration, run};
use crate::control::signals::INTERRUPTIONS;
use crate::report::journal::Verdict;
use crate::report::{self, Cell, Listed, Place};
use crate::rules::model::fingerprint;
use crate::runner::cell::{Conclusion, Shard};
use crate::runner::explore::{EarlierFinding, Explorer, Finding, History, Kind, Lessons, Trial, Workload, slug};
use crate::runner::scenario::read_scenarios;

const FINDINGS: &str = "findings";
const EARLIER_FINDINGS: &str = "earlier-findings";
const TRIALS: &str = "trials";
/// Each is listed in the reports of all the others.
const MOST_SHARDS: usize = 1000;

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.default_value("kubefault-out/explore").help("Keep the findings, journals, logs and reports in this folder. A run goes on from the earlier ones in it, and reuses none of their verdicts")))]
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
    /// Start nothing new after this long. Earlier findings and one more trial are always tried, and a trial that is under way is finished
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = positive_duration)]
    budget: Duration,
    /// How long the target gets to catch up after a fault. Raise it for one that retries slowly
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    patience: Duration,
    /// Try only these kinds of fault, separated by commas [default: all]
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = one_of::<Kind>())]
    only: Vec<Kind>,
    /// Start with the first trial, whatever earlier runs have tried, and set their findings aside
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    split: Split,
    #[command(flatten)]
    binaries: Binaries,
    #[command(flatten)]
    output: Output,
}

/// What this run has done so far.
#[derive(Default)]
struct Progress {
    /// The names of the trials that are done.
    done: HashSet<String>,
    findings: Vec<Finding>,
    /// The indexes of those that this run has failed to shrink.
    unshrinkable: Vec<usize>,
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
    exploration.announce_the_end()?;
    exploration.load_history(fresh)?;
    let Some(lessons) = exploration.learn()? else {
        let last_clean_run = exploration.suite.cells().pop();
        let verdict = last_clean_run.map_or(Verdict::CouldNotRun, |cell| cell.verdict.max(Verdict::Inconclusive));
        exploration.mark_the_end(verdict, "there was nothing to explore")?;
        return exploration.suite.finish(verdict);
    };
    let trials = exploration.choose_trials(&lessons);
    summary::of_lessons(&lessons, trials.len());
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
        self.progress.lock()
    }

    fn is_interrupted(&self) -> bool {
        self.suite.site.signals.interruption().is_some()
    }

    fn place(&self, trial: &Trial) -> Place {
        let column = trial.kind().to_string();
        let row = trial.subject(self.workload());
        let folder = Path::new(TRIALS).join(&column).join(slug(&row));
        Place { suite: self.workload().scenario.name.clone(), name: format!("{column} {row}"), row, column, folder }
    }

    fn clean_place(&self, shard: Shard, number: usize) -> Place {
        let name =
            if shard == Shard::WHOLE { format!("run {number}") } else { format!("run {number} of shard {shard}") };
        let suite = format!("{} without faults", self.workload().scenario.name);
        let folder = Path::new("clean").join(number.to_string());
        Place { suite, row: name.clone(), name, column: String::new(), folder }
    }

    /// By its name, and not by its place: each shard learns by itself, and may derive a trial more or less.
    fn owns(&self, trial: &Trial) -> bool {
        let [high, low, ..] = fingerprint([self.place(trial).name.as_bytes()]);
        self.shard.owner_of(u16::from_be_bytes([high, low]).into()) == self.shard
    }

    /// Only a run that came to its end has this cell, so the reports of one that was cut off are not green.
    fn last_place(&self, shard: Shard) -> Place {
        let name = if shard == Shard::WHOLE { "the end".into() } else { format!("the end of shard {shard}") };
        let suite = format!("{} in all", self.workload().scenario.name);
        Place { suite, row: name.clone(), name, column: String::new(), folder: "end".into() }
    }

    fn announce_the_end(&self) -> Result<(), Stop> {
        let listed = |shard| Listed {
            place: self.last_place(shard),
            elsewhere: (shard != self.shard).then(|| shard.to_string()),
        };
        self.suite.announce(self.shard.all().map(listed).collect())
    }

    fn mark_the_end(&self, verdict: Verdict, remark: &str) -> Result<(), Stop> {
        self.suite.in_parallel(&[self.last_place(self.shard)], 1, async |place| {
            let conclusion = Conclusion::new(verdict, remark.into(), Vec::new());
            self.suite.record(&self.suite.site.run(place, async |_| conclusion).await);
        })
    }

    fn cannot_write(&self, error: std::io::Error) -> Stop {
        Stop::could_not_run(format!("cannot write to {}: {error}", self.suite.site.root.display()))
    }

    fn finish(&self, lessons: &Lessons, trials: &[Trial]) -> Result<Exit, Stop> {
        self.save(lessons)?;
        let left = self.left(trials);
        let progress = self.progress();
        let cells: Vec<Cell> = self.suite.cells().into_iter().filter(|cell| !cell.place.column.is_empty()).collect();
        let paths = |finding: &Finding| {
            [
                self.suite.site.root.join(self.place(&finding.trial).folder),
                self.out.join(FINDINGS).join(finding.file_name(self.workload())),
            ]
        };
        let tried: HashSet<&String> = progress.history.tried.iter().collect();
        let unreached = summary::Unreached {
            kinds: left.iter().map(|trial| trial.kind()).collect(),
            tried_earlier: left.iter().filter(|trial| tried.contains(&self.place(trial).name)).count(),
            is_cut_off: lessons.is_cut_off,
            findings: progress.unconfirmed.iter().map(|earlier| self.out.join(FINDINGS).join(&earlier.file)).collect(),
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
            progress.findings.iter().map(paths).map(|[_, file]| format!("\n{}", file.display())).collect();
        let remark = summary::in_short(&progress, cells.len(), &unreached) + &files;
        drop(progress);
        let is_idle = cells.is_empty() && verdict == Verdict::Passed;
        self.mark_the_end(if is_idle { Verdict::NotApplicable } else { verdict }, &remark)?;
        self.suite.finish(verdict)
    }
}
