//! Reads `lab`.

use std::collections::HashSet;

use super::Selector;
use crate::document::{Field, Parsed};
use crate::lab::{Component, LabSpec, Version};
use crate::plan::read_name;

pub const LAB_KEYS: &[&str] = &["kubernetes", "etcd", "apiservers"];
pub const COMPONENT_KEYS: &[&str] = &["name", "version", "flags", "env", "cases"];
const MOST_OF_A_KIND: usize = 16;

pub fn read_lab(field: Option<&Field>, selector: &Selector) -> Parsed<LabSpec> {
    let fields = field.map(|lab| lab.fields(LAB_KEYS)).transpose()?;
    let get = |key| fields.as_ref().and_then(|fields| fields.get(key));
    let spec = LabSpec {
        kubernetes: get("kubernetes").map(version).transpose()?,
        etcd: components(get("etcd"), "etcd", selector)?,
        apiservers: components(get("apiservers"), "apiserver", selector)?,
    };
    if let Some(lab) = field {
        lab.require(!spec.etcd.is_empty(), "a lab needs at least one etcd member")?;
        let mut names = HashSet::new();
        if let Some(twice) = spec.components().find(|component| !names.insert(&component.name)) {
            return Err(lab.problem(format!("two components are called `{}`", twice.name)));
        }
    }
    Ok(spec)
}

fn version(field: &Field) -> Parsed<Version> {
    field.text()?.parse().map_err(|message: String| field.problem(message))
}

/// A list of components, a single one, or just its version. Left out, it is one with nothing set.
fn components(field: Option<&Field>, stem: &str, selector: &Selector) -> Parsed<Vec<Component>> {
    let numbered = |index: usize| Component { name: format!("{stem}-{}", index + 1), ..Component::default() };
    let Some(field) = field else { return Ok(vec![numbered(0)]) };
    if field.text().is_ok() {
        return Ok(vec![Component { version: Some(version(field)?), ..numbered(0) }]);
    }
    let items = if field.is_map() { vec![(0, field.clone())] } else { selector.select(field)? };
    field.require(items.len() <= MOST_OF_A_KIND, format!("past the limit of {MOST_OF_A_KIND} components of a kind"))?;
    items.iter().map(|(index, item)| component(item, numbered(*index))).collect()
}

fn component(field: &Field, default: Component) -> Parsed<Component> {
    let fields = field.fields(COMPONENT_KEYS)?;
    let name = fields.optional("name", read_name)?.unwrap_or(default.name);
    let is_reserved = name.strip_prefix("step-").is_some_and(|number| number.parse::<usize>().is_ok());
    field.require(!is_reserved, format!("`{name}` is the name of a step's log"))?;
    let variable = |(name, value): &(&str, Field)| {
        value.require(!name.is_empty() && !name.contains('='), "a variable's name cannot be empty or hold `=`")?;
        Ok((name.to_string(), value.string()?))
    };
    let mut flags =
        fields.or_default("flags", |flags| flags.items()?.iter().map(Field::string).collect::<Parsed<Vec<_>>>())?;
    // A variable can then stand for a flag in one case, and for none in another.
    flags.retain(|flag| !flag.is_empty());
    let env = fields.or_default("env", |env| env.entries()?.iter().map(variable).collect())?;
    Ok(Component { name, version: fields.optional("version", version)?, flags, env })
}
