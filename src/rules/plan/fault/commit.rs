//! `commit`, a setting of the faults that keep the real answer from a caller.

use std::time::Duration;

use crate::rules::document::{Field, Parsed};
use crate::rules::model::Call;

/// Whether the upstream gets a write although the caller is told otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Commit {
    #[default]
    No,
    Now,
    After(Duration),
}

impl Commit {
    pub(super) fn read(field: &Field) -> Parsed<Self> {
        if field.is_map() {
            return Ok(Self::After(field.fields(&["after"])?.required("after")?.duration()?));
        }
        let now =
            field.boolean().map_err(|_| field.problem("expected `true`, `false`, or a map such as `{after: 10s}`"))?;
        Ok(if now { Self::Now } else { Self::No })
    }

    pub(super) fn applies_to(self, call: &Call) -> bool {
        self != Self::No && call.effects.writes
    }
}
