//! How one cell went, as its folder tells it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::experiment::Experiment;
use crate::report::journal::{self, Line, RuleResult, Verdict};

pub const JOURNAL: &str = "journal.jsonl";
/// The whole reason. It quotes commands and their output, which the journal must not hold.
pub const FAILURE: &str = "failure.txt";
pub const FINDING: &str = "finding.json";
pub const REPRO: &str = "repro.yaml";
const MAX_QUOTE_LENGTH: u64 = 64 << 10;

/// Where a cell stands in the grid, and on disk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CellId {
    pub suite: String,
    /// Unique in its suite.
    pub name: String,
    pub row: String,
    /// Empty in a row of one cell.
    pub column: String,
    /// Below the folder of the run.
    pub folder: PathBuf,
}

/// One run of a command, or one case of a scenario.
#[derive(Clone, Debug)]
pub struct Cell {
    pub place: CellId,
    pub journal: Option<PathBuf>,
    pub verdict: Verdict,
    /// The first line can stand alone.
    pub reason: String,
    pub duration: Duration,
    pub rules: Vec<RuleResult>,
    /// Of a case with a steady state or a cluster, and of a journal that was no test.
    pub experiment: Option<Arc<Experiment>>,
    rerun: Vec<String>,
}

pub fn shell_words<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let quoted = |word: &str| match word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-=./".contains(&byte))
        && !word.is_empty()
    {
        true => word.to_owned(),
        false => shlex::try_quote(word).unwrap_or_default().into(),
    };
    words.into_iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// The line that runs a reproducer. The user's command is in no file, since its arguments may be secret.
pub fn rerun_line(arguments: &[String], repro: &Path, command: Option<&str>) -> String {
    let repro = repro.to_string_lossy();
    let line = shell_words(arguments.iter().map(|word| if word == REPRO { &*repro } else { word }));
    let command =
        arguments.last().is_some_and(|last| last == "--").then(|| format!(" {}", command.unwrap_or("COMMAND")));
    format!("kubefault {line}{}", command.unwrap_or_default())
}

fn quote(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    // A link in a downloaded folder must not pull another file into the report.
    path.symlink_metadata().ok().filter(std::fs::Metadata::is_file)?;
    File::open(path).ok()?.take(MAX_QUOTE_LENGTH).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

impl Cell {
    pub fn unrun(place: CellId, reason: impl Into<String>) -> Self {
        Self {
            place,
            journal: Default::default(),
            verdict: Verdict::CouldNotRun,
            reason: reason.into(),
            duration: Default::default(),
            rules: Default::default(),
            experiment: Default::default(),
            rerun: Default::default(),
        }
    }

    pub fn read(root: &Path, place: CellId) -> Self {
        let path = root.join(&place.folder).join(JOURNAL);
        if path.exists() { Self::of_journal(&path, Some(place)) } else { Self::unrun(place, "it was not run") }
    }

    /// Without a place it is named as the journal says. One that never was a case's is just a recording.
    pub(super) fn of_journal(path: &Path, place: Option<CellId>) -> Self {
        let mut last: Option<Line> = None;
        let mut is_experiment = false;
        let read = journal::read(path, &["start", "experiment", "verdict"], |line| match &*line.kind {
            "experiment" => is_experiment = true,
            _ => last = Some(line),
        });
        let is_recording = place.is_none() && last.is_none();
        let experiment = (is_experiment || is_recording).then(|| Experiment::read(path).ok()).flatten().map(Arc::new);
        let length = experiment.as_ref().map(|it| it.ended.duration_since(it.began).unsigned_abs()).unwrap_or_default();
        let (suite, name) = last
            .as_ref()
            .map_or(("journals".into(), path.display().to_string()), |line| (line.scenario.clone(), line.case.clone()));
        let place = place.unwrap_or(CellId { suite, row: name.clone(), name, ..CellId::default() });
        let unfinished = Self {
            journal: Some(path.into()),
            experiment,
            duration: length,
            ..Self::unrun(place, "its journal ends before its verdict")
        };
        match (read, last) {
            (Err(error), _) => Self { reason: format!("cannot read {}: {error}", path.display()), ..unfinished },
            (_, Some(Line { verdict: Some(verdict), reason, duration_ms, rules, rerun, .. })) => {
                let whole = quote(&path.with_file_name(FAILURE))
                    .filter(|whole| !reason.is_empty() && whole.starts_with(&reason));
                let duration = Duration::try_from_secs_f64((duration_ms / 1e3).min(1e9)).unwrap_or_default();
                Self {
                    verdict,
                    reason: whole.unwrap_or(reason).trim_end().into(),
                    duration,
                    rules,
                    rerun,
                    ..unfinished
                }
            }
            _ if is_recording => Self { verdict: Verdict::Recorded, reason: String::new(), ..unfinished },
            _ => unfinished,
        }
    }

    pub fn folder(&self) -> Option<&Path> {
        self.journal.as_deref()?.parent()
    }

    pub fn repro(&self) -> Option<PathBuf> {
        Some(self.folder()?.join(REPRO)).filter(|_| !self.rerun.is_empty())
    }

    pub(super) fn repro_text(&self) -> Option<String> {
        quote(&self.repro()?)
    }

    pub fn rerun(&self, command: Option<&str>) -> Option<String> {
        Some(rerun_line(&self.rerun, &self.repro()?, command))
    }

    /// The reason, and what a reader should know before blaming the client for it.
    pub fn explanation(&self) -> String {
        let unfair =
            self.rules.iter().filter(|rule| self.verdict == Verdict::Failed && rule.fired > 0).filter_map(|rule| {
                Some(format!(
                    "\nonly a buggy server could cause rule {}; a correct one guarantees that {}",
                    rule.name,
                    rule.breaks.as_ref()?
                ))
            });
        [self.reason.clone()].into_iter().chain(unfair).collect()
    }
}
