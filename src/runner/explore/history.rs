//! What earlier runs of an exploration have tried. It decides the order of the next run's trials, and never a verdict:
//! nobody can tell which files a command reads, so the target or the workload may have changed since.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Finding, Trial, Workload};

const FILE: &str = "progress.json";
/// Release 0.1 kept the clean runs' objects in it, with digests of Secrets.
const OBSOLETE_FILE: &str = "lessons.json";
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_TRIED: usize = 20_000;

/// It holds names and numbers, and nothing that is derived from a stored value or from the scenario's text.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    /// The scenario, its case and the target.
    pub subject: String,
    /// The names of trials, the latest last.
    pub tried: Vec<String>,
    pub earlier_findings: Vec<EarlierFinding>,
    /// The files that were written for those.
    pub files: Vec<String>,
    /// The trials with two faults that were derived, and not reached.
    pub follow_ups: Vec<Trial>,
}

/// Enough to look for a finding again, without shrinking it anew.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EarlierFinding {
    pub trial: Trial,
    pub title: String,
    pub file: String,
    /// How many tasks the workload had.
    pub tasks: usize,
    pub left_out: Vec<usize>,
    pub is_minimal: bool,
}

impl EarlierFinding {
    pub fn of(finding: &Finding, workload: &Workload) -> Self {
        Self {
            trial: finding.trial.clone(),
            title: finding.title(workload),
            file: finding.file_name(workload),
            tasks: workload.tasks.len(),
            left_out: finding.left_out.clone(),
            is_minimal: finding.is_minimal,
        }
    }
}

impl History {
    /// One that cannot be read is empty.
    pub fn load(folder: &Path) -> Self {
        let read = |file: File| serde_json::from_reader(BufReader::new(file.take(MAX_FILE_BYTES))).ok();
        File::open(folder.join(FILE)).ok().and_then(read).unwrap_or_default()
    }

    /// Whole or not at all, however the run ends.
    pub fn save(&self, folder: &Path) -> io::Result<()> {
        let unfinished = folder.join(format!(".{FILE}"));
        fs::write(&unfinished, serde_json::to_vec(self)?)?;
        fs::rename(unfinished, folder.join(FILE))?;
        match fs::remove_file(folder.join(OBSOLETE_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    pub fn note_tried(&mut self, name: &str) {
        self.tried.retain(|other| other != name);
        self.tried.push(name.into());
        self.tried.drain(..self.tried.len().saturating_sub(MAX_TRIED));
    }
}
