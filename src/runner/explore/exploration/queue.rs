//! The trials that are still to come.

use std::collections::VecDeque;

use crate::runner::explore::Trial;

/// Trials with two faults get one turn in so many, about as each other kind does.
const FOLLOW_UP_PERIOD: usize = 10;

#[derive(Default)]
pub struct Queue {
    derived: VecDeque<Trial>,
    pub follow_ups: VecDeque<Trial>,
    pub taken: usize,
}

impl Queue {
    pub fn new(derived: Vec<Trial>, follow_ups: Vec<Trial>) -> Self {
        Self { derived: derived.into(), follow_ups: follow_ups.into(), taken: 0 }
    }

    pub fn pop(&mut self) -> Option<Trial> {
        let is_follow_up_due = (self.taken + 1).is_multiple_of(FOLLOW_UP_PERIOD) || self.derived.is_empty();
        let follow_up = if is_follow_up_due { self.follow_ups.pop_front() } else { None };
        follow_up.or_else(|| self.derived.pop_front()).inspect(|_| self.taken += 1)
    }

    /// For one that was interrupted.
    pub fn put_back(&mut self, trial: Trial) {
        if matches!(trial, Trial::SecondFault { .. }) { &mut self.follow_ups } else { &mut self.derived }
            .push_front(trial);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Trial> {
        self.derived.iter().chain(&self.follow_ups)
    }
}
