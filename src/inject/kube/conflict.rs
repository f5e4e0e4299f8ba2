//! `conflict`: only a write that names a resourceVersion can lose a race. The server retries the others itself.
//!
//! A delete that names only a UID is left alone: its 409 would say that the object has been replaced.

use serde_json::Value;

use super::encoding::{Document, Encoding};
use crate::inject::protobuf;
use crate::rules::model::Verb;

/// In `DeleteOptions`.
const PRECONDITION_VERSION: [u64; 2] = [2, 2];

pub fn names_version(verb: Option<Verb>, encoding: Option<Encoding>, body: &[u8]) -> bool {
    let is_delete = verb == Some(Verb::Delete);
    let document: Option<Value> = match (Document::of(body), encoding) {
        (Document::Protobuf(options), _) if is_delete => {
            return protobuf::find(options, &PRECONDITION_VERSION).is_some_and(|field| !field.bytes.is_empty());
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
        options if is_delete => is_given(&options["preconditions"]["resourceVersion"]),
        object => is_given(&object["metadata"]["resourceVersion"]),
    }
}
