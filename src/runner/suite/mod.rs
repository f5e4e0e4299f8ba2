//! The cells of one invocation: where their results go, which shard runs which, and the reports at the end.

mod cell;
mod jobs;
mod load;
mod shard;

use std::path::{Path, PathBuf};

pub use cell::{CellContext, CellResult, Repro, clear};
pub use jobs::Jobs;
pub use load::Load;
use parking_lot::Mutex;
use rustix::process::Signal;
pub use shard::Shard;

use crate::Error;
use crate::control::signals::Signals;
use crate::lab::TempFolder;
use crate::report::journal::Verdict;
use crate::report::{self, Cell, CellId, Manifest, ManifestEntry, REPRO};

/// Where results are kept.
#[derive(Clone, Default)]
pub struct Output {
    pub out: Option<PathBuf>,
    pub junit: Option<PathBuf>,
}

/// How cells are spread over threads and machines.
#[derive(Clone, Copy)]
pub struct Parallelism {
    pub jobs: Jobs,
    pub shard: Option<Shard>,
}

/// A suite that has come to its end.
pub struct Finished {
    pub cells: Vec<Cell>,
    pub verdict: Verdict,
    pub interruption: Option<Signal>,
    /// The HTML report, if results are kept. The cells are worth showing even if this is an error.
    pub report: Result<Option<PathBuf>, Error>,
}

impl Parallelism {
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

    /// Returns the path of the HTML report, if there is one.
    pub fn write(&self, cells: &[Cell]) -> Result<Option<PathBuf>, Error> {
        self.junit.iter().try_for_each(|junit| report::write_junit(junit, cells)).map_err(Error::could_not_run)?;
        self.out.iter().try_for_each(|out| report::write_all(out, cells)).map_err(Error::could_not_run)?;
        Ok(self.out.as_ref().map(|out| out.join("report.html")))
    }
}

pub struct Suite {
    pub root: PathBuf,
    /// Otherwise the folder goes when the run ends, and no message should lead there.
    pub is_kept: bool,
    pub signals: Signals,
    pub load: Load,
    output: Output,
    /// This shard's, also those that have not run yet.
    cells: Mutex<Vec<Cell>>,
    /// For a run that lists its cells as it goes.
    manifest: Mutex<Manifest>,
    _scratch: Option<TempFolder>,
}

impl Suite {
    /// `inputs` are the files that the run was read from.
    pub fn begin(
        output: Output,
        cells: Vec<ManifestEntry>,
        inputs: &[PathBuf],
        signals: &[Signal],
    ) -> Result<Self, Error> {
        let scratch = output.out.is_none().then(TempFolder::in_temp_dir).transpose();
        let scratch =
            scratch.map_err(|error| Error::could_not_run(format!("cannot make a temporary folder: {error}")))?;
        let root = output.out.clone().or(scratch.as_ref().map(|scratch| scratch.path().into())).unwrap_or_default();
        cells.iter().try_for_each(|each| protect(inputs, &root.join(&each.place.folder)))?;
        let suite = Self {
            root,
            is_kept: scratch.is_none(),
            signals: Signals::catch(signals).map_err(Error::could_not_run)?,
            load: Load::default(),
            output,
            cells: Mutex::default(),
            manifest: Manifest::new(Vec::new()).into(),
            _scratch: scratch,
        };
        suite.announce(cells).map(|()| suite)
    }

    /// Writes every report now too, so that a bad path shows at once and an old one never stands for this run.
    pub fn announce(&self, listed: Vec<ManifestEntry>) -> Result<(), Error> {
        let own = listed.iter().filter(|each| each.elsewhere.is_none());
        let cells: Vec<Cell> = own.map(|each| Cell::unrun(each.place.clone(), "it was not run")).collect();
        for folder in cells.iter().map(|cell| self.root.join(&cell.place.folder)) {
            cell::clear(&folder)
                .map_err(|error| Error::could_not_run(format!("cannot clear {}: {error}", folder.display())))?;
        }
        *self.manifest.lock() = Manifest::new(Vec::new());
        self.expect(listed)?;
        self.output.write(&cells)?;
        *self.cells.lock() = cells;
        Ok(())
    }

    fn expect(&self, listed: impl IntoIterator<Item = ManifestEntry>) -> Result<(), Error> {
        let mut manifest = self.manifest.lock();
        manifest.cells.extend(listed);
        manifest.write(&self.root).map_err(Error::could_not_run)
    }

    /// Takes in cells that have run without being announced.
    pub fn add(&self, new: impl IntoIterator<Item = Cell>) -> Result<(), Error> {
        let mut cells = self.cells.lock();
        let known = cells.len();
        cells.extend(new);
        self.output
            .junit
            .iter()
            .try_for_each(|junit| report::write_junit(junit, &cells))
            .map_err(Error::could_not_run)?;
        self.expect(cells[known..].iter().map(|cell| ManifestEntry { place: cell.place.clone(), elsewhere: None }))
    }

    pub fn in_parallel<T: Sync>(&self, items: &[T], jobs: Jobs, work: impl AsyncFn(&T) + Sync) -> Result<(), Error> {
        let mut waiting = items.iter();
        self.in_parallel_from(|| waiting.next(), jobs, async |item| work(item).await)
    }

    /// `next` is asked again after it has given nothing, for as long as any job runs.
    pub fn in_parallel_from<T: Send>(
        &self,
        next: impl FnMut() -> Option<T>,
        jobs: Jobs,
        work: impl AsyncFn(T) + Sync,
    ) -> Result<(), Error> {
        jobs::in_parallel(next, jobs, &self.load, &self.signals, work).map_err(Error::could_not_run)
    }

    /// Returns how many are still to come. JUnit is kept up to date, for a CI system that ends the job without warning.
    pub fn record(&self, cell: &Cell) -> usize {
        let mut cells = self.cells.lock();
        let is_same = |place: &CellId| place.folder == cell.place.folder;
        cells.iter_mut().filter(|known| is_same(&known.place)).for_each(|known| *known = cell.clone());
        // A file that cannot be written is reported at the end.
        self.output.junit.iter().for_each(|junit| drop(report::write_junit(junit, &cells)));
        cells.iter().filter(|cell| cell.journal.is_none()).count()
    }

    pub fn cells(&self) -> Vec<Cell> {
        self.cells.lock().clone()
    }

    /// Writes the reports.
    pub fn finish(&self, verdict: Verdict) -> Finished {
        let cells = self.cells();
        let interruption = self.signals.interruption().filter(|_| verdict == Verdict::CouldNotRun);
        Finished { report: self.output.write(&cells), cells, verdict, interruption }
    }
}

/// A reproducer that is being run must not be replaced by its own run.
pub fn protect(inputs: &[PathBuf], folder: &Path) -> Result<(), Error> {
    let Ok(repro) = folder.join(REPRO).canonicalize() else { return Ok(()) };
    match inputs.iter().find(|input| input.canonicalize().is_ok_and(|input| input == repro)) {
        Some(input) => Err(Error::bad_input(format!("this run would replace {}; give another --out", input.display()))),
        None => Ok(()),
    }
}
