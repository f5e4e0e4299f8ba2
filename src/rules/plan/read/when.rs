//! Reads `when`.

use std::time::Duration;

use super::read_match;
use crate::rules::document::{Field, Parsed};
use crate::rules::model::Link;
use crate::rules::plan::{Trigger, When};

pub const WHEN_KEYS: &[&str] = &["after", "for", "every", "manual", "trigger", "skip", "probability", "count", "nth"];

/// Each turn of a window wakes every connection.
const MIN_PERIOD: Duration = Duration::from_millis(10);

pub fn read_when(field: &Field, link: Link) -> Parsed<When> {
    let fields = field.fields(WHEN_KEYS)?;
    let mut when = When {
        after: fields.or_default("after", Field::duration)?,
        lasts: fields.optional("for", Field::positive_duration)?,
        every: fields.optional("every", Field::positive_duration)?,
        manual: fields.or_default("manual", Field::boolean)?,
        trigger: fields.optional("trigger", |trigger| read_trigger(trigger, link))?,
        skip: fields.or_default("skip", Field::whole_number)?,
        probability: fields.optional("probability", Field::probability)?,
        count: fields.optional("count", Field::positive_number)?,
        nth: fields.or_default("nth", |nth| nth.one_or_more(Field::positive_number))?,
    };
    when.nth.sort_unstable();
    when.nth.dedup();
    if !when.nth.is_empty() {
        fields.forbid(&["skip", "probability", "count"], "cannot go with `nth`, which names the exact units")?;
    }
    if let (Some(period), Some(every)) = (when.every, fields.get("every")) {
        let lasts = when.lasts.ok_or_else(|| every.problem("`every` needs `for`, the length of each window"))?;
        every.require(lasts <= period, "`every` is the whole period, so it cannot be shorter than `for`")?;
        every.require(period >= MIN_PERIOD, "must be at least 10ms")?;
    }
    Ok(when)
}

fn read_trigger(field: &Field, link: Link) -> Parsed<Trigger> {
    if field.peek("rule").is_some() {
        return Ok(Trigger::Rule(field.fields(&["rule"])?.required("rule")?.string()?));
    }
    let matcher = read_match(field, Some(link))?;
    field.require(
        matcher.link.has_calls(),
        format!("the {} link has no calls to wait for; name another `link`, or a `rule`", matcher.link),
    )?;
    Ok(Trigger::Call(Box::new(matcher)))
}
