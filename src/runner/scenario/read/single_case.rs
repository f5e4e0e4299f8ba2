//! Writes one case's lab and steps out again, as they would stand in a scenario that had no other case.

use serde_yaml::{Mapping, Value};

use super::Selector;
use super::lab::ROLE_KEYS;
use crate::lab::LabSpec;
use crate::rules::document::{Field, Fields, Parsed};

pub fn lab(fields: &Fields, spec: &LabSpec, selector: &Selector) -> Parsed<Value> {
    let Some(field) = fields.get("lab").filter(|lab| !lab.is_null()) else { return Ok(Value::Null) };
    let mut lab = field.to_yaml();
    for (key, role) in ROLE_KEYS {
        let Some(list) = field.peek(key) else { continue };
        let items = if list.items().is_ok() { selector.select(&list)? } else { vec![(0, list)] };
        // A name that followed from a place in the list has to be spelt out.
        let named = items.iter().zip(spec.all(role)).map(|((_, item), component)| {
            let mut written =
                if item.is_map() { untagged(item) } else { Mapping::from_iter([("version".into(), item.to_yaml())]) };
            written.insert("name".into(), component.name.as_str().into());
            written
        });
        lab[key] = named.collect();
    }
    Ok(lab)
}

pub fn untagged(item: &Field) -> Mapping {
    let mut written = item.to_yaml().as_mapping().cloned().unwrap_or_default();
    written.shift_remove("cases");
    written
}
