//! The JSON Schema of scenarios, for editors.

use serde_json::{Value, json};

use super::Presence;
use super::needs::NEED_KEYS;
use super::read::{
    AGGREGATED_API_KEYS, CASE_KEYS, CHECK_KEYS, CLUSTER_KEYS, COMPONENT_KEYS, FIELD_KEYS, LAB_KEYS, OBJECT_KEYS,
    SCENARIO_KEYS, STEADY_STATE_KEYS, STEP_KEYS, TOOLS, WATCHED_CHECK_KEYS, WEBHOOK_KEYS,
};
use crate::lab::state::MASK_KEYS;
use crate::lab::{CertManager, FailurePolicy, PodState, Pods};
use crate::proxy::Balance;
use crate::rules::document::schema::{self as shared, document, object, one_or_more, reference, words};
use crate::rules::model::Word;
use crate::rules::plan::schema as plan;

pub fn schema() -> Value {
    let mut schema = plan::complete("kubefault scenario", document("Scenario", properties(SCENARIO_KEYS), &["steps"]));
    // Wherever a rule or step takes a single value, a variable can stand in.
    for name in ["duration", "match", "when", "fault"] {
        let definition = &mut schema["definitions"][name];
        *definition = json!({"anyOf": [definition.take(), holds_a_variable()]});
    }
    schema["definitions"]["variable"] = json!({"anyOf": [
        {"type": "string", "pattern": r"\$\{\{"},
        {"type": "object", "not": {"additionalProperties": {"not": holds_a_variable()}}},
    ]});
    schema
}

fn holds_a_variable() -> Value {
    reference("variable")
}

fn properties(keys: &[&str]) -> Value {
    shared::properties(keys.iter().copied(), setting)
}

/// A key means the same wherever it stands, apart from the few that [`case`] sets right.
fn setting(key: &str) -> Value {
    let scalar = json!({"type": ["string", "number", "boolean"]});
    let list = |item: Value| json!({"type": "array", "items": item});
    let any_number = |item: Value| json!({"anyOf": [item, list(item.clone())]});
    match key {
        "lab" => object(properties(LAB_KEYS), &[]),
        "cluster" => object(with_case_list(properties(CLUSTER_KEYS)), &["context", "proxies"]),
        "steadyState" => object(properties(STEADY_STATE_KEYS), &["checks"]),
        "checks" => list(object(with_case_list(properties(&[CHECK_KEYS, WATCHED_CHECK_KEYS].concat())), &["name"])),
        "etcd" | "apiservers" | "controllerManagers" | "schedulers" | "nodes" | "programs" => {
            let of_component = |key: &str| setting(if key == "etcd" { "apiserver" } else { key });
            let mut settings = with_case_list(shared::properties(COMPONENT_KEYS.iter().copied(), of_component));
            settings["start"] = json!({"anyOf": [{"type": "boolean"}, holds_a_variable()]});
            settings["name"] = scalar.clone();
            let component = json!({"anyOf": [scalar, object(settings, &[])]});
            json!({"anyOf": [component, list(component.clone())]})
        }
        "webhooks" => any_number(json!({"anyOf": [scalar, object(properties(WEBHOOK_KEYS), &["name"])]})),
        "aggregatedAPIs" => any_number(object(properties(AGGREGATED_API_KEYS), &["name", "apiVersion"])),
        "failurePolicy" => json!({"anyOf": [words::<FailurePolicy>(), holds_a_variable()]}),
        "compact" => json!({"const": "all"}),
        "needs" => one_or_more(object(properties(NEED_KEYS), &["name", "run"])),
        "config" => json!({"type": "object"}),
        "balance" => words::<Balance>(),
        "pods" => words::<Pods>(),
        "certManager" => words::<CertManager>(),
        "becomes" => json!({"anyOf": [words::<PodState>(), holds_a_variable()]}),
        "mask" => one_or_more(object(properties(MASK_KEYS), &[])),
        "objects" | "created" => object(properties(OBJECT_KEYS), &["resource"]),
        "sameWithoutFaults" => object(properties(FIELD_KEYS), &["resource", "field"]),
        "group" | "resource" | "namespace" | "name" | "field" => one_or_more(scalar),
        "tools" => object(properties(&TOOLS.map(Word::as_str)), &[]),
        "rules" => {
            let mut rule = plan::rule();
            rule["properties"] = with_case_list(rule["properties"].take());
            rule["properties"]["then"] = list(object(properties(STEP_KEYS), &[]));
            list(rule)
        }
        "steps" => list(object(with_case_list(properties(STEP_KEYS)), &[])),
        "expect" | "symptom" | "wait" => object(properties(CHECK_KEYS), &[]),
        "cases" => json!({"type": "object", "additionalProperties": {"anyOf": [{"type": "null"}, case()]}}),
        "matrix" => {
            let entries = one_or_more(setting("vars"));
            json!({"type": "object", "properties": {"include": entries, "exclude": entries}, "additionalProperties": one_or_more(scalar)})
        }
        "calls" => reference("match"),
        "vars" | "env" => json!({"type": "object", "additionalProperties": scalar}),
        "flags" => list(scalar),
        "enable" | "disable" | "start" | "stop" | "kill" | "restart" | "pause" | "resume" | "defragment"
        | "resources" | "proxies" => one_or_more(json!({"type": "string"})),
        "sleep" | "settle" | "over" | "timeout" | "within" | "throughout" | "every" | "baseline" | "recoverWithin"
        | "ttl" => reference("duration"),
        "atLeast" | "atMost" => json!({"anyOf": [{"type": "number"}, holds_a_variable()]}),
        "seed" | "exit" | "status" | "failures" => {
            json!({"anyOf": [{"type": "integer", "minimum": 0}, holds_a_variable()]})
        }
        "faults" | "proxy" | "keepCounts" | "next" | "always" | "mayFail" => json!({"type": "boolean"}),
        _ => scalar,
    }
}

fn case() -> Value {
    let mut settings = properties(CASE_KEYS);
    settings["symptom"] = words::<Presence>();
    object(settings, &[])
}

fn with_case_list(mut settings: Value) -> Value {
    settings["cases"] = one_or_more(reference("name"));
    settings
}
