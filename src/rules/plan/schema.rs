//! The JSON Schema of plans, for editors. It checks form; `kubefault check` also checks sense.

use serde_json::{Map, Value, json};

use super::fault::*;
use super::read::{FAULT_KEYS, MATCH_KEYS, WHEN_KEYS};
use crate::rules::document::API_VERSION;
use crate::rules::model::{ETCD_METHODS, EventType, GrpcCode, Http2Code, Link, Preset, Verb, Word, resources};

pub fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

pub fn words<W: Word>() -> Value {
    json!({"enum": W::names()})
}

pub fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

pub fn one_or_more(item: Value) -> Value {
    json!({"anyOf": [item, {"type": "array", "items": item, "minItems": 1}]})
}

pub fn explained(description: &str, schema: Value) -> Value {
    json!({"description": description, "allOf": [schema]})
}

/// The top level of a file of this kind.
pub fn document(kind: &str, mut properties: Value, required: &[&str]) -> Value {
    properties["apiVersion"] = json!({"const": API_VERSION});
    properties["kind"] = json!({"const": kind});
    let mut schema = object(properties, &[&["apiVersion", "kind"], required].concat());
    schema["patternProperties"] = json!({"^x-": {}});
    schema
}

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
        "fault": fault(),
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

pub fn properties<'a>(keys: impl Iterator<Item = &'a str>, schema_of: fn(&str) -> Value) -> Value {
    Value::Object(keys.map(|key| (key.to_owned(), schema_of(key))).collect::<Map<_, _>>())
}

fn match_field(key: &str) -> Value {
    let suggesting = |examples: Vec<&str>| one_or_more(json!({"type": "string", "examples": examples}));
    match key {
        "link" => words::<Link>(),
        "not" => explained("Matches to leave out.", one_or_more(reference("match"))),
        "verb" => one_or_more(json!({"anyOf": [words::<Verb>(), {"enum": ["read", "write"]}]})),
        "event" => one_or_more(words::<EventType>()),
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

fn fault() -> Value {
    let mut map = object(properties(FAULT_KEYS.iter().copied(), fault_settings), &[]);
    map["minProperties"] = json!(1);
    map["maxProperties"] = json!(1);
    json!({"anyOf": [{"enum": ["timeout", "hang", "reset", "conflict", "partition", "goaway"]}, map]})
}

fn fault_settings(key: &str) -> Value {
    let (duration, commit, code) = (reference("duration"), reference("commit"), words::<Http2Code>());
    let only = |key: &str, schema: &Value| object(json!({key: schema}), &[key]);
    let versions = only("versions", &json!({"type": "integer", "minimum": 1, "maximum": Past::MOST_VERSIONS}));
    let failure = json!({
        "preset": words::<Preset>(),
        "code": {"anyOf": [{"type": "integer"}, words::<GrpcCode>()]},
        "message": {"type": "string"},
        "reason": {"type": "string"},
        "retryAfter": {"anyOf": [{"const": "none"}, duration]},
    });
    let forms = match key {
        "delay" => json!([
            duration,
            object(json!({"duration": duration, "jitter": duration, "phase": words::<Phase>()}), &["duration"]),
            object(json!({"p50": duration, "p99": duration, "phase": words::<Phase>()}), &["p50", "p99"]),
        ]),
        "error" => {
            let mut settings = failure;
            settings["commit"] = commit;
            json!([words::<Preset>(), object(settings, &[])])
        }
        "timeout" => json!([duration, object(json!({"after": duration, "commit": commit}), &[])]),
        "hang" => json!([object(json!({"commit": commit}), &[])]),
        "reset" => json!([code, object(json!({"code": code, "commit": commit}), &[])]),
        "stale" => json!([{"const": "frozen"}, only("age", &duration), versions]),
        "rewind" => json!([{"const": "frozen"}, versions]),
        "bandwidth" => json!([{"type": "string", "pattern": "^[0-9.]+ ?([kKMG]|[KMG]i)?B/s$", "examples": ["1MiB/s"]}]),
        "watch" => json!([
            {"enum": ["hold", "close", "expire"]},
            words::<EventEdit>(),
            only("lag", &duration),
            only("error", &json!({"anyOf": [words::<Preset>(), object(failure, &[])]})),
            object(json!({"mode": words::<EventEdit>(), "heal": words::<EventHeal>()}), &["mode"]),
        ]),
        "partition" => {
            let settings = json!({
                "mode": words::<PartitionMode>(),
                "direction": words::<Direction>(),
                "connections": words::<Connections>(),
                "heal": words::<PartitionHeal>(),
            });
            json!([words::<PartitionMode>(), object(settings, &[])])
        }
        "goaway" => json!([{"const": "graceful"}, only("code", &code)]),
        _ => json!([object(json!({}), &[])]),
    };
    json!({"anyOf": forms})
}
