//! `kubefault explore`

mod summary;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::fetch::Binaries;
use super::output::{begin_activity, indented, tell};
use super::suite::{Output, Split, Suite, account};
use super::{Exit, Stop, files, one_of, positive_duration, run};
use crate::cell::{Conclusion, Shard};
use crate::exchange::fingerprint;
use crate::journal::Verdict;
use crate::plan::is_name;
use crate::report::terminal::printable;
use crate::report::{self, Cell, Listed, Place};
use crate::scenario::read_scenarios;
use crate::search::explore::{
    CLEAN_RUNS, Explorer, Finding, Kind, Lessons, Progress, Trial, Workload, Yield, basis, slug,
};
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

    /// Only a shard that came to its end has this cell, so a merged report can tell.
    fn last_place(&self, shard: Shard) -> Option<Place> {
        let (suite, name) = (format!("{} in all", self.workload().scenario.name), format!("shard {shard}"));
        (shard != Shard::WHOLE).then(|| Place {
            suite,
            row: name.clone(),
            name,
            column: String::new(),
            folder: "end".into(),
        })
    }

    /// They may be all that is left of a bug that has been fixed since. Those that another shard has too stay.
    fn set_aside(&self, files: &[String]) -> std::io::Result<()> {
        let others = self.shard.all().filter(|other| *other != self.shard);
        let in_use: Vec<String> =
            others.flat_map(|other| Progress::load(&self.out.join(other.folder())).files).collect();
        let (from, to) = (self.out.join(FINDINGS), self.out.join(EARLIER_FINDINGS));
        for name in files.iter().filter(|name| is_name(name) && !in_use.contains(name) && from.join(name).exists()) {
            std::fs::create_dir_all(&to)?;
            std::fs::rename(from.join(name), to.join(name))?;
            tell(&format!("starting over; an earlier finding is now {}", to.join(name).display()));
        }
        Ok(())
    }

    /// `None` if the clean runs leave nothing to explore.
    fn resume_or_learn(&self, is_fresh: bool) -> Result<Option<Lessons>, Stop> {
        let (root, basis) = (&self.suite.site.root, basis(self.workload(), self.explorer.patience));
        let listed = |shard| {
            Some(Listed { place: self.last_place(shard)?, elsewhere: (shard != self.shard).then(|| shard.to_string()) })
        };
        self.suite.expect(self.shard.all().filter_map(listed))?;
        if let Some(place) = self.last_place(self.shard) {
            crate::cell::clear(&root.join(place.folder)).map_err(|error| self.cannot_write(error))?;
        }
        let mut earlier = Progress::load(root);
        let unrun = std::mem::take(&mut earlier.unrun);
        earlier.done.retain(|index| !unrun.contains(index));
        let has_work_left = |lessons: &Lessons| {
            self.wanted(lessons).iter().any(|(index, _)| !earlier.done.contains(index))
                || earlier.findings.iter().any(|finding| !finding.is_minimal)
        };
        if let Some(lessons) = Lessons::load(root).filter(|it| !is_fresh && earlier.basis == basis && has_work_left(it))
        {
            let done =
                earlier.done.iter().filter_map(|index| lessons.trials.get(*index)).map(|trial| self.place(trial));
            let places = (1..=CLEAN_RUNS).map(|number| self.clean_place(self.shard, number)).chain(done);
            self.suite.add(places.map(|place| Cell::read(root, place)))?;
            let count = summary::counted(earlier.done.len(), "trial");
            tell(&format!("resuming after {count}; if the target has changed since, start over with --fresh"));
            *self.progress() = earlier;
            return self.save(&lessons).map(|()| Some(lessons));
        }
        self.set_aside(&earlier.files).map_err(|error| self.cannot_write(error))?;
        self.progress().save(root).map_err(|error| self.cannot_write(error))?;
        let Some(lessons) = self.learn()? else { return Ok(None) };
        lessons.save(root).map_err(|error| self.cannot_write(error))?;
        self.progress().basis = basis;
        summary::of_lessons(&lessons);
        self.save(&lessons).map(|()| Some(lessons))
    }

    fn learn(&self) -> Result<Option<Lessons>, Stop> {
        let learnt = Mutex::new(Ok(None));
        self.suite.in_parallel(&[()], 1, async |()| {
            let (mut runs, mut lessons, mut cells) = (Vec::new(), None, Vec::new());
            for place in (1..=CLEAN_RUNS).map(|number| self.clean_place(self.shard, number)) {
                begin_activity(&format!("without faults, {}", place.name));
                let work = async |bench: &crate::cell::Bench| {
                    let conclusion = self.explorer.observe(&mut runs, bench).await;
                    match (runs.len() == CLEAN_RUNS).then(|| self.explorer.learn(&runs)).transpose() {
                        Ok(learnt) => lessons = learnt,
                        Err(reason) => return Conclusion::could_not_run(reason),
                    }
                    conclusion
                };
                let cell = self.suite.site.run(&place, work).await;
                tell(&format!(
                    "{:<14} without faults, {} ({:.1}s)",
                    cell.verdict,
                    place.name,
                    cell.duration.as_secs_f64()
                ));
                let trouble = (cell.verdict != Verdict::Passed).then(|| account(&cell, None));
                cells.push(cell);
                if let Some(trouble) = trouble {
                    tell(&trouble);
                    break;
                }
            }
            *learnt.lock().unwrap_or_else(PoisonError::into_inner) = self.suite.add(cells).map(|()| lessons);
        })?;
        learnt.into_inner().unwrap_or_else(PoisonError::into_inner)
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

    /// Once there is a finding, the last third of the budget is for shrinking.
    fn has_time_for_trials(&self) -> bool {
        let awaits_shrinking = self.progress().findings.iter().any(|finding| !finding.is_minimal);
        self.began.elapsed() < if awaits_shrinking { self.budget - self.budget / 3 } else { self.budget }
    }

    fn left<'t>(&self, trials: &[(usize, &'t Trial)]) -> Vec<(usize, &'t Trial)> {
        let progress = self.progress();
        trials.iter().filter(|(index, _)| !progress.done.contains(index)).copied().collect()
    }

    fn try_all(&self, lessons: &Lessons, trials: &[(usize, &Trial)], jobs: u16) -> Result<(), Stop> {
        let (waiting, failure) = (self.left(trials), Mutex::new(None));
        let fail = |stop: Stop| *failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(stop);
        self.suite.in_parallel(&waiting, jobs, async |(index, trial)| {
            // However small the budget, a run gets on by one.
            let is_first = waiting.first().is_some_and(|(first, _)| first == index);
            if !(is_first || self.has_time_for_trials()) || failure.lock().is_ok_and(|failure| failure.is_some()) {
                return;
            }
            let Some((cell, found)) = self.try_one(lessons, trial).await else { return };
            let (verdict, name, seconds) = (cell.verdict, printable(&cell.place.name), cell.duration.as_secs_f64());
            let remark = (verdict == Verdict::CouldNotRun || !matches!(found, Yield::Nothing))
                .then(|| indented("  ", &cell.reason));
            self.note(*index, &cell, found);
            self.suite.add([cell]).and_then(|()| self.save(lessons)).unwrap_or_else(fail);
            tell(&format!("{verdict:<14} {name} ({seconds:.1}s); {} to go", self.left(trials).len()));
            remark.inspect(|remark| tell(remark));
        })?;
        failure.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }

    /// `None` if it was interrupted. A lab that does not start gets a second try.
    async fn try_one(&self, lessons: &Lessons, trial: &Trial) -> Option<(Cell, Yield)> {
        let is_known = |title: &str| self.progress().findings.iter().any(|known| known.title(self.workload()) == title);
        let (place, mut result) = (self.place(trial), None);
        for _ in 0..2 {
            begin_activity(&place.name);
            let mut found = Yield::Nothing;
            let work = async |bench: &crate::cell::Bench| {
                let conclusion;
                (conclusion, found) = self.explorer.try_out(lessons, trial, bench, is_known).await;
                conclusion
            };
            let cell = self.suite.site.run(&place, work).await;
            if cell.verdict != Verdict::CouldNotRun {
                return Some((cell, found));
            } else if self.is_interrupted() {
                return None;
            }
            result = Some((cell, found));
        }
        result
    }

    fn note(&self, index: usize, cell: &Cell, found: Yield) {
        let (mut progress, name) = (self.progress(), cell.place.name.clone());
        progress.done.push(index);
        progress.unrun.extend((cell.verdict == Verdict::CouldNotRun).then_some(index));
        match found {
            Yield::Nothing => {}
            Yield::Doubt(reason) => progress.doubts.push((name, reason)),
            Yield::Finding(new) => {
                let title = new.title(self.workload());
                match progress.findings.iter_mut().find(|known| known.title(self.workload()) == title) {
                    Some(known) => known.also.push(name),
                    None => progress.findings.push(*new),
                }
            }
        }
    }

    fn shrink_all(&self, lessons: &Lessons, jobs: u16) -> Result<(), Stop> {
        let findings: Vec<(usize, Finding)> =
            self.progress().findings.iter().cloned().enumerate().filter(|(_, it)| !it.is_minimal).collect();
        let keep = |index: usize, finding: &Finding| self.progress().findings[index] = finding.clone();
        self.suite.in_parallel(&findings, jobs, async |(index, finding)| {
            let (mut finding, folder) = (finding.clone(), self.place(&finding.trial).folder);
            let goes_on = |so_far: &Finding| {
                keep(*index, so_far);
                begin_activity(&format!("shrinking: {}", so_far.title(self.workload())));
                self.save(lessons).is_ok() && self.began.elapsed() < self.budget && !self.is_interrupted()
            };
            self.explorer.shrink(lessons, &mut finding, &self.suite.site, &folder, goes_on).await;
            keep(*index, &finding);
        })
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
        drop(progress);
        self.save(lessons)?;
        self.suite.in_parallel(self.last_place(self.shard).as_slice(), 1, async |place| {
            let verdict = if cells.is_empty() { Verdict::NotApplicable } else { Verdict::Passed };
            let reason = format!("{} not reached", summary::counted(unreached.len(), "trial"));
            self.suite.site.run(place, async |_| Conclusion::new(verdict, reason, Vec::new())).await;
        })?;
        self.suite.finish(verdict)
    }
}
