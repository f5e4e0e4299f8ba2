//! Recent lifts. A request that began before one must not undo it, however long it takes.

use std::collections::VecDeque;
use std::time::Duration;

use super::EngineError;
use crate::rules::plan::is_name;

const MAX_NAMES: usize = 1024;

#[derive(Default)]
pub struct Lifts {
    of_all: Duration,
    by_name: VecDeque<(String, Duration)>,
}

impl Lifts {
    pub fn note_all(&mut self, now: Duration) {
        self.of_all = now;
    }

    /// Of a plan or of `PLAN/RULE`, which need not exist yet. One that is forgotten counts as a lift of all.
    pub fn note(&mut self, name: &str, now: Duration) {
        self.by_name.extend(name.split('/').all(is_name).then(|| (name.into(), now)));
        if self.by_name.len() > MAX_NAMES
            && let Some((_, time)) = self.by_name.pop_front()
        {
            self.of_all = self.of_all.max(time);
        }
    }

    pub fn check(&self, name: &str, asked_at: Duration) -> Result<(), EngineError> {
        let is_overtaken =
            self.of_all > asked_at || self.by_name.iter().any(|(lifted, time)| *time > asked_at && lifted == name);
        if is_overtaken { Err(EngineError::Overtaken(name.into())) } else { Ok(()) }
    }
}
