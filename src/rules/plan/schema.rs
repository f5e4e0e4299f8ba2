//! The JSON Schema of plans, for editors. It checks form; `kubefault check` also checks sense.

use serde_json::{Value, json};

use super::Fault;
use super::read::{MATCH_KEYS, PROTECTED_KEYS, WHEN_KEYS};
use crate::rules::document::schema::{document, explained, object, one_or_more, properties, reference, words};
use crate::rules::model::{ETCD_METHODS, EventType, Link, Review, Verb, resources};

/// A complete schema, from its top level and the definitions that it refers to.
pub fn complete(title: &str, mut top: Value) -> Value {
    top["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    top["title"] = json!(title);
    top["definitions"] = json!({
        "duration": {"type": "string", "pattern": r"^([0-9.]+ ?(ns|us|µs|ms|s|m|h) ?)+$", "examples": ["250ms", "1m30s"]},
        "name": {"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"},
        "patterns": one_or_more(json!({"type": ["string", "number", "boolean"]})),
        "commit": explained(
            "Whether the upstream gets the write although the caller is told otherwise.",
            json!({"anyOf": [{"type": "boolean"}, object(json!({"after": reference("duration")}), &["after"])]}),
        ),
        "match": object(properties(MATCH_KEYS.iter().map(|(key, _)| *key), match_field), &[]),
        "when": object(properties(WHEN_KEYS.iter().copied(), when_field), &[]),
        "fault": Fault::schema(),
    });
    top
}

pub fn plan() -> Value {
    let properties = json!({
        "description": {"type": "string"},
        "seed": explained("Fixes every draw. Without one, a seed is drawn and printed.", json!({"type": "integer", "minimum": 0})),
        "rules": {"type": "array", "items": rule(), "minItems": 1},
    });
    complete("kubefault plan", document("Plan", properties, &["rules"]))
}

pub fn rule() -> Value {
    let properties = json!({
        "name": reference("name"),
        "description": {"type": "string"},
        "match": explained("Which traffic. All fields given must hold.", json!({"allOf": [reference("match"), {"required": ["link"]}]})),
        "when": explained("When, and how often.", reference("when")),
        "fault": explained("What happens.", reference("fault")),
        "optional": explained("The rule may stay unfired.", json!({"type": "boolean"})),
    });
    object(properties, &["name", "match", "fault"])
}

pub fn limits() -> Value {
    let settings = json!({
        "maxTTL": reference("duration"),
        "faults": one_or_more(json!({"enum": Fault::keys()})),
        "protect": one_or_more(object(properties(PROTECTED_KEYS.iter().copied(), match_field), &[])),
        "maxShare": {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
    });
    object(settings, &[])
}

fn match_field(key: &str) -> Value {
    let suggesting = |examples: Vec<&str>| one_or_more(json!({"type": "string", "examples": examples}));
    match key {
        "link" => words::<Link>(),
        "not" => explained("Matches to leave out.", one_or_more(reference("match"))),
        "verb" => one_or_more(json!({"anyOf": [words::<Verb>(), {"enum": ["read", "write"]}]})),
        "event" => one_or_more(words::<EventType>()),
        "review" => one_or_more(words::<Review>()),
        "from" | "to" => explained("An etcd member's name, `leader` or `follower`.", reference("patterns")),
        "serializable" => one_or_more(json!({"type": "boolean"})),
        "header" | "query" => json!({"type": "object", "additionalProperties": reference("patterns")}),
        "resource" => suggesting(resources::BUILT_IN.iter().map(|resource| resource.plural).collect()),
        "method" => suggesting(ETCD_METHODS.iter().map(|(name, _)| *name).collect()),
        "source" => explained("An IP address or a CIDR.", reference("patterns")),
        "client" => explained("The common name of the client's certificate.", reference("patterns")),
        _ => explained("Anchored patterns; `*` matches any run.", reference("patterns")),
    }
}

fn when_field(key: &str) -> Value {
    let from = |minimum: u64| json!({"type": "integer", "minimum": minimum});
    match key {
        "manual" => explained("Wait for a scenario step or the control API.", json!({"type": "boolean"})),
        "trigger" => explained(
            "Wait for the first such call, or for that rule to fire.",
            json!({"anyOf": [reference("match"), object(json!({"rule": reference("name")}), &["rule"])]}),
        ),
        "skip" => explained("Let this many pass first.", from(0)),
        "probability" => json!({"type": "number", "exclusiveMinimum": 0, "maximum": 1}),
        "count" => explained("Fire at most this many times.", from(1)),
        "nth" => explained("Fire on exactly these matching units.", one_or_more(from(1))),
        _ => reference("duration"),
    }
}
