//! Journal records and results, in forms for people and for CI systems.

pub mod junit;
pub mod terminal;

use std::time::Duration;

use crate::engine::RuleStatus;
use crate::journal::Verdict;

/// How one case of a scenario went.
#[derive(Clone, Debug)]
pub struct CaseResult {
    pub scenario: String,
    pub case: String,
    pub verdict: Verdict,
    /// Why it did not pass. The first line can stand alone.
    pub reason: String,
    pub duration: Duration,
    pub rules: Vec<RuleStatus>,
}
