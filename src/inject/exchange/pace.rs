//! Spreads bytes over time at a given rate.

use std::time::Duration;

use tokio::time::Instant;

/// Data leaves in slices that take about this long.
const SLICE: Duration = Duration::from_millis(20);

/// When the data sent so far would have got through.
#[derive(Default)]
pub struct Pace(Option<Instant>);

impl Pace {
    /// How many of the bytes at hand make the next slice, and when it may go.
    pub fn next_slice(&mut self, at_hand: usize, bytes_per_second: u64) -> (usize, Instant) {
        let rate = bytes_per_second as f64;
        let now = Instant::now();
        let length = at_hand.min((rate * SLICE.as_secs_f64()).ceil() as usize);
        // A late timer is made up for, but an idle stream saves up no more than one slice.
        let start = self.0.map_or(now, |paid_until| paid_until.max(now - SLICE));
        (length, *self.0.insert(start + Duration::from_secs_f64(length as f64 / rate)))
    }
}
