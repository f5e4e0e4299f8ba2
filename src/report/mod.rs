//! What happened: the journal and the metrics, and their forms for people and for CI systems.

mod cell;
pub mod experiment;
mod finding;
mod grid;
pub mod html;
pub mod journal;
mod json;
mod junit;
pub mod log;
mod manifest;
pub mod markdown;
pub mod metrics;
pub mod terminal;

use std::io;
use std::path::Path;

pub use cell::{Cell, CellId, FAILURE, FINDING, JOURNAL, REPRO, rerun_line, shell_words};
pub use finding::FindingReport;
pub use manifest::{Manifest, ManifestEntry, collect};

use crate::report::journal::Verdict;
use crate::rules::model::Word;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {path}: {source}")]
pub struct WriteError {
    path: String,
    source: io::Error,
}

/// Writes the report in every form.
pub fn write_all(folder: &Path, cells: &[Cell]) -> Result<(), WriteError> {
    write_junit(&folder.join("junit.xml"), cells)?;
    write(&folder.join("report.json"), &json::render(cells))?;
    write(&folder.join("report.md"), &markdown::render(cells))?;
    write(&folder.join("report.html"), &html::render(cells))
}

pub fn write_junit(path: &Path, cells: &[Cell]) -> Result<(), WriteError> {
    let xml = junit::render(cells)
        .map_err(|error| WriteError { path: path.display().to_string(), source: io::Error::other(error) })?;
    write(path, &xml)
}

pub fn write(path: &Path, text: &str) -> Result<(), WriteError> {
    let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(path, text));
    written.map_err(|source| WriteError { path: path.display().to_string(), source })
}

/// The verdict on a whole run. One in which no fault found anything to act on has shown nothing.
pub fn overall(cells: &[Cell]) -> Verdict {
    if nothing_fired(cells) { worst(cells).max(Verdict::Inconclusive) } else { worst(cells) }
}

pub fn worst(cells: &[Cell]) -> Verdict {
    cells.iter().map(|cell| cell.verdict).max().unwrap_or(Verdict::Passed)
}

fn nothing_fired(cells: &[Cell]) -> bool {
    let has_fired = |cell: &Cell| cell.rules.iter().any(|rule| rule.fired > 0);
    cells.iter().any(|cell| cell.verdict == Verdict::NotApplicable) && !cells.iter().any(has_fired)
}

/// Such as "3 passed, 1 failed".
pub fn tally(cells: &[Cell]) -> String {
    let count = |verdict: &Verdict| (cells.iter().filter(|cell| cell.verdict == *verdict).count(), *verdict);
    let counts = Verdict::ALL.iter().rev().map(count).filter(|(count, _)| *count > 0);
    let counts: Vec<String> = counts.map(|(count, verdict)| format!("{count} {}", grid::label(verdict))).collect();
    let remark = if nothing_fired(cells) { "; no fault fired at all" } else { "" };
    format!("{}{remark}", if counts.is_empty() { "no cells".into() } else { counts.join(", ") })
}
