//! What `explore` has found, as it is kept in the folder of the trial that found it.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Cell, FINDING, WriteError, shell_words};

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FindingReport {
    pub title: String,
    pub fault: String,
    pub seen: String,
    pub runs: String,
    /// The names of the cells that have shown it.
    pub trials: Vec<String>,
    /// Of its scenario.
    pub file: String,
    /// The shortest so far.
    pub scenario: String,
    /// For the target's maintainers.
    pub markdown: String,
}

impl FindingReport {
    pub fn write(&self, folder: &Path) -> Result<(), WriteError> {
        super::write(&folder.join(FINDING), &serde_json::to_string_pretty(self).unwrap_or_default())
    }

    fn read(cell: &Cell) -> Option<Self> {
        let path = cell.folder()?.join(FINDING);
        // A link in a downloaded folder must not pull another file into the report.
        path.symlink_metadata().ok().filter(std::fs::Metadata::is_file)?;
        serde_json::from_reader(BufReader::new(File::open(path).ok()?.take(MAX_FILE_BYTES))).ok()
    }

    pub fn command(&self) -> String {
        format!("kubefault run {}", shell_words([&*self.file]))
    }
}

/// What several shards have found is there once, with the trials of all.
pub fn findings(cells: &[Cell]) -> Vec<FindingReport> {
    let mut all: Vec<FindingReport> = Vec::new();
    for found in cells.iter().filter_map(FindingReport::read) {
        match all.iter_mut().find(|known| known.title == found.title) {
            Some(known) => known.trials.extend(found.trials),
            None => all.push(found),
        }
    }
    all
}
