//! An experiment as a team reviews it: who ran what, what its checks and callers saw, and how soon they recovered.
//!
//! All of it comes from a journal, so that a game day by hand gets as much of it as its journal holds.

mod callers;
mod checks;
mod plans;
mod words;

use std::io;
use std::path::Path;

use callers::{Caller, Callers};
pub use checks::CheckHistory;
use checks::Checks;
use jiff::Timestamp;
use plans::{PlanRun, Plans};
use serde::Serialize;

use super::journal;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Experiment {
    #[serde(skip_serializing_if = "String::is_empty")]
    by: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    place: String,
    pub began: Timestamp,
    pub ended: Timestamp,
    pub plans: Vec<PlanRun>,
    pub checks: Vec<CheckHistory>,
    /// Those that were hit come first.
    callers: Vec<Caller>,
    callers_left_out: usize,
    recovery: Recovery,
    /// The journal leaves out the calls that no fault touched.
    has_only_faults: bool,
    /// Records were lost, so the figures are too low.
    has_gaps: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Recovery {
    /// From the end of the last fault.
    Recovered {
        after_ms: u64,
    },
    #[default]
    Unknown,
    NotRecovered,
}

impl Recovery {
    fn between(lifted: Timestamp, recovered: Timestamp) -> Self {
        Self::Recovered { after_ms: recovered.duration_since(lifted).as_millis().max(0) as u64 }
    }

    fn the_slower(self, other: Self) -> Self {
        let rank = |recovery| match recovery {
            Self::Recovered { after_ms } => (0, after_ms),
            Self::Unknown => (1, 0),
            Self::NotRecovered => (2, 0),
        };
        std::cmp::max_by_key(self, other, |recovery| rank(*recovery))
    }
}

/// The first and the last time, with this one among them.
fn widened(extent: Option<(Timestamp, Timestamp)>, time: Timestamp) -> (Timestamp, Timestamp) {
    extent.map_or((time, time), |(first, last)| (first.min(time), last.max(time)))
}

impl Experiment {
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut experiment = Self::default();
        let (mut plans, mut checks) = (Plans::default(), Checks::default());
        // What counts as before, during and after has to be known first.
        journal::read(path, &["experiment", "plan", "window", "fault", "notice", "check"], |line| match &*line.kind {
            "experiment" => {
                checks.declare(line.checks);
                (experiment.by, experiment.place) = (line.by, line.place);
            }
            "check" => checks.widen(&line),
            _ => plans.add(&line),
        })?;
        let spans = plans.spans();
        let mut callers = Callers::default();
        let mut extent: Option<(Timestamp, Timestamp)> = None;
        journal::read(path, &[], |line| {
            let Some(time) = line.time else { return };
            extent = Some(widened(extent, time));
            match &*line.kind {
                "call" => callers.add_call(&line, time, &spans),
                "fault" => callers.add_fault(&line),
                "check" => checks.add(&line, time, &spans),
                "dropped" => experiment.has_gaps = true,
                _ => {}
            }
        })?;
        (experiment.began, experiment.ended) = extent.unwrap_or_default();
        experiment.plans = plans.runs;
        experiment.checks = checks.histories;
        let of_checks = experiment.checks.iter().map(|check| check.recovery).reduce(Recovery::the_slower);
        experiment.recovery = of_checks.unwrap_or_else(|| callers.recovery(&spans));
        experiment.has_only_faults = callers.has_only_faults();
        (experiment.callers, experiment.callers_left_out) = callers.into_most_affected();
        Ok(experiment)
    }
}
