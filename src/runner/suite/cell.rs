//! What a case of a scenario and a run of a command have in common: a folder, a journal and a verdict.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::Suite;
use crate::report::journal::{self, Journal, Record, RuleResult, Verdict};
use crate::report::{Cell, CellId, FAILURE, FINDING, JOURNAL, REPRO};
use crate::rules::plan::Hit;

/// What one cell works with.
pub struct CellContext<'a> {
    pub suite: &'a Suite,
    pub folder: PathBuf,
    pub journal: Arc<Journal>,
}

pub struct CellResult {
    pub verdict: Verdict,
    /// The first line goes in the journal, so it quotes no command and no output.
    pub reason: String,
    pub rules: Vec<RuleResult>,
    pub repro: Option<Repro>,
}

pub struct Repro {
    pub text: String,
    /// The arguments of kubefault, with [`REPRO`] for the file.
    pub rerun: Vec<String>,
}

impl CellResult {
    pub fn could_not_run(reason: impl ToString) -> Self {
        Self::new(Verdict::CouldNotRun, reason.to_string(), Vec::new())
    }

    pub fn new(verdict: Verdict, reason: String, rules: Vec<RuleResult>) -> Self {
        Self { verdict, reason, rules, repro: None }
    }

    /// Nothing passes while a rule that should have fired has not. `held` says what went well.
    pub fn require_rules_fired(mut self, held: &str) -> Self {
        let silent: Vec<&str> = self.rules.iter().filter(|rule| rule.never_fired).map(|rule| &*rule.name).collect();
        let silence = format!("never fired: {}", silent.join(", "));
        match self.verdict {
            _ if silent.is_empty() => {}
            Verdict::Passed => {
                self.verdict = Verdict::Inconclusive;
                self.reason = format!("{held}, but that shows nothing, since a rule {silence}\n{}", self.reason);
            }
            _ => self.reason = format!("{}\n{silence}", self.reason),
        }
        self
    }
}

impl CellContext<'_> {
    /// The units that a plan has fired on, if the journal has them all.
    pub fn hits(&self, plan: &str) -> Option<Vec<Hit>> {
        (self.journal.flush() == 0).then(|| journal::hits(&self.folder.join(JOURNAL), plan)).flatten()
    }

    /// For a further run that belongs to this cell.
    pub fn place_inside(&self, name: &str) -> CellId {
        let folder = self.folder.strip_prefix(&self.suite.root).unwrap_or(&self.folder).join(name);
        CellId { name: name.into(), row: name.into(), folder, ..CellId::default() }
    }

    /// Says where to find one of the cell's files.
    pub fn point_to(&self, file: &str) -> String {
        match self.suite.is_kept {
            true => format!("logs: {}", self.folder.join(file).display()),
            false => "logs: run again with --out DIR to keep them".into(),
        }
    }
}

/// Removes what an earlier run of the cell wrote, so that it cannot stand for this one.
pub fn clear(folder: &Path) -> io::Result<()> {
    let is_step_log = |name: &str| {
        name.strip_prefix("step-").and_then(|rest| rest.strip_suffix(".log")?.parse::<usize>().ok()).is_some()
    };
    let is_ours = |name: &str| [JOURNAL, FAILURE, FINDING, REPRO].contains(&name) || is_step_log(name);
    let ours = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name().to_str().is_some_and(is_ours));
    ours.map(|entry| entry.path()).try_for_each(fs::remove_file)
}

impl Suite {
    /// What it returns is read back from the cell's folder, as any later report would be.
    pub async fn run_cell(&self, place: &CellId, work: impl AsyncFnOnce(&CellContext) -> CellResult) -> Cell {
        let folder = self.root.join(&place.folder);
        match self.run_in_folder(place, &folder, work).await {
            Ok(()) => Cell::read(&self.root, place.clone()),
            Err(error) => Cell::unrun(place.clone(), format!("cannot write to {}: {error}", folder.display())),
        }
    }

    async fn run_in_folder(
        &self,
        place: &CellId,
        folder: &Path,
        work: impl AsyncFnOnce(&CellContext) -> CellResult,
    ) -> io::Result<()> {
        let started = Instant::now();
        let scenario = &*place.suite;
        let case = &*place.name;
        fs::create_dir_all(folder).and_then(|()| clear(folder))?;
        let journal = Arc::new(Journal::new("lab").with_json(File::create(folder.join(JOURNAL))?, true));
        journal.write(Record::Start { scenario, case });
        // On the heap, since a lab's future is large and cells can nest.
        let CellResult { verdict, mut reason, rules, repro } =
            Box::pin(work(&CellContext { suite: self, folder: folder.into(), journal: journal.clone() })).await;
        // Also so that the verdict finds room behind a flood of calls.
        if let lost @ 1.. = journal.flush() {
            reason +=
                &format!("\nthe journal lost {lost} records, so the timeline has gaps and a reproducer is not exact");
        }
        let reason = reason.trim();
        let repro = repro.filter(|_| self.is_kept);
        if reason.contains('\n') {
            fs::write(folder.join(FAILURE), format!("{reason}\n"))?;
        }
        repro.iter().try_for_each(|repro| fs::write(folder.join(REPRO), &repro.text))?;
        journal.write(Record::Verdict {
            scenario,
            case,
            verdict,
            reason: reason.lines().next().unwrap_or_default(),
            duration_ms: started.elapsed(),
            rules: &rules,
            rerun: repro.as_ref().map_or(&[], |repro| &repro.rerun),
        });
        journal.flush();
        Ok(())
    }
}
