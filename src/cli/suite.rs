//! What the commands that run cells share: where results go, who runs which, and the reports at the end.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::process::Signal;

use super::output::{indented, tell};
use super::{Exit, Stop};
use crate::control::signals::Signals;
use crate::lab::Scratch;
use crate::report::journal::Verdict;
use crate::report::terminal::rule_table;
use crate::report::{self, Cell, Listed, Manifest, Place, REPRO};
use crate::runner::cell::{self, Shard, Site};

#[derive(clap::Args, Default)]
pub struct Output {
    /// Keep the journals, logs, reproducers and reports in this folder
    #[arg(long, value_name = "DIR", help_heading = "Results")]
    pub out: Option<PathBuf>,
    /// Also write the results as JUnit XML to this file
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub junit: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Split {
    /// How many cases or cells run side by side
    #[arg(long, short, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub jobs: u16,
    /// Run only share I of N, into DIR/shard-I-of-N. `kubefault report DIR` merges them
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
}

impl Split {
    /// The other shard that the cell with this index is left to.
    pub fn elsewhere(&self, index: usize) -> Option<String> {
        let own = self.shard.unwrap_or(Shard::WHOLE);
        Some(own.owner_of(index)).filter(|owner| *owner != own).map(|owner| owner.to_string())
    }
}

impl Output {
    pub fn of_shard(self, shard: Option<Shard>) -> Self {
        Self { out: self.out.map(|out| shard.iter().fold(out, |out, shard| out.join(shard.folder()))), ..self }
    }

    pub fn write(&self, cells: &[Cell]) -> Result<(), Stop> {
        self.junit.iter().try_for_each(|junit| report::write_junit(junit, cells)).map_err(Stop::could_not_run)?;
        self.out.iter().try_for_each(|out| report::write_all(out, cells)).map_err(Stop::could_not_run)
    }

    pub fn point_to_report(&self) {
        self.out.iter().for_each(|out| tell(&format!("report: {}", out.join("report.html").display())));
    }
}

pub struct Suite {
    pub site: Site,
    output: Output,
    /// This shard's, also those that have not run yet.
    cells: Mutex<Vec<Cell>>,
    /// For a run that lists its cells as it goes.
    manifest: Mutex<Manifest>,
    _scratch: Option<Scratch>,
}

impl Suite {
    /// `inputs` are the files that the run was read from.
    pub fn begin(output: Output, cells: Vec<Listed>, inputs: &[PathBuf], signals: &[Signal]) -> Result<Self, Stop> {
        let scratch = output.out.is_none().then(|| Scratch::new(&std::env::temp_dir(), "kubefault-")).transpose();
        let scratch =
            scratch.map_err(|error| Stop::could_not_run(format!("cannot make a temporary folder: {error}")))?;
        let root = output.out.clone().or(scratch.as_ref().map(|scratch| scratch.path().into())).unwrap_or_default();
        cells.iter().try_for_each(|each| protect(inputs, &root.join(&each.place.folder)))?;
        let site =
            Site { root, is_kept: scratch.is_none(), signals: Signals::catch(signals).map_err(Stop::could_not_run)? };
        let suite = Self {
            site,
            output,
            cells: Mutex::default(),
            manifest: Manifest::new(Vec::new()).into(),
            _scratch: scratch,
        };
        suite.announce(cells).map(|()| suite)
    }

    /// Writes every report now too, so that a bad path shows at once and an old one never stands for this run.
    pub fn announce(&self, listed: Vec<Listed>) -> Result<(), Stop> {
        let own = listed.iter().filter(|each| each.elsewhere.is_none());
        let cells: Vec<Cell> = own.map(|each| Cell::unrun(each.place.clone(), "it was not run")).collect();
        for folder in cells.iter().map(|cell| self.site.root.join(&cell.place.folder)) {
            cell::clear(&folder)
                .map_err(|error| Stop::could_not_run(format!("cannot clear {}: {error}", folder.display())))?;
        }
        *self.manifest.lock() = Manifest::new(Vec::new());
        self.expect(listed)?;
        self.output.write(&cells)?;
        *self.cells.lock() = cells;
        Ok(())
    }

    fn expect(&self, listed: impl IntoIterator<Item = Listed>) -> Result<(), Stop> {
        let mut manifest = self.manifest.lock();
        manifest.cells.extend(listed);
        manifest.write(&self.site.root).map_err(Stop::could_not_run)
    }

    /// Takes in cells that have run without being announced.
    pub fn add(&self, new: impl IntoIterator<Item = Cell>) -> Result<(), Stop> {
        let mut cells = self.cells.lock();
        let known = cells.len();
        cells.extend(new);
        self.output
            .junit
            .iter()
            .try_for_each(|junit| report::write_junit(junit, &cells))
            .map_err(Stop::could_not_run)?;
        self.expect(cells[known..].iter().map(|cell| Listed { place: cell.place.clone(), elsewhere: None }))
    }

    pub fn in_parallel<T: Sync>(&self, items: &[T], jobs: u16, work: impl AsyncFn(&T) + Sync) -> Result<(), Stop> {
        cell::in_parallel(items, jobs.into(), &self.site.signals, work).map_err(Stop::could_not_run)
    }

    /// Returns how many are still to come. JUnit is kept up to date, for a CI system that ends the job without warning.
    pub fn record(&self, cell: &Cell) -> usize {
        let mut cells = self.cells.lock();
        let is_same = |place: &Place| place.folder == cell.place.folder;
        cells.iter_mut().filter(|known| is_same(&known.place)).for_each(|known| *known = cell.clone());
        // A file that cannot be written is reported at the end.
        self.output.junit.iter().for_each(|junit| drop(report::write_junit(junit, &cells)));
        cells.iter().filter(|cell| cell.journal.is_none()).count()
    }

    pub fn cells(&self) -> Vec<Cell> {
        self.cells.lock().clone()
    }

    /// Writes the reports.
    pub fn finish(&self, verdict: Verdict) -> Result<Exit, Stop> {
        self.output.write(&self.cells())?;
        self.output.point_to_report();
        Ok(self
            .site
            .signals
            .interruption()
            .filter(|_| verdict == Verdict::CouldNotRun)
            .map_or(verdict.into(), Exit::Interrupted))
    }
}

/// A reproducer that is being run must not be replaced by its own run.
pub fn protect(inputs: &[PathBuf], folder: &Path) -> Result<(), Stop> {
    let Ok(repro) = folder.join(REPRO).canonicalize() else { return Ok(()) };
    match inputs.iter().find(|input| input.canonicalize().is_ok_and(|input| input == repro)) {
        Some(input) => Err(Stop::bad_input(format!("this run would replace {}; give another --out", input.display()))),
        None => Ok(()),
    }
}

/// A cell's counters, why it did not pass, and how to run it again.
pub fn account(cell: &Cell, command: Option<&str>) -> String {
    let lead = if cell.verdict == Verdict::Passed { "  note: ".into() } else { format!("  {}: ", cell.verdict) };
    let parts = [
        (!cell.rules.is_empty()).then(|| indented("  ", &rule_table(&cell.rules))),
        (!cell.reason.is_empty()).then(|| indented(&lead, &cell.explanation())),
        // Whole, so that it can be pasted.
        cell.rerun(command)
            .map(|line| format!("  run it again: {}", line.replace(|c: char| c.is_control() && c != '\n', "?"))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
