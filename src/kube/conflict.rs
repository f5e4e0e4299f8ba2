//! `conflict`: only a write that says what it expects to find can lose a race. The server retries the others itself.

use serde_json::Value;

use super::encoding::{Document, Encoding};
use crate::model::Verb;
use crate::protobuf;

/// In `DeleteOptions`.
const PRECONDITIONS: u64 = 2;

pub fn has_precondition(verb: Option<Verb>, encoding: Option<Encoding>, body: &[u8]) -> bool {
    let is_delete = verb == Some(Verb::Delete);
    let document: Option<Value> = match (Document::of(body), encoding) {
        (Document::Protobuf(options), _) if is_delete => {
            return protobuf::find(options, &[PRECONDITIONS]).is_some_and(|field| !field.bytes.is_empty());
        }
        (object @ Document::Protobuf(_), _) => return object.revision().is_some(),
        (_, Some(Encoding::Yaml)) => serde_yaml::from_slice(body).ok(),
        _ => serde_json::from_slice(body).ok(),
    };
    let is_given = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
    match document.unwrap_or_default() {
        Value::Array(patch) => patch.iter().any(|step| {
            step["path"] == "/metadata/resourceVersion" && step["op"] != "test" && is_given(&step["value"])
        }),
        options if is_delete => ["resourceVersion", "uid"].iter().any(|key| is_given(&options["preconditions"][key])),
        object => is_given(&object["metadata"]["resourceVersion"]),
    }
}
