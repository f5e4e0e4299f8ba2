//! What an exploration has found, and what it has left undone.

use std::collections::HashSet;
use std::path::PathBuf;

use super::{Exploration, FINDINGS};
use crate::report::Cell;
use crate::report::terminal::counted;
use crate::runner::explore::{Finding, Kind, Preparation, Trial, Workload};

pub struct Summary<'a> {
    pub workload: &'a Workload<'a>,
    /// One for each trial that ran.
    pub cells: Vec<Cell>,
    pub findings: Vec<SavedFinding>,
    /// Trials that looked wrong and are not reported, each with the reason.
    pub doubts: Vec<(String, String)>,
    pub unreached: Unreached,
}

pub struct SavedFinding {
    pub finding: Finding,
    pub logs: PathBuf,
    pub file: PathBuf,
}

/// What a run has left undone.
pub struct Unreached {
    /// One for each trial.
    pub kinds: Vec<Kind>,
    /// How many of those an earlier run has tried.
    pub tried_earlier: usize,
    /// There are further trials, which were not even derived.
    pub is_cut_off: bool,
    /// The files of earlier runs' findings.
    pub findings: Vec<PathBuf>,
}

impl Exploration<'_> {
    pub(super) fn summary(&self, preparation: &Preparation) -> Summary<'_> {
        let progress = self.progress();
        let left: Vec<&Trial> = progress.queue.iter().collect();
        let tried: HashSet<&String> = progress.history.tried.iter().collect();
        let folder = self.out.join(FINDINGS);
        let saved = |finding: &Finding| SavedFinding {
            finding: finding.clone(),
            logs: self.suite.root.join(self.place(&finding.trial).folder),
            file: folder.join(finding.file_name(self.workload())),
        };
        Summary {
            workload: self.workload(),
            cells: self.suite.cells().into_iter().filter(|cell| !cell.place.column.is_empty()).collect(),
            findings: progress.findings.iter().map(saved).collect(),
            doubts: progress.doubts.clone(),
            unreached: Unreached {
                kinds: left.iter().map(|trial| trial.kind()).collect(),
                tried_earlier: left.iter().filter(|trial| tried.contains(&self.place(trial).name)).count(),
                is_cut_off: preparation.is_cut_off,
                findings: progress.unconfirmed.iter().map(|earlier| folder.join(&earlier.file)).collect(),
            },
        }
    }
}

impl Summary<'_> {
    pub fn in_short(&self) -> String {
        let unreached = &self.unreached;
        let findings = counted(self.findings.len(), "finding");
        let mut text =
            format!("{findings} in {}; {} not reached", counted(self.cells.len(), "trial"), unreached.kinds.len());
        if unreached.tried_earlier > 0 {
            text += &format!(", of which earlier runs tried {}", unreached.tried_earlier);
        }
        if unreached.is_cut_off {
            text += "; the workload is too large for all of its trials to be derived";
        }
        text
    }
}
