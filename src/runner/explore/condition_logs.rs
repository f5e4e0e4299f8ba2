//! Some operators append to `status.conditions` as to a log. Any error then stays there, long after it has been put right.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::recording::Recording;
use crate::lab::state::{CONDITIONS, Id, REPEATED_CONDITIONS};

/// The kinds that have had two conditions of one type. It can take a fault to bring that about, so trials add to it.
#[derive(Default)]
pub struct ConditionLogs(Mutex<HashSet<String>>);

impl ConditionLogs {
    pub fn learn_from(&self, run: &Recording) {
        let repeating = run.changes.iter().filter(|change| change.paths.iter().any(|it| it == REPEATED_CONDITIONS));
        self.0.lock().extend(repeating.map(|change| change.id.kind()));
    }

    pub fn include(&self, id: &Id, path: &str) -> bool {
        path.strip_prefix(CONDITIONS).is_some_and(|rest| rest.starts_with(['.', '[']))
            && self.0.lock().contains(&id.kind())
    }
}
