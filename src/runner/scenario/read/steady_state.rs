//! Reads `steadyState`.

use std::time::Duration;

use serde_yaml::Value;

use super::steps::{CHECK_KEYS, Names, read_check};
use super::{Selector, single_case};
use crate::rules::document::{Field, Parsed};
use crate::rules::plan::read_name;
use crate::runner::scenario::steady_state::WatchedCheck;
use crate::runner::scenario::{Action, Probe, SteadyState, Step};

pub const STEADY_STATE_KEYS: &[&str] = &["baseline", "recoverWithin", "checks"];
/// Beside those of any check.
pub const WATCHED_CHECK_KEYS: &[&str] = &["name", "every", "failures", "cases"];
const DEFAULT_BASELINE: Duration = Duration::from_secs(30);
const DEFAULT_RECOVERY: Duration = Duration::from_secs(120);
const DEFAULT_PERIOD: Duration = Duration::from_secs(2);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_PERIOD: Duration = Duration::from_millis(50);
const MAX_CHECKS: usize = 64;

/// Its checks are numbered like steps. It comes with how it would stand in a scenario that had no other case.
pub fn read(field: &Field, first_number: usize, selector: &Selector, names: &Names) -> Parsed<(SteadyState, Value)> {
    let fields = field.fields(STEADY_STATE_KEYS)?;
    let list = fields.required("checks")?;
    let selected = selector.select(list)?;
    let count = format!("case {} has {} checks, and there must be from 1 to {MAX_CHECKS}", names.case, selected.len());
    list.require((1..=MAX_CHECKS).contains(&selected.len()), count)?;
    let mut checks: Vec<WatchedCheck> = Vec::new();
    for (index, item) in &selected {
        let check = watched_check(item, first_number + index, names)?;
        let is_new = checks.iter().all(|earlier| earlier.name != check.name);
        item.require(is_new, format!("an earlier check is also called `{}`", check.name))?;
        checks.push(check);
    }
    let steady_state = SteadyState {
        baseline: fields.optional("baseline", Field::duration)?.unwrap_or(DEFAULT_BASELINE),
        recover_within: fields.optional("recoverWithin", Field::duration)?.unwrap_or(DEFAULT_RECOVERY),
        checks,
    };
    let mut written = field.to_yaml();
    written["checks"] = selected.iter().map(|(_, item)| single_case::untagged(item)).collect();
    Ok((steady_state, written))
}

fn watched_check(field: &Field, number: usize, names: &Names) -> Parsed<WatchedCheck> {
    let fields = field.fields(&[CHECK_KEYS, WATCHED_CHECK_KEYS].concat())?;
    fields
        .forbid(&["within", "throughout"], "has no meaning for a check that is watched; see `every` and `failures`")?;
    fields.forbid(&["fired", "sameWithoutFaults"], "is about faults, and the steady state has to hold without them")?;
    let check = read_check(&fields, names)?;
    let needs_span = matches!(check.probe, Probe::Calls(_)) && check.over.is_none();
    field.require(!needs_span, "`calls` needs `over` here, or it would count on and on")?;
    let every = fields.optional("every", Field::duration)?.unwrap_or(DEFAULT_PERIOD);
    field.require(every >= MIN_PERIOD, "`every` must be at least 50ms")?;
    Ok(WatchedCheck {
        name: read_name(fields.required("name")?)?,
        step: Step { number, action: Action::Expect(check) },
        every,
        timeout: fields.optional("timeout", Field::positive_duration)?.unwrap_or(DEFAULT_TIMEOUT),
        failures: fields.optional("failures", Field::positive_number)?.unwrap_or(1),
    })
}
