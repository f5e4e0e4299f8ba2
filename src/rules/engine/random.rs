//! Chance that depends only on the seed, the rule's name and the unit's number.

use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, StandardNormal};
use ring::digest;

use crate::rules::plan::Length;

/// How many standard deviations the 99th percentile of a normal distribution lies above its median.
const P99_SCORE: f64 = 2.326_347_874;
/// A log-normal has no upper end; draws stop at this multiple of p99.
const MAX_TAIL_LENGTH: f64 = 10.0;

pub struct RuleRng {
    key: [u8; 32],
}

impl RuleRng {
    pub fn new(seed: u64, rule: &str) -> Self {
        let mut key = [0; 32];
        key.copy_from_slice(digest::digest(&digest::SHA256, &[&seed.to_be_bytes(), rule.as_bytes()].concat()).as_ref());
        Self { key }
    }

    fn stream(&self, number: u64) -> ChaCha8Rng {
        let mut generator = ChaCha8Rng::from_seed(self.key);
        generator.set_stream(number);
        generator
    }

    pub fn chance(&self, number: u64, probability: f64) -> bool {
        fraction(&mut self.stream(number)) < probability
    }

    pub fn length(&self, number: u64, length: Length) -> Duration {
        let mut generator = self.stream(number);
        // The first draw belongs to `chance`; sharing it would make rare delays the short ones.
        generator.next_u64();
        let seconds = match length {
            Length::Around { duration, jitter } if jitter.is_zero() => return duration,
            Length::Around { duration, jitter } => {
                duration.as_secs_f64() + jitter.as_secs_f64() * (2.0 * fraction(&mut generator) - 1.0)
            }
            Length::LogNormal { p50, p99 } => {
                let score: f64 = StandardNormal.sample(&mut generator);
                let factor = p99.div_duration_f64(p50).powf(score / P99_SCORE);
                (p50.as_secs_f64() * factor).min(p99.as_secs_f64() * MAX_TAIL_LENGTH)
            }
        };
        Duration::from_micros((seconds * 1e6) as u64)
    }
}

/// Picks the units that faults may hit under a limit on their share. All rules go by one draw, so they cannot add up.
pub struct ShareDraws {
    rng: RuleRng,
    drawn: u64,
}

impl Default for ShareDraws {
    fn default() -> Self {
        // No rule has this name, so none draws alike.
        Self { rng: RuleRng::new(0, ""), drawn: 0 }
    }
}

impl ShareDraws {
    pub fn is_next_within(&mut self, share: f64) -> bool {
        self.drawn += 1;
        self.rng.chance(self.drawn, share)
    }
}

/// From 0 up to 1. Spelled out, so that no library upgrade changes what a saved seed does.
fn fraction(generator: &mut ChaCha8Rng) -> f64 {
    (generator.next_u64() >> 11) as f64 / (1u64 << 53) as f64
}
