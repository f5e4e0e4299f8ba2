//! Each check of the steady state over time.

use jiff::Timestamp;
use serde::Serialize;

use super::plans::{Phase, Spans};
use super::{Recovery, widened};
use crate::report::journal::{Line, NamedCheck};

const MAX_CHECKS: usize = 64;
const INTERVALS: usize = 60;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckHistory {
    pub name: String,
    pub about: String,
    pub samples: u64,
    pub failures: u64,
    pub first_broken: Option<Timestamp>,
    pub recovery: Recovery,
    /// Of equal length, and the same for all checks. `None` for one without a sample.
    pub intervals: Vec<Option<Interval>>,
    /// The failures in a row up to now were brought about by the faults, or have broken the check.
    #[serde(skip)]
    is_down: bool,
}

/// The worst of its samples.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Interval {
    pub time: Timestamp,
    pub held: bool,
    pub under_faults: bool,
    pub duration_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
}

#[derive(Default)]
pub struct Checks {
    pub histories: Vec<CheckHistory>,
    /// Of the first and the last sample.
    extent: Option<(Timestamp, Timestamp)>,
}

impl Checks {
    pub fn declare(&mut self, checks: Vec<NamedCheck>) {
        let history = |NamedCheck { name, about }| CheckHistory {
            name,
            about,
            intervals: vec![None; INTERVALS],
            ..Default::default()
        };
        self.histories = checks.into_iter().take(MAX_CHECKS).map(history).collect();
    }

    /// Every sample is shown to this before any is added.
    pub fn widen(&mut self, sample: &Line) {
        self.extent = sample.time.map(|time| widened(self.extent, time)).or(self.extent);
    }

    pub fn add(&mut self, sample: &Line, time: Timestamp, spans: &Spans) {
        let history = self.histories.iter_mut().find(|history| history.name == sample.check);
        let Some((history, (first, last))) = history.zip(self.extent) else { return };
        let under_faults = spans.phase_of(sample.start(), time) == Phase::During;
        history.samples += 1;
        history.failures += u64::from(!sample.held);
        history.first_broken = history.first_broken.or(sample.broken.then_some(time));
        history.follow_recovery(sample, time, under_faults, spans.end());
        // A look that was kept waiting may have held only because the faults were lifted.
        let under_faults = under_faults && (!sample.held || spans.phase_of(time, time) == Phase::During);

        let share = time.duration_since(first).as_secs_f64() / last.duration_since(first).as_secs_f64();
        let slot = &mut history.intervals[((share * INTERVALS as f64) as usize).min(INTERVALS - 1)];
        let new =
            Interval { time, held: sample.held, under_faults, duration_ms: sample.duration_ms, value: sample.value };
        if slot.is_none_or(|old| (!new.held, new.duration_ms) > (!old.held, old.duration_ms)) {
            *slot = Some(new);
        }
    }
}

impl CheckHistory {
    fn follow_recovery(&mut self, sample: &Line, time: Timestamp, under_faults: bool, lifted: Option<Timestamp>) {
        let was_down = self.is_down;
        self.is_down = !sample.held && (was_down || under_faults || sample.broken);
        let Some(lifted) = lifted.filter(|lifted| time > *lifted) else { return };
        self.recovery = match self.recovery {
            _ if self.is_down => Recovery::NotRecovered,
            _ if was_down => Recovery::between(lifted, time),
            Recovery::Unknown if sample.held => Recovery::Recovered { after_ms: 0 },
            known => known,
        };
    }
}
