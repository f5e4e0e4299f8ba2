//! Building blocks of the JSON Schemas, which are for editors.

use serde_json::{Map, Value, json};

use super::API_VERSION;
use crate::rules::model::Word;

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

/// A map with just this key.
pub fn only(key: &str, schema: Value) -> Value {
    object(json!({key: schema}), &[key])
}

pub fn properties<'a>(keys: impl Iterator<Item = &'a str>, schema_of: fn(&str) -> Value) -> Value {
    Value::Object(keys.map(|key| (key.to_owned(), schema_of(key))).collect::<Map<_, _>>())
}
