//! What has been seen of the steady state's checks so far, and the waits that go by it.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::failure::StepFailure;

const POLL_PERIOD: Duration = Duration::from_millis(20);

/// Checks go by their index. With none, no wait takes any time.
#[derive(Default)]
pub struct Watch {
    states: Vec<RefCell<State>>,
    /// One for each check. It has that looked at before its time.
    pub reminders: Vec<Notify>,
    pub is_under_faults: Cell<bool>,
}

#[derive(Default)]
struct State {
    /// When the newest look that has ended began.
    last_look: Option<Instant>,
    /// When the first of the failures in a row began, and how many they are.
    failing: Option<(Instant, u64)>,
    /// Since it was last broken.
    holding_since: Option<Instant>,
    /// This stays until it is taken, so that a short break is not missed.
    breakage: Option<Breakage>,
}

pub struct Breakage {
    pub check: usize,
    pub failure: StepFailure,
    /// When the failures began that have broken it.
    pub since: Instant,
}

impl Watch {
    pub fn new(checks: usize) -> Self {
        let states = (0..checks).map(|_| RefCell::default()).collect();
        Self { states, reminders: (0..checks).map(|_| Notify::new()).collect(), ..Self::default() }
    }

    /// Takes in one look, and returns whether the check is broken.
    pub fn note(&self, check: usize, result: Result<(), StepFailure>, began: Instant, breaking_failures: u64) -> bool {
        let mut state = self.states[check].borrow_mut();
        state.last_look = Some(began);
        let Err(failure) = result else {
            state.failing = None;
            state.holding_since.get_or_insert(began);
            return false;
        };
        let (since, count) = state.failing.map_or((began, 1), |(since, count)| (since, count + 1));
        state.failing = Some((since, count));
        if count >= breaking_failures {
            state.holding_since = None;
            state.breakage = Some(Breakage { check, failure, since });
        }
        count >= breaking_failures
    }

    fn take_breakage(&self) -> Option<Breakage> {
        self.states.iter().find_map(|state| state.borrow_mut().breakage.take())
    }

    pub async fn until_broken(&self) -> Breakage {
        loop {
            match self.take_breakage() {
                Some(breakage) => return breakage,
                None => tokio::time::sleep(POLL_PERIOD).await,
            }
        }
    }

    /// For before a fault ends, which otherwise no check might have looked at.
    pub async fn look_again(&self) {
        if !self.is_under_faults.get() {
            return;
        }
        let asked = Instant::now();
        self.reminders.iter().for_each(Notify::notify_one);
        // After a breakage no further step may run, until the abort ends this wait.
        let is_open = |state: &State| state.last_look < Some(asked) || state.breakage.is_some();
        while self.states.iter().any(|state| is_open(&state.borrow())) {
            tokio::time::sleep(POLL_PERIOD).await;
        }
    }

    /// Waits until every check has held for `baseline`. A breakage that `is_borne` does not accept ends the wait.
    pub async fn until_steady(
        &self,
        baseline: Duration,
        mut is_borne: impl FnMut(&Breakage) -> bool,
    ) -> Result<(), Breakage> {
        let start = Instant::now();
        let has_held = |state: &State| {
            let due = state.holding_since.map(|since| since.max(start) + baseline);
            state.failing.is_none() && due.is_some() && state.last_look >= due
        };
        loop {
            while let Some(breakage) = self.take_breakage() {
                if !is_borne(&breakage) {
                    return Err(breakage);
                }
            }
            if self.states.iter().all(|state| has_held(&state.borrow())) {
                return Ok(());
            }
            tokio::time::sleep(POLL_PERIOD).await;
        }
    }
}
