//! The trials with two faults. The second is on a call that only the first brings about.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::{Families, is_heartbeat};
use crate::rules::model::{Verb, Word};
use crate::runner::explore::naming::Naming;
use crate::runner::explore::recording::Recording;
use crate::runner::explore::trial::{Kind, Series, Trial};

/// From one trial. A target that is upset may call anything.
const MAX_PER_TRIAL: usize = 8;

/// Why a call was made.
#[derive(PartialEq, Eq, Hash)]
enum Cause {
    /// It repeats the write that met a fault of this kind.
    Retry(Kind),
    /// No clean run has such a call.
    Cleanup,
    /// It reads a collection for a target that has crashed.
    Restart,
}

pub struct SecondFaults {
    in_clean_runs: HashSet<Series>,
    /// Many first faults lead to the same call, and one of them will do.
    derived: Mutex<HashSet<(Cause, Series)>>,
}

impl SecondFaults {
    pub fn new(runs: &[Recording], naming: &Naming) -> Self {
        let series_of = |run: &Recording| {
            let families = Families::new(run, naming);
            run.calls.iter().filter_map(|recorded| families.series_of(recorded)).collect::<HashSet<_>>()
        };
        Self { in_clean_runs: runs.iter().flat_map(series_of).collect(), derived: Mutex::default() }
    }

    /// Those that no other trial has led to. `run` is of this trial, which has passed.
    pub fn after(&self, trial: &Trial, run: &Recording, naming: &Naming) -> Vec<Trial> {
        let Trial::Call { kind: first_kind @ (Kind::Crash | Kind::Error | Kind::LostReply | Kind::Conflict), aim } =
            trial
        else {
            return Vec::new();
        };
        let families = Families::new(run, naming);
        let mut trials = Vec::new();
        for recorded in run.calls_after(first_kind.as_str()) {
            let Some(series) = families.series_of(recorded) else { continue };
            let cause = match first_kind {
                _ if series.path.is_some() || series.verb == Verb::Watch || is_heartbeat(&series.family.resource) => {
                    continue;
                }
                _ if !self.in_clean_runs.contains(&series) => Cause::Cleanup,
                Kind::Crash if series.verb == Verb::List => Cause::Restart,
                Kind::Crash => continue,
                _ if series == aim.series && recorded.writes() => Cause::Retry(*first_kind),
                _ => continue,
            };
            let can_crash = cause == Cause::Cleanup && recorded.writes() && recorded.has_succeeded;
            if trials.len() < MAX_PER_TRIAL && self.derived.lock().insert((cause, series.clone())) {
                let second =
                    |kind| Trial::SecondFault { first: (*first_kind, aim.clone()), kind, series: series.clone() };
                trials.extend([Kind::Error].into_iter().chain(can_crash.then_some(Kind::Crash)).map(second));
            }
        }
        trials
    }
}
