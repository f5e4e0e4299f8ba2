//! Picks a change to a sample that its schema allows, and that its operator is likely to act on.

use serde_json::{Value, json};

use crate::lab::items;

/// How the names of fields end that say how many of something there are.
const COUNTS: [&str; 5] = ["replicas", "size", "instances", "members", "nodes"];
const CONSTRAINTS: [&str; 5] = ["enum", "pattern", "format", "maxLength", "minLength"];

/// A merge patch.
pub fn patch_for(spec: &Value, schema: &Value) -> Value {
    let change = one_more(spec, schema).or_else(|| flipped(spec, schema)).or_else(|| only_text(schema));
    change.map_or_else(|| json!({"metadata": {"labels": {"changed": "true"}}}), |change| json!({"spec": change}))
}

/// A rule of its own or of its parent's may say that a field is immutable.
fn is_free(schema: &Value, name: &str) -> bool {
    schema["properties"][name]["x-kubernetes-validations"].is_null() && !is_frozen_by(schema, name)
}

fn is_frozen_by(parent: &Value, name: &str) -> bool {
    let mut rules = items(&parent["x-kubernetes-validations"]).filter_map(|validation| validation["rule"].as_str());
    rules.any(|rule| {
        rule.contains(&format!("self.{name}")) || ["self==oldSelf", "oldSelf==self"].contains(&&*rule.replace(' ', ""))
    })
}

fn free_fields(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let fields = schema["properties"].as_object().into_iter().flatten();
    fields.filter(|(name, _)| is_free(schema, name))
}

fn is_count(name: &str) -> bool {
    COUNTS.iter().any(|ending| name.to_lowercase().ends_with(ending))
}

fn one_more(spec: &Value, schema: &Value) -> Option<Value> {
    let grown = |name: &String, now: i64| {
        let field = &schema["properties"][name];
        let range = field["minimum"].as_i64().unwrap_or(0)..=field["maximum"].as_i64().unwrap_or(i64::MAX);
        let next = [now.saturating_add(1), now.saturating_sub(1)].into_iter().find(|next| range.contains(next))?;
        (is_count(name) && is_free(schema, name) && field["enum"].is_null()).then(|| json!({name: next}))
    };
    let given = || spec.as_object().into_iter().flatten();
    let of_default = |(name, field): (&String, &Value)| {
        grown(name, field["default"].as_i64().unwrap_or(1))
            .filter(|_| field["type"] == "integer" && spec[name].is_null())
    };
    let below = |(name, part): (&String, &Value)| {
        Some(json!({name: one_more(Some(part).filter(|part| part.is_object())?, &schema["properties"][name])?}))
    };
    given()
        .find_map(|(name, value)| grown(name, value.as_i64()?))
        .or_else(|| free_fields(schema).find_map(of_default))
        .or_else(|| given().filter(|(name, _)| !is_frozen_by(schema, name)).find_map(below))
}

fn flipped(spec: &Value, schema: &Value) -> Option<Value> {
    let (name, field) = free_fields(schema).find(|(_, field)| field["type"] == "boolean")?;
    Some(json!({name: !spec[name].as_bool().or(field["default"].as_bool()).unwrap_or(false)}))
}

/// Beside other fields, a text is likely to be the name of something.
fn only_text(schema: &Value) -> Option<Value> {
    let (name, field) =
        free_fields(schema).next().filter(|_| schema["properties"].as_object().is_some_and(|all| all.len() == 1))?;
    (field["type"] == "string" && CONSTRAINTS.iter().all(|key| field[key].is_null())).then(|| json!({name: "changed"}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_change_is_one_that_the_schema_allows() {
        let immutable = json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self == oldSelf"}]});
        let label = json!({"metadata": {"labels": {"changed": "true"}}});
        for (spec, fields, expected) in [
            (json!({"port": 80, "size": 1}), json!({}), json!({"spec": {"size": 2}})),
            (json!({"size": 3}), json!({"size": {"maximum": 3}}), json!({"spec": {"size": 2}})),
            (json!({}), json!({"replicas": {"type": "integer", "default": 3}}), json!({"spec": {"replicas": 4}})),
            (json!({"db": {"instances": 1}}), json!({}), json!({"spec": {"db": {"instances": 2}}})),
            (json!({"size": 1}), json!({"size": immutable, "on": {"type": "boolean"}}), json!({"spec": {"on": true}})),
            (json!({}), json!({"foo": {"type": "string"}}), json!({"spec": {"foo": "changed"}})),
            (json!({}), json!({"foo": {"type": "string", "enum": ["a"]}}), label.clone()),
            (json!({}), json!({"foo": {"type": "string"}, "image": {"type": "string"}}), label),
        ] {
            assert_eq!(patch_for(&spec, &json!({"properties": fields})), expected, "{spec} {fields}");
        }
        let with_rule = |rule| json!({"x-kubernetes-validations": [{"rule": rule}]});
        for (spec, schema) in [
            (json!({"size": 1}), with_rule("self.size == oldSelf.size")),
            (json!({"size": 1}), with_rule("self == oldSelf")),
            (json!({"disk": {"size": 1}}), with_rule("self.disk == oldSelf.disk")),
            (json!({"disk": {"size": 1}}), json!({"properties": {"disk": with_rule("self == oldSelf")}})),
        ] {
            assert_eq!(patch_for(&spec, &schema)["spec"], Value::Null, "{schema}");
        }
    }
}
