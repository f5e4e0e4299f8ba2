//! Typed access to a value, with errors that say where it is and what would be accepted.

use std::time::Duration;

use super::problem::{MAX_QUOTE_WIDTH, Parsed, Position, Problem};
use super::tree::{Node, Value};
use crate::rules::model::{Word, is_same_word, units};

#[derive(Clone)]
pub struct Field<'a> {
    node: &'a Node,
    /// Each item of a list has a copy, so it keeps no more of a key than is shown.
    path: String,
    /// Where problems point: at the key if the value has no text of its own.
    position: Position,
}

/// The end of a message about a word that is not known: the nearest choice, or else all of them.
pub fn suggest(given: &str, choices: &[&str]) -> String {
    let given: String = given.chars().take(64).flat_map(char::to_lowercase).collect();
    let distance = |choice: &str| strsim::damerau_levenshtein(&given, &choice.to_lowercase());
    match choices.iter().min_by_key(|choice| distance(choice)) {
        Some(nearest) if distance(nearest) <= nearest.len().div_ceil(3) => format!("did you mean `{nearest}`?"),
        Some(_) => format!("expected one of: {}", choices.join(", ")),
        None => "there are none".into(),
    }
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node) -> Self {
        Self { node, path: String::new(), position: node.position }
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { position: Some(self.position), path: self.path.clone(), message: message.into() }
    }

    pub fn require(&self, holds: bool, message: impl Into<String>) -> Parsed<()> {
        if holds { Ok(()) } else { Err(self.problem(message)) }
    }

    fn expected(&self, wanted: &str) -> Problem {
        let found = match &self.node.value {
            Value::Null => "nothing".into(),
            Value::Text(text) => format!("`{text}`"),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        };
        self.problem(format!("expected {wanted}, found {found}"))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    pub fn is_word(&self, word: &str) -> bool {
        self.text().is_ok_and(|text| is_same_word(text, word))
    }

    pub fn text(&self) -> Parsed<&'a str> {
        match &self.node.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.expected("a single value")),
        }
    }

    pub fn string(&self) -> Parsed<String> {
        self.text().map(String::from)
    }

    /// With the types that YAML would give it.
    pub fn to_json(&self) -> serde_json::Value {
        match (self.text(), self.items(), self.entries()) {
            (Ok(text), ..) => {
                let typed = serde_json::from_str::<serde_json::Value>(text)
                    .ok()
                    .filter(|value| value.is_number() || value.is_boolean());
                typed.filter(|_| !self.node.is_quoted).unwrap_or_else(|| text.into())
            }
            (_, Ok(items), _) => items.iter().map(Self::to_json).collect(),
            (.., Ok(entries)) => entries.iter().map(|(key, value)| (*key, value.to_json())).collect(),
            _ => serde_json::Value::Null,
        }
    }

    /// For writing it to a file again. Keys keep their order, and `1.30` its last digit.
    pub fn to_yaml(&self) -> serde_yaml::Value {
        use serde_yaml::Value::{Mapping, Null};
        match (self.text(), self.items(), self.entries()) {
            (Ok(text), ..) => match self.to_json() {
                typed if typed.to_string().as_str() == text => serde_yaml::to_value(typed).unwrap_or(Null),
                _ => text.into(),
            },
            (_, Ok(items), _) => items.iter().map(Self::to_yaml).collect(),
            (.., Ok(entries)) => Mapping(entries.iter().map(|(key, value)| ((*key).into(), value.to_yaml())).collect()),
            _ => Null,
        }
    }

    pub fn boolean(&self) -> Parsed<bool> {
        match self.text().map(str::to_ascii_lowercase).as_deref() {
            Ok("true" | "yes" | "on") => Ok(true),
            Ok("false" | "no" | "off") => Ok(false),
            _ => Err(self.expected("`true` or `false`")),
        }
    }

    pub fn whole_number(&self) -> Parsed<u64> {
        self.text().ok().and_then(|text| text.parse().ok()).ok_or_else(|| self.expected("a whole number"))
    }

    pub fn positive_number(&self) -> Parsed<u64> {
        self.whole_number().ok().filter(|number| *number > 0).ok_or_else(|| self.expected("a whole number from 1"))
    }

    pub fn probability(&self) -> Parsed<f64> {
        let number = self.text().ok().and_then(|text| text.parse::<f64>().ok());
        number
            .filter(|p| *p > 0.0 && *p <= 1.0)
            .ok_or_else(|| self.expected("a number above 0 and up to 1, such as 0.25"))
    }

    pub fn duration(&self) -> Parsed<Duration> {
        let text = self.text().map_err(|_| self.expected("a duration such as `250ms`"))?;
        units::parse_duration(text).map_err(|error| self.problem(error.to_string()))
    }

    pub fn positive_duration(&self) -> Parsed<Duration> {
        let duration = self.duration()?;
        self.require(!duration.is_zero(), "must be longer than 0s")?;
        Ok(duration)
    }

    pub fn size(&self) -> Parsed<u64> {
        units::parse_size(self.text()?).map_err(|error| self.problem(error.to_string()))
    }

    pub fn word<W: Word>(&self) -> Parsed<W> {
        self.text().ok().and_then(W::parse).ok_or_else(|| self.not_among(&W::names()))
    }

    pub fn not_among(&self, choices: &[&str]) -> Problem {
        match self.text() {
            Ok(text) => self.problem(format!("`{text}` is not known here; {}", suggest(text, choices))),
            Err(_) => self.expected(&format!("one of: {}", choices.join(", "))),
        }
    }

    pub fn items(&self) -> Parsed<Vec<Field<'a>>> {
        let Value::List(nodes) = &self.node.value else { return Err(self.expected("a list")) };
        let item = |(index, node): (usize, &'a Node)| Field {
            node,
            path: format!("{}[{index}]", self.path),
            position: node.position,
        };
        Ok(nodes.iter().enumerate().map(item).collect())
    }

    /// Reads one value, or each value of a list that is not empty.
    pub fn one_or_more<T>(&self, read: impl FnMut(&Field<'a>) -> Parsed<T>) -> Parsed<Vec<T>> {
        let items = self.items().unwrap_or_else(|_| vec![self.clone()]);
        self.require(!items.is_empty(), "the list is empty")?;
        items.iter().map(read).collect()
    }

    /// A map whose keys are the user's own.
    pub fn entries(&self) -> Parsed<Vec<(&'a str, Field<'a>)>> {
        let Value::Map(entries) = &self.node.value else { return Err(self.expected("a map of `key: value`")) };
        let dot = if self.path.is_empty() { "" } else { "." };
        let fields = entries.iter().map(|entry| {
            let has_text = matches!(entry.node.value, Value::Text(_));
            let position = if has_text { entry.node.position } else { entry.key_position };
            let path = format!("{}{dot}{:.MAX_QUOTE_WIDTH$}", self.path, entry.key);
            (&*entry.key, Field { node: &entry.node, path, position })
        });
        Ok(fields.collect())
    }

    /// One value of a map, without checking the other keys.
    pub fn peek(&self, key: &str) -> Option<Field<'a>> {
        self.entries().ok()?.into_iter().find(|(name, _)| *name == key).map(|(_, field)| field)
    }

    /// A map with no keys but these.
    pub fn fields(&self, known: &[&str]) -> Parsed<Fields<'a>> {
        self.fields_and_free(known, |_| false)
    }

    /// A map with no keys but these, and the free ones.
    pub(super) fn fields_and_free(&self, known: &[&str], is_free: fn(&str) -> bool) -> Parsed<Fields<'a>> {
        if let Value::Map(entries) = &self.node.value
            && let Some(unknown) = entries.iter().find(|entry| !known.contains(&&*entry.key) && !is_free(&entry.key))
        {
            let message = format!("no setting called `{}`; {}", unknown.key, suggest(&unknown.key, known));
            return Err(Problem { position: Some(unknown.key_position), ..self.problem(message) });
        }
        Ok(Fields { entries: self.entries()?, whole: self.clone() })
    }

    /// A choice written as a bare word, or as a map of one key. A word comes with no settings.
    pub fn choice(&self, known: &[&'static str]) -> Parsed<(&'static str, Option<Field<'a>>)> {
        let find = |given: &str| known.iter().copied().find(|name| is_same_word(name, given));
        if !self.is_map() {
            return self.text().ok().and_then(find).map(|name| (name, None)).ok_or_else(|| self.not_among(known));
        }
        let fields = self.fields(known)?;
        let name = fields.exactly_one(known)?;
        Ok((name, fields.get(name).filter(|settings| !settings.is_null()).cloned()))
    }
}

