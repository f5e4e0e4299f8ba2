//! A check's `has: PATH=VALUE`, which is compared with an object as it is stored.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::Value;

use super::StoredObject;
use super::fields::{Line, constant, item_key};
use crate::rules::model::fingerprint;
use crate::rules::plan::Pattern;

/// JSONPath's and jq's ways to write a path, and a comparison other than `=`. No path has them.
static FOREIGN_SYNTAX: LazyLock<Regex> =
    LazyLock::new(|| constant(r#"^[.${\s]+|[\s!<>~]+$|\\|\[(["'?][^\]]*|[0-9]|-1)\]|^$"#));

#[derive(Clone, Debug)]
pub struct Has {
    written: String,
    path: Pattern,
    value: Pattern,
}

impl Has {
    /// The error says why it could never match.
    pub fn parse(text: &str) -> Result<Self, String> {
        let form = "expected `path=value`, such as `status.phase=Running`";
        let (path, value) = text.split_once('=').ok_or(form)?;
        if path.starts_with("stringData") {
            Err("`stringData` is not stored; write `data`, with the value in plain text or in base64".into())
        } else if FOREIGN_SYNTAX.is_match(path) || value.starts_with('=') {
            let items = "an item of a list is `[NAME]` or `[TYPE]`, and `[]` is any";
            Err(format!("{form}, with no leading dot, quotes, escapes or spaces, and one `=`; {items}"))
        } else {
            Ok(Self::new(path, value))
        }
    }

    /// It matches this line, and has `*` for what could not be written or read back.
    pub fn like(path: &str, value: &str) -> Self {
        let path = FOREIGN_SYNTAX.replace_all(path, "*").replace('=', "*").replace("stringData", "*tringData");
        Self::new(&path, &value.strip_prefix('=').map_or(value.into(), |rest| format!("*{rest}")))
    }

    fn new(path: &str, value: &str) -> Self {
        let any_item = path.replace("[]", "[*]");
        Self { written: format!("{path}={value}"), path: Pattern::new(&any_item), value: Pattern::new(value) }
    }

    pub fn as_str(&self) -> &str {
        &self.written
    }

    /// `[]` stands for one item, and must not reach into a list below it as `*` does.
    fn is_about(&self, path: &str) -> bool {
        let written = self.written.split('=').next().unwrap_or_default();
        self.path.matches(path) && (written.contains('*') || written.matches('[').count() == path.matches('[').count())
    }

    pub(super) fn holds_for(&self, entry: &StoredObject) -> bool {
        // Only the normalised lines say that an owner is `(deleted)`, and how often an item `repeats`.
        let mut normalised = entry.lines.iter().flatten().filter(|line| self.is_about(&line.path));
        normalised.any(|line| self.value.matches(&line.value) || self.is_digest_of(&line.value))
            || self.stored_at_path(entry).iter().any(|(path, value)| self.accepts(entry, path, value))
    }

    /// What the object has at this path.
    pub(super) fn found_in(&self, entry: &StoredObject) -> Vec<Line> {
        let found = self.stored_at_path(entry).into_iter();
        found.map(|(path, value)| Line { path, value: text_of(&value) }).collect()
    }

    fn stored_at_path(&self, entry: &StoredObject) -> Vec<(String, Value)> {
        let mut found = Vec::new();
        if let Ok(mut object @ Value::Object(_)) = serde_json::from_slice(&entry.json) {
            // The apiserver leaves it out of what it stores.
            if let Some(metadata) = object["metadata"].as_object_mut() {
                metadata.insert("resourceVersion".into(), entry.revision.to_string().into());
            }
            self.search(&object, "", &mut found);
        }
        found
    }

    fn search(&self, value: &Value, path: &str, found: &mut Vec<(String, Value)>) {
        let is_container = value.is_object() || value.is_array();
        // A path that ends in `*` is after the values below, each on its own.
        if self.is_about(path) && !(is_container && self.path.as_str().ends_with('*')) {
            found.push((path.into(), value.clone()));
        }
        for (key, value) in value.as_object().into_iter().flatten() {
            self.search(value, &if path.is_empty() { key.clone() } else { format!("{path}.{key}") }, found);
        }
        for item in value.as_array().into_iter().flatten() {
            self.search(item, &format!("{path}[{}]", item_key(item)), found);
        }
    }

    fn accepts(&self, entry: &StoredObject, path: &str, value: &Value) -> bool {
        let text = text_of(value);
        match value {
            Value::String(_) => {
                let is_encoded = entry.id.resource == "secrets" && path.starts_with("data.");
                let is_in_base64 = || BASE64_STANDARD.decode(&text).is_ok_and(|plain| self.value.matches(plain));
                self.value.matches(&text) || self.is_quoted(&text) || (is_encoded && is_in_base64())
            }
            // What is empty does not count as set.
            _ if ["null", "{}", "[]"].contains(&&*text) => self.value.as_str() == text,
            Value::Array(items) => {
                self.value.matches(&text) || items.iter().any(|item| self.accepts(entry, path, item))
            }
            _ => self.value.matches(&text) || self.is_quoted(&text),
        }
    }

    fn is_quoted(&self, text: &str) -> bool {
        ['"', '\''].iter().any(|quote| self.value.matches(format!("{quote}{text}{quote}")))
    }

    /// Saved findings can name a value by its start, if any, and a digest.
    fn is_digest_of(&self, value: &str) -> bool {
        let digest = self.value.as_str().strip_suffix(')').and_then(|rest| rest.rsplit_once("(digest "));
        digest.is_some_and(|(_, digest)| digest == hex::encode(&fingerprint([value.as_bytes()])[..4]))
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_path_that_no_object_could_have_is_refused() {
        let paths = [".a=b", "$.a=b", "{.a}=b", "a = b", "a==b", "a!=b", "a>=1", "=b", "a[0].b=c", r"a\.b=c"];
        for text in paths.into_iter().chain([r#"a["b"]=c"#, r#"a[?(@.type=="b")].c=d"#, "stringData.a=b"]) {
            assert!(Has::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn any_item_is_one_of_that_very_list() {
        let json = r#"{"containers": [{"name": "app", "env": [{"name": "MODE"}]}]}"#;
        let entry = StoredObject { json: json.into(), ..StoredObject::default() };
        let holds = |text| Has::parse(text).unwrap().holds_for(&entry);
        let texts = ["containers[].name=app", "containers[].name=MODE", "containers[].env[].name=MODE"];
        assert_eq!(texts.map(holds), [true, false, true]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn one_that_is_made_from_a_line_is_read_back_and_matches_it(
            path in r#"[a0.$ !='"?\\\[\]]{0,8}"#,
            value in "[a= ]{0,3}",
        ) {
            let entry = StoredObject { lines: Some(vec![Line { path: path.clone(), value: value.clone() }]), ..StoredObject::default() };
            let read = Has::parse(Has::like(&path, &value).as_str());
            prop_assert!(read.is_ok_and(|has| has.holds_for(&entry)));
        }
    }
}
