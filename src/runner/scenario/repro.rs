//! One case as a scenario of its own, with chance replaced by the calls that were hit.

use serde_yaml::{Mapping, Value};

use super::{Action, Case, Scenario};
use crate::rules::document::API_VERSION;
use crate::rules::model::Word;
use crate::rules::plan::{DraftRule, Hit};

/// Without `hits`, the seed has to do. `None` for a seed means that the faults were off.
pub fn text(scenario: &Scenario, case: &Case, seed: Option<u64>, hits: Option<&[Hit]>) -> String {
    let draft = case.draft.clone().pinned(hits.unwrap_or_default(), |rule| rule.when.probability.is_some());
    let rule = |DraftRule { rule, written, .. }: &DraftRule| {
        let mut written = written.clone();
        written.shift_remove("cases");
        // Steps may name it, so it has to stay.
        if rule.when.manual && !case.enables(&rule.name) {
            written.insert("optional".into(), true.into());
        }
        written
    };
    let has_symptom = case.steps.iter().any(|step| matches!(step.action, Action::Symptom(_)));
    let settings =
        [("faults", seed.is_some().into()), ("symptom", or_null(has_symptom.then(|| case.symptom.as_str())))];
    let rest = [
        ("seed", or_null(seed)),
        ("needs", case.written_needs.clone()),
        ("lab", case.written_lab.clone()),
        ("steadyState", case.written_steady_state.clone()),
        ("mask", case.written_masks.clone()),
        ("rules", draft.rules.iter().map(rule).collect()),
        ("steps", case.written_steps.iter().cloned().collect()),
        ("cases", map([(&*case.base_name, map(settings))])),
    ];
    document(scenario, rest)
}

/// A scenario file that stands in for this one wherever it is put. Null entries are left out.
pub fn document<'a>(scenario: &Scenario, entries: impl IntoIterator<Item = (&'a str, Value)>) -> String {
    let header = [
        ("apiVersion", API_VERSION.into()),
        ("kind", "Scenario".into()),
        ("source", or_null(scenario.source.clone())),
        ("scenarioDir", scenario.folder.to_string_lossy().into()),
    ];
    serde_yaml::to_string(&map(header.into_iter().chain(entries))).unwrap_or_default()
}

fn or_null(value: Option<impl Into<Value>>) -> Value {
    value.map_or(Value::Null, Into::into)
}

fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    entries
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.into(), value))
        .collect::<Mapping>()
        .into()
}