pub struct Fields<'a> {
    pub whole: Field<'a>,
    entries: Vec<(&'a str, Field<'a>)>,
}

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Option<&Field<'a>> {
        self.entries.iter().find(|(name, _)| *name == key).map(|(_, field)| field)
    }

    pub fn required(&self, key: &str) -> Parsed<&Field<'a>> {
        self.get(key).ok_or_else(|| self.whole.problem(format!("`{key}` is missing")))
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Field<'a>) -> Parsed<T>) -> Parsed<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn or_default<T: Default>(&self, key: &str, read: impl FnOnce(&Field<'a>) -> Parsed<T>) -> Parsed<T> {
        Ok(self.optional(key, read)?.unwrap_or_default())
    }

    /// Refuses the first of these keys that is present. The reason follows the key's name.
    pub fn forbid(&self, keys: &[&str], reason: &str) -> Parsed<()> {
        match self.entries.iter().find(|(name, _)| keys.contains(name)) {
            Some((name, field)) => Err(field.problem(format!("`{name}` {reason}"))),
            None => Ok(()),
        }
    }

    /// The one key of these that is present.
    pub fn exactly_one(&self, keys: &[&'static str]) -> Parsed<&'static str> {
        let mut present = keys.iter().copied().filter(|key| self.get(key).is_some());
        match (present.next(), present.next()) {
            (Some(key), None) => Ok(key),
            (Some(first), Some(second)) => Err(self.whole.problem(format!("give `{first}` or `{second}`, not both"))),
            (None, _) => Err(self.whole.problem(format!("needs one of: {}", keys.join(", ")))),
        }
    }
}
