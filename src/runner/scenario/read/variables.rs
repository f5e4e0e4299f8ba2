//! `${{ name }}`. Values go into the parsed tree, so that no value can change the file's structure.

use std::collections::BTreeMap;

use crate::rules::document::{Field, Node, Parsed, Problem, Value, suggest};

/// How much a case's text may grow in all.
const MAX_GROWTH: usize = 1 << 20;
const KEYS_WITH_VARIABLES: [&str; 8] = ["seed", "needs", "lab", "cluster", "mask", "rules", "steadyState", "steps"];

#[derive(Clone, Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// These, with those of a `vars` map on top.
    pub fn with(&self, vars: Option<&Field>) -> Parsed<Self> {
        let mut all = self.0.clone();
        for (name, value) in vars.map(Field::entries).transpose()?.unwrap_or_default() {
            all.insert(name.into(), value.string()?);
        }
        Ok(Self(all))
    }

    pub fn with_values(&self, values: &[(String, String)]) -> Self {
        Self(self.0.clone().into_iter().chain(values.iter().cloned()).collect())
    }

    pub fn under(self, others: &Self) -> Self {
        Self(self.0.into_iter().chain(others.0.clone()).collect())
    }

    pub fn get(&self, name: &str) -> Option<&String> {
        // `matrix.NAME` is how GitHub Actions spells it.
        self.0.get(name).or_else(|| self.0.get(name.strip_prefix("matrix.")?))
    }

    /// Whether the variable stands anywhere in the document.
    pub fn is_used_in(node: &Node, name: &str) -> bool {
        let names_it = |rest: &str| {
            rest.split("}}").next().is_some_and(|found| found.trim().trim_start_matches("matrix.") == name)
        };
        match &node.value {
            Value::Null => false,
            Value::Text(text) => text.split("${{").skip(1).any(names_it),
            Value::List(items) => items.iter().any(|item| Self::is_used_in(item, name)),
            Value::Map(entries) => entries.iter().any(|entry| Self::is_used_in(&entry.node, name)),
        }
    }

    /// Items that belong to other cases are left as they are.
    pub fn fill_in(&self, document: &Node, case: &str) -> Parsed<Node> {
        let mut filled = document.clone();
        let mut budget = MAX_GROWTH;
        if let Value::Map(entries) = &mut filled.value {
            for entry in entries.iter_mut().filter(|entry| KEYS_WITH_VARIABLES.contains(&&*entry.key)) {
                self.fill_node(&mut entry.node, case, &mut budget)?;
            }
        }
        Ok(filled)
    }

    fn fill_node(&self, node: &mut Node, case: &str, budget: &mut usize) -> Parsed<()> {
        let only_in = Field::root(node).peek("cases").and_then(|cases| cases.one_or_more(Field::string).ok());
        if only_in.is_some_and(|cases| !cases.iter().any(|name| name == case)) {
            return Ok(());
        }
        // A variable needs quotes, so they say nothing about the type of its value.
        node.is_quoted &= !matches!(&node.value, Value::Text(text) if text.starts_with("${{"));
        match &mut node.value {
            Value::Null => Ok(()),
            Value::Text(text) => self
                .fill_text(text, case, budget)
                .map(|filled| *text = filled)
                .map_err(|message| Problem::at(node.position, message)),
            Value::List(items) => items.iter_mut().try_for_each(|item| self.fill_node(item, case, budget)),
            Value::Map(entries) => {
                entries.iter_mut().try_for_each(|entry| self.fill_node(&mut entry.node, case, budget))
            }
        }
    }

    fn fill_text(&self, mut text: &str, case: &str, budget: &mut usize) -> Result<String, String> {
        let mut filled = String::new();
        while let Some((before, rest)) = text.split_once("${{") {
            let (name, after) = rest.split_once("}}").ok_or("`${{` has no `}}`")?;
            let value = self.get(name.trim()).ok_or_else(|| {
                let known: Vec<&str> = self.0.keys().map(String::as_str).collect();
                format!("case {case} has no variable `{}`; {}", name.trim(), suggest(name.trim(), &known))
            })?;
            *budget = budget
                .checked_sub(value.len())
                .ok_or("with its variables filled in, the case grows past the limit of 1 MiB")?;
            filled.extend([before, value]);
            text = after;
        }
        Ok(filled + text)
    }
}
