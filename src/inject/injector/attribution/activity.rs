//! Which calls are under way, and whether the controller has gone quiet.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::rules::model::{Call, Initiator};

/// A controller that has made no call for this long has done its work.
const QUIET: Duration = Duration::from_millis(150);
/// A manager looks only every 100 ms whether its caches have synced.
const QUIET_AFTER_SYNC: Duration = Duration::from_millis(400);
/// Longer than client-go's wait after a 429.
const QUIET_AFTER_FAILURE: Duration = Duration::from_millis(1500);
/// Some controllers never rest.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE_UNDER_FAULTS: Duration = Duration::from_secs(10);
/// client-go's reflector waits up to this long after a failure, and twice as long after each further one.
const FIRST_BACKOFF: Duration = Duration::from_millis(1600);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const MAX_INFORMERS: usize = 4096;
const MAX_NAME_BYTES: usize = 512;

/// What a call means for a pause.
pub enum Part {
    None,
    Discovery,
    Informer {
        resource: String,
        is_watch: bool,
    },
    Controller,
    /// It meets faults, and may be anybody's.
    Unknown,
    /// It is spared, and may be the controller's.
    Doubtful,
    TestRead,
    TestWrite {
        is_answered: bool,
        /// If it pauses its caller, whether that is certain to be the test.
        pause: Option<bool>,
    },
}

impl Part {
    pub fn of_controller(call: &Call) -> Self {
        if call.is_long_running() { Self::None } else { Self::Controller }
    }
}

/// Those of one resource.
#[derive(Default)]
struct Informers {
    watches: isize,
    failures: u32,
    /// One that has not come back by then was stopped.
    back_by: Option<Instant>,
}

impl Informers {
    fn note_failure(&mut self, now: Instant) {
        let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.failures)).min(LONGEST_BACKOFF);
        self.back_by = Some(now + (backoff + QUIET_AFTER_FAILURE).max(LONGEST_PAUSE_UNDER_FAULTS));
        self.failures = self.failures.saturating_add(1);
    }

    fn is_backing_off(&self, now: Instant) -> bool {
        self.watches == 0 && self.back_by.is_some_and(|back_by| now < back_by)
    }
}

#[derive(Default)]
pub struct Activity {
    controller_calls: isize,
    unknown_calls: isize,
    doubtful_calls: isize,
    test_reads: isize,
    test_writes: isize,
    pauses: isize,
    certain_pauses: isize,
    informers: HashMap<String, Informers>,
    busy_until: Option<Instant>,
    last_failure: Option<Instant>,
    last_slowdown: Option<Instant>,
    /// Of an informer that was backing off.
    last_return: Option<Instant>,
}

impl Activity {
    pub fn begin(&mut self, part: &Part, now: Instant) {
        if let Part::Informer { resource, .. } = part
            && self.informers.get(resource).is_some_and(|informers| informers.is_backing_off(now))
        {
            self.last_return = Some(now);
        }
        self.count(part, 1, now);
    }

    pub fn end(&mut self, part: &Part, now: Instant) {
        self.count(part, -1, now);
        let follows_failure = self.last_failure.is_some_and(|failure| now < failure + QUIET_AFTER_FAILURE);
        if let Part::Informer { resource, .. } = part
            && let Some(informers) = self.informers.get_mut(resource).filter(|_| follows_failure)
        {
            informers.note_failure(now);
        }
    }

    pub fn note_answer(&mut self, part: &mut Part, is_throttled: bool, now: Instant) {
        self.count(part, -1, now);
        match part {
            Part::TestWrite { is_answered, .. } => *is_answered = true,
            // The apiserver turns away the first watches of a new custom resource for a second or two.
            Part::Informer { .. } if is_throttled => self.last_failure = Some(now),
            _ => {}
        }
        self.begin(part, now);
    }

    fn count(&mut self, part: &Part, change: isize, now: Instant) {
        match part {
            Part::None | Part::Discovery => {}
            Part::Informer { resource, is_watch: true } => self.count_watch(resource, change),
            Part::Informer { resource, is_watch: false } => {
                self.count_watch(resource, 0);
                self.controller_calls += change;
            }
            Part::Controller => self.controller_calls += change,
            Part::Unknown => self.unknown_calls += change,
            Part::Doubtful => self.doubtful_calls += change,
            Part::TestRead => self.test_reads += change,
            Part::TestWrite { is_answered, pause } => {
                self.test_writes += change * isize::from(!is_answered);
                self.pauses += change * isize::from(pause.is_some());
                self.certain_pauses += change * isize::from(*pause == Some(true));
            }
        }
        match part {
            Part::Informer { .. } => self.stay_busy(now + QUIET_AFTER_SYNC),
            Part::Discovery | Part::Controller | Part::Doubtful => self.stay_busy(now + QUIET),
            Part::None | Part::Unknown | Part::TestRead | Part::TestWrite { .. } => {}
        }
    }

    fn count_watch(&mut self, resource: &str, change: isize) {
        if self.has_informer(resource) || (self.informers.len() < MAX_INFORMERS && resource.len() <= MAX_NAME_BYTES) {
            self.informers.entry(resource.into()).or_default().watches += change;
        }
    }

    fn stay_busy(&mut self, until: Instant) {
        self.busy_until = self.busy_until.max(Some(until));
    }

    pub fn note_fault(&mut self, only_slows: bool, now: Instant) {
        if only_slows {
            self.last_slowdown = Some(now);
        } else {
            self.last_failure = Some(now);
            self.stay_busy(now + QUIET_AFTER_FAILURE);
        }
    }

    pub fn has_informer(&self, resource: &str) -> bool {
        self.informers.contains_key(resource)
    }

    pub fn is_test_writing(&self) -> bool {
        self.test_writes > 0
    }

    /// If a caller is paused, whether that is certain to be the test.
    pub fn pause(&self) -> Option<bool> {
        (self.pauses > 0).then_some(self.certain_pauses > 0)
    }

    /// For whom the apiserver is working now.
    pub fn only_caller(&self) -> Initiator {
        match (self.test_reads + self.test_writes + self.doubtful_calls, self.unknown_calls, self.controller_calls) {
            (1.., _, _) | (_, ..=0, ..=0) => Initiator::Test,
            (_, 1.., _) => Initiator::Unknown,
            (_, _, 1..) => Initiator::Controller,
        }
    }

    pub fn is_controller_busy(&self, answered: Instant, lag: Duration, now: Instant) -> bool {
        let is_recovering = self.last_failure.is_some_and(|failure| now < failure + LONGEST_PAUSE_UNDER_FAULTS);
        let is_waiting = self.controller_calls + self.doubtful_calls > 0;
        let is_slowed = self.last_slowdown.is_some_and(|slowdown| slowdown >= answered);
        let is_hindered = is_recovering || is_slowed || !lag.is_zero();
        let limit = if is_hindered { LONGEST_PAUSE_UNDER_FAULTS } else { LONGEST_PAUSE };
        let quiet_at = self.busy_until.unwrap_or(answered).max(answered + QUIET) + lag;
        let lacks_informer = self.informers.values().any(|informers| informers.is_backing_off(now));
        let has_work = is_waiting || now < quiet_at;
        // What an informer learns when it is back needs its own time.
        let began = self.last_return.map_or(answered, |returned| returned.max(answered));
        now < answered + 2 * LONGEST_BACKOFF && (lacks_informer || (has_work && now < began + limit))
    }
}
