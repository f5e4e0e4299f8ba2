//! Helpers for the unit tests.

use bytes::Bytes;
use proptest::test_runner::{Config, RngSeed};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(0x6b75_6265), failure_persistence: None, ..Config::default() }
}

/// Cuts bytes into chunks of these sizes, taken in turn.
pub fn chunked(bytes: &[u8], sizes: &[usize]) -> Vec<Bytes> {
    let mut rest = Bytes::copy_from_slice(bytes);
    sizes.iter().cycle().map_while(|size| (!rest.is_empty()).then(|| rest.split_to(rest.len().min(*size)))).collect()
}
