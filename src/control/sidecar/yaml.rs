//! Reads and writes a manifest without changing what any value means.
//!
//! Kubernetes reads YAML 1.1, where `0644` is octal and `on` is true. Rust's libraries read and write 1.2, and would turn
//! such a value into a string, or a string into such a value. So what was not quoted is written again just as it was.

use std::fmt::Write;

use serde_yaml::value::{Tag, TaggedValue};
use serde_yaml::{Mapping, Value};

use crate::rules::document::{self, Node};

/// Beside numbers, these are the words that some YAML takes for no string.
const OTHER_TYPES: [&str; 9] = ["true", "false", "yes", "no", "on", "off", "y", "n", "null"];

/// A scalar that was not quoted gets a tag, which `as_str` looks through.
pub fn from_node(node: &Node) -> Value {
    match &node.value {
        document::Value::Null => Value::Null,
        document::Value::Text(text) if node.is_quoted || text.contains('\n') => text.as_str().into(),
        document::Value::Text(text) => {
            Value::Tagged(TaggedValue { tag: Tag::new("plain"), value: text.as_str().into() }.into())
        }
        document::Value::List(items) => items.iter().map(from_node).collect(),
        document::Value::Map(entries) => {
            Mapping::from_iter(entries.iter().map(|entry| (entry.key.as_str().into(), from_node(&entry.node)))).into()
        }
    }
}

pub fn is_false(value: &Value) -> bool {
    value.as_str().is_some_and(|text| ["false", "no", "off", "n"].contains(&&*text.to_lowercase()))
}

pub fn to_text(document: &Value) -> String {
    let mut text = String::new();
    write_block(document, 0, &mut text);
    text
}

/// The first line goes on from where `out` ends.
fn write_block(value: &Value, indent: usize, out: &mut String) {
    let begin_line = |index: usize, out: &mut String| out.push_str(&" ".repeat(if index == 0 { 0 } else { indent }));
    match value {
        Value::Mapping(entries) if !entries.is_empty() => {
            for (index, (key, value)) in entries.iter().enumerate() {
                begin_line(index, out);
                let inner = if value.is_sequence() { indent } else { indent + 2 };
                let is_nested = value.as_mapping().is_some_and(|it| !it.is_empty())
                    || value.as_sequence().is_some_and(|it| !it.is_empty());
                let gap = if is_nested { format!("\n{:inner$}", "") } else { " ".into() };
                write!(out, "{}:{gap}", scalar(key)).ok();
                write_block(value, inner, out);
            }
        }
        Value::Sequence(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                begin_line(index, out);
                out.push_str("- ");
                write_block(item, indent + 2, out);
            }
        }
        Value::String(text) if fits_a_literal_block(text) => {
            out.push_str("|\n");
            for line in text.lines() {
                writeln!(out, "{:1$}{line}", "", if line.is_empty() { 0 } else { indent }).ok();
            }
        }
        _ => *out += &(scalar(value) + "\n"),
    }
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn fits_a_literal_block(text: &str) -> bool {
    let ends_once = text.strip_suffix('\n').is_some_and(|rest| rest.ends_with(|c: char| !c.is_whitespace()));
    ends_once && !text.starts_with(char::is_whitespace) && !text.contains(|c| c != '\n' && needs_escape(c))
}

fn scalar(value: &Value) -> String {
    match value {
        Value::Null => "null".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Number(number) => number.to_string(),
        Value::Tagged(_) => value.as_str().unwrap_or_default().into(),
        Value::String(text) if is_safe_unquoted(text) => text.clone(),
        Value::String(text) => {
            let escaped = text.chars().map(|c| match c {
                '"' | '\\' | '\n' => c.escape_default().to_string(),
                _ if needs_escape(c) => format!("\\u{:04x}", c as u32),
                _ => c.into(),
            });
            format!("\"{}\"", String::from_iter(escaped))
        }
        Value::Sequence(_) => "[]".into(),
        Value::Mapping(_) => "{}".into(),
    }
}

fn is_safe_unquoted(text: &str) -> bool {
    text.trim_start_matches("--").starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=".contains(c))
        && !OTHER_TYPES.contains(&&*text.to_lowercase())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rules::document::Source;

    #[test]
    fn what_yaml_versions_disagree_on_keeps_its_quotes_or_its_lack_of_them() {
        let text = r#"{a: [0644, "0644", on, "on", 1_000, '1e3', !!str 5, ~, [], {}], b: [{c: [[x]], d: {e: f}}]}"#;
        let written = to_text(&from_node(&Source::from_bytes("it", text.as_bytes()).unwrap().documents()[0]));
        let list = "- 0644\n- \"0644\"\n- on\n- \"on\"\n- 1_000\n- \"1e3\"\n- \"5\"\n- null\n- []\n- {}\n";
        assert_eq!(written, format!("a:\n{list}b:\n- c:\n  - - x\n  d:\n    e: f\n"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_is_read_back_as_it_was(text in "[a\n\n\t :#'\"\\\\|>1é\u{85}\u{2028}\u{7f}-]{0,8}\n?") {
            let entry = Mapping::from_iter([(text.as_str().into(), text.as_str().into())]);
            let document = Value::from(Mapping::from_iter([("a".into(), vec![Value::from(entry), text.into()].into())]));
            prop_assert_eq!(serde_yaml::from_str::<Value>(&to_text(&document)).unwrap(), document);
        }
    }
}
