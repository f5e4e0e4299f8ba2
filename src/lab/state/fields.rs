//! An object as `path=value` lines, with `*` for what is new in every run.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

/// What the apiserver draws the end of a generated name from.
const GENERATED_LETTERS: &str = "bcdfghjklmnpqrstvwxz2456789";
const GENERATED_LENGTH: usize = 5;

pub const CONDITIONS: &str = "status.conditions";
/// An object has this path if two of its conditions are of one type.
pub const REPEATED_CONDITIONS: &str = "status.conditions.repeats";

static TIME: LazyLock<Regex> = LazyLock::new(|| {
    constant(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-][0-9]{2}:[0-9]{2})?")
});
static UID: LazyLock<Regex> = LazyLock::new(|| constant("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"));
static WORD: LazyLock<Regex> = LazyLock::new(|| constant("[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"));

pub(super) fn constant(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the tests build each of these")
}

/// Such as `status.conditions[Ready].status=True`. It can hold a Secret, so [`super::Secrets`] decides what is written of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line {
    pub path: String,
    pub value: String,
}

pub(super) fn without_times_and_uids(text: &str) -> String {
    UID.replace_all(&TIME.replace_all(text, "*"), "*").into()
}

/// What the item of a list goes by in a path.
pub(super) fn item_key(item: &Value) -> &str {
    ["name", "type"].iter().find_map(|key| item[key].as_str()).unwrap_or_default()
}

/// Sorted, and without times. The order within a list is lost, since a retry may well change it.
pub fn flatten(object: &Value) -> Vec<Line> {
    let mut lines = Vec::new();
    walk(object, "", &mut lines);
    lines.sort();
    lines.dedup();
    lines
}

fn walk(value: &Value, path: &str, lines: &mut Vec<Line>) {
    let mut put = |path: String, value: &str| lines.push(Line { path, value: TIME.replace_all(value, "*").into() });
    match value {
        Value::Null => {}
        Value::String(text) => put(path.into(), text),
        Value::Bool(_) | Value::Number(_) => put(path.into(), &value.to_string()),
        Value::Object(_) if path == "metadata.managedFields[]" => {}
        Value::Object(map) => {
            let dot = if path.is_empty() { "" } else { "." };
            map.iter().for_each(|(key, value)| walk(value, &format!("{path}{dot}{key}"), lines));
        }
        Value::Array(items) => {
            let identity = |item: &Value| item.get("type").filter(|_| path == CONDITIONS).unwrap_or(item).to_string();
            let repeats = items.len() - items.iter().map(identity).collect::<HashSet<_>>().len();
            if repeats > 0 {
                put(format!("{path}.repeats"), &repeats.to_string());
            }
            for item in items {
                walk(item, &format!("{path}[{}]", item_key(item)), lines);
            }
        }
    }
}

/// The name with `*` for its random end, if the apiserver made it up. A StatefulSet's pods only claim so.
pub fn generated_name(object: &Value) -> Option<String> {
    let name = object["metadata"]["name"].as_str()?;
    let prefix = object["metadata"]["generateName"].as_str()?;
    let (stem, end) = name.split_at_checked(name.len().checked_sub(GENERATED_LENGTH)?)?;
    (prefix.starts_with(stem) && end.chars().all(|letter| GENERATED_LETTERS.contains(letter)))
        .then(|| format!("{stem}*"))
}

/// What one run has made up.
#[derive(Default)]
pub struct GeneratedValues {
    /// Each generated name, with its pattern.
    pub names: HashMap<String, String>,
    pub deleted_uids: HashSet<String>,
}

impl GeneratedValues {
    pub fn steady(&self, text: &str) -> String {
        self.without_names(&UID.replace_all(text, "*")).into()
    }

    fn without_names<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.names.is_empty() {
            return text.into();
        }
        let known = |word: &Captures| self.names.get(&word[0]).cloned().unwrap_or_else(|| word[0].into());
        self.names.get(text).map_or_else(|| WORD.replace_all(text, known), |pattern| pattern.clone().into())
    }

    pub fn steady_lines(&self, lines: &[Line]) -> Vec<Line> {
        let steady = |Line { path, value }: &Line| {
            let is_orphaned = path.starts_with("metadata.ownerReferences[") && self.deleted_uids.contains(value);
            let value = if is_orphaned { "(deleted)".into() } else { self.steady(value) };
            Line { path: self.steady(path), value }
        };
        let mut lines: Vec<Line> = lines.iter().map(steady).collect();
        lines.sort();
        lines.dedup();
        lines
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(generated: &GeneratedValues, object: Value) -> Vec<String> {
        let lines = generated.steady_lines(&flatten(&object));
        lines.iter().map(|Line { path, value }| format!("{path}={value}")).collect()
    }

    #[test]
    fn uids_times_generated_names_and_order_leave_no_trace() {
        let living = "3adde984-c37e-4e03-97a9-4d13d0f28afd";
        let dead = "b8ec2c25-2a72-434d-8bcc-724a0ff4172e";
        let generated = GeneratedValues {
            names: [("web-x7k2p".into(), "web-*".into())].into(),
            deleted_uids: [dead.into()].into(),
        };
        let object = json!({
            "metadata": {"managedFields": [{"manager": "a"}], "finalizers": ["b", "a", "b"],
                "ownerReferences": [{"name": "new", "uid": living}, {"name": "old", "uid": dead}]},
            "status": {"conditions": [{"type": "Ready", "note": "web-x7k2p, not web-x7k2pp, at 2026-01-02T03:04:05.6Z"}]},
        });
        assert_eq!(
            shown(&generated, object),
            [
                "metadata.finalizers.repeats=1",
                "metadata.finalizers[]=a",
                "metadata.finalizers[]=b",
                "metadata.ownerReferences[new].name=new",
                "metadata.ownerReferences[new].uid=*",
                "metadata.ownerReferences[old].name=old",
                "metadata.ownerReferences[old].uid=(deleted)",
                "status.conditions[Ready].note=web-*, not web-x7k2pp, at *",
                "status.conditions[Ready].type=Ready",
            ]
        );
    }

    #[test]
    fn conditions_repeat_if_their_types_do() {
        let items = json!([{"type": "Ready", "status": "False"}, {"type": "Ready", "status": "True"}]);
        let lines = flatten(&json!({"status": {"conditions": items, "others": items}}));
        let repeats = lines.iter().map(|line| &line.path).filter(|path| path.ends_with(".repeats"));
        assert_eq!(Vec::from_iter(repeats), [REPEATED_CONDITIONS]);
    }

    #[test]
    fn only_a_name_that_was_drawn_counts_as_generated() {
        let of = |name: &str| generated_name(&json!({"metadata": {"name": name, "generateName": "web-"}}));
        assert_eq!([of("web-x7k2p"), of("web-0"), of("web-10000"), of("éé")], [Some("web-*".into()), None, None, None]);
    }
}
