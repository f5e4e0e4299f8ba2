//! Builds the tree from parser events, expanding aliases and merge keys within limits.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

use super::problem::{Parsed, Position, Problem};

const MAX_VALUES: usize = 200_000;
const MAX_TEXT: usize = 8 << 20;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug)]
pub struct Node {
    pub position: Position,
    pub value: Value,
    /// It matters only where a value is passed on to another program.
    pub is_quoted: bool,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// Every scalar stays text until its reader says what it should be.
    Text(String),
    List(Vec<Node>),
    Map(Vec<MapEntry>),
}

#[derive(Clone, Debug)]
pub struct MapEntry {
    pub key: String,
    pub key_position: Position,
    pub node: Node,
}

/// The documents of a file, without the empty ones that a stray `---` makes.
pub fn parse(text: &str) -> Parsed<Vec<Node>> {
    let mut builder =
        Builder { parser: Parser::new_from_str(text), text, anchors: HashMap::new(), values: 0, bytes: 0 };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => break,
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, position) => documents.push(builder.node(event, position, 0)?),
        }
    }
    documents.retain(|document| !matches!(document.value, Value::Null));
    if documents.is_empty() { Err(Problem::of_file("is empty")) } else { Ok(documents) }
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    anchors: HashMap<usize, Node>,
    values: usize,
    bytes: usize,
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line(), column: marker.col() + 1 }
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Parsed<(Event<'a>, Position)> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, position(&span.start))),
            Some(Err(error)) => {
                let at = position(error.marker());
                Err(Problem::at(at, format!("not valid YAML: {}{}", error.info(), self.hint(at, error.info()))))
            }
            None => Err(Problem::of_file("ends too early")),
        }
    }

    /// The likely cause behind a parser's complaint.
    fn hint(&self, at: Position, complaint: &str) -> &'static str {
        let line = self.text.lines().nth(at.line.saturating_sub(1)).unwrap_or_default();
        if line.trim_start_matches(' ').starts_with('\t') {
            "; indent with spaces, not tabs"
        } else if self.text.lines().skip(at.line.saturating_sub(2)).take(2).any(|line| line.contains('\u{a0}')) {
            "; this line or the one before has a non-breaking space"
        } else if complaint.contains("anchor") || complaint.contains("alias") {
            "; a pattern that starts with `*` needs quotes"
        } else if line.contains("${{") {
            "; a value with `${{ }}` needs quotes here"
        } else {
            ""
        }
    }

    fn node(&mut self, event: Event<'a>, position: Position, depth: usize) -> Parsed<Node> {
        self.charge(position, depth, 0)?;
        let is_quoted = matches!(&event, Event::Scalar(_, style, _, tag)
            if *style != ScalarStyle::Plain || tag.as_ref().is_some_and(|tag| tag.suffix == "str"));
        let (value, anchor) = match event {
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned();
                let node = node.ok_or_else(|| Problem::at(position, "this alias is inside its own anchor"))?;
                self.charge_copy(&node, position, depth)?;
                return Ok(node);
            }
            Event::Scalar(text, _, anchor, _) => {
                let null = !is_quoted && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                (if null { Value::Null } else { Value::Text(text.into_owned()) }, anchor)
            }
            Event::SequenceStart(anchor, _) => (self.list(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.map(depth)?, anchor),
            _ => return Err(Problem::at(position, "not valid YAML: a value is missing")),
        };
        let node = Node { position, value, is_quoted };
        if anchor != 0 {
            self.charge_copy(&node, position, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Parsed<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items)),
                (event, position) => items.push(self.node(event, position, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Parsed<Value> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut keys = HashSet::new();
        loop {
            let (event, key_position) = self.next()?;
            if event == Event::MappingEnd {
                break;
            }
            let Value::Text(key) = self.node(event, key_position, depth + 1)?.value else {
                return Err(Problem::at(key_position, "a key must be text"));
            };
            let (event, position) = self.next()?;
            let node = self.node(event, position, depth + 1)?;
            if key == "<<" {
                merged.extend(merge_source(node, position)?);
            } else if keys.insert(key.clone()) {
                entries.push(MapEntry { key, key_position, node });
            } else {
                return Err(Problem::at(key_position, format!("`{key}` is given twice")));
            }
        }
        entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
        Ok(Value::Map(entries))
    }

    fn charge_copy(&mut self, node: &Node, at: Position, depth: usize) -> Parsed<()> {
        match &node.value {
            Value::Null => self.charge(at, depth, 0),
            Value::Text(text) => self.charge(at, depth, text.len()),
            Value::List(items) => {
                self.charge(at, depth, 0)?;
                items.iter().try_for_each(|item| self.charge_copy(item, at, depth + 1))
            }
            Value::Map(entries) => {
                self.charge(at, depth, entries.iter().map(|entry| entry.key.len()).sum())?;
                entries.iter().try_for_each(|entry| self.charge_copy(&entry.node, at, depth + 1))
            }
        }
    }

    fn charge(&mut self, at: Position, depth: usize, bytes: usize) -> Parsed<()> {
        self.values += 1;
        self.bytes += bytes;
        if depth > MAX_DEPTH {
            return Err(Problem::at(at, format!("nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        if self.values > MAX_VALUES || self.bytes > MAX_TEXT {
            let limit = format!("{MAX_VALUES} values or {} MiB", MAX_TEXT >> 20);
            return Err(Problem::at(at, format!("with its aliases expanded, the file is past the limit of {limit}")));
        }
        Ok(())
    }
}

fn merge_source(node: Node, at: Position) -> Parsed<Vec<MapEntry>> {
    match node.value {
        Value::Map(entries) => Ok(entries),
        Value::List(maps) => {
            let parts: Parsed<Vec<_>> = maps.into_iter().map(|map| merge_source(map, at)).collect();
            Ok(parts?.into_iter().flatten().collect())
        }
        _ => Err(Problem::at(at, "`<<` takes a map, or a list of maps")),
    }
}
