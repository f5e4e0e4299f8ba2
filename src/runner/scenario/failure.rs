//! Why a case stops early.

use std::io;

use crate::lab::state::StateError;
use crate::report::journal::Verdict;
use crate::rules::engine::EngineError;

#[derive(Clone)]
pub struct StepFailure {
    pub verdict: Verdict,
    pub reason: String,
    /// The number of the step that it stopped at.
    pub step: Option<usize>,
}

impl StepFailure {
    pub fn failed(reason: String) -> Self {
        Self { verdict: Verdict::Failed, reason, step: None }
    }

    pub fn could_not_run(reason: impl ToString) -> Self {
        Self { verdict: Verdict::CouldNotRun, reason: reason.to_string(), step: None }
    }

    /// With the reasons of both, and the worse verdict.
    pub fn both(first: Result<(), Self>, second: Result<(), Self>) -> Result<(), Self> {
        match (first, second) {
            (Err(first), Err(second)) => Err(Self {
                verdict: first.verdict.max(second.verdict),
                reason: format!("{}\n{}", first.reason, second.reason),
                ..first
            }),
            (first, second) => first.and(second),
        }
    }
}

impl From<StateError> for StepFailure {
    fn from(error: StateError) -> Self {
        Self::could_not_run(error)
    }
}

impl From<io::Error> for StepFailure {
    fn from(error: io::Error) -> Self {
        Self::could_not_run(error)
    }
}

impl From<EngineError> for StepFailure {
    fn from(error: EngineError) -> Self {
        Self::could_not_run(error)
    }
}
