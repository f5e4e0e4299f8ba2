//! From a document to rules.

mod feasible;
mod limits;
mod matcher;
mod when;

use std::collections::HashMap;

pub use feasible::{Deployment, ListenerShape, check_reach};
pub use limits::{PROTECTED_KEYS, read_limits};
pub use matcher::{MATCH_KEYS, read_match};
pub use when::WHEN_KEYS;

use super::{Fault, NAME_FORM, Plan, Rule, Trigger, When, is_name};
use crate::rules::document::{Field, Kind, Node, Parsed, Problems, suggest, top_level};

const MAX_RULES: usize = 1000;
pub const RULE_KEYS: &[&str] = &["name", "description", "match", "when", "fault", "optional"];

pub fn read_plan(documents: &[Node], deployment: Option<&Deployment>, problems: &mut Problems) -> Option<Plan> {
    let mut plan = Plan::default();
    let mut rules = Vec::new();
    for document in documents {
        rules.extend(problems.keep(read_header(&Field::root(document), &mut plan)).unwrap_or_default());
    }
    plan.rules = read_rules(&rules, RULE_KEYS, deployment, problems)?;
    Some(plan)
}

/// Takes a document's own settings into the plan, and returns its rules.
fn read_header<'a>(document: &Field<'a>, plan: &mut Plan) -> Parsed<Vec<Field<'a>>> {
    let fields = top_level(document, Kind::Plan, &["description", "seed", "rules"])?;
    if let Some(description) = fields.get("description").filter(|field| !field.is_null()) {
        plan.description.get_or_insert(description.string()?);
    }
    if let Some(seed) = fields.get("seed") {
        let number = seed.whole_number()?;
        let agrees = *plan.seed.get_or_insert(number) == number;
        seed.require(agrees, "the documents of a file are one plan, and an earlier one has another seed")?;
    }
    let rules = fields.required("rules")?;
    let items = rules.items()?;
    rules.require(!items.is_empty(), "a plan needs at least one rule")?;
    Ok(items)
}

pub fn read_name(field: &Field) -> Parsed<String> {
    let name = field.string()?;
    field.require(is_name(&name), format!("`{name}` cannot be a name; use {NAME_FORM}"))?;
    Ok(name)
}

/// Reads rules that may have these keys, and checks how they refer to each other.
pub fn read_rules(
    fields: &[Field],
    keys: &[&str],
    deployment: Option<&Deployment>,
    problems: &mut Problems,
) -> Option<Vec<Rule>> {
    if let Some(extra) = fields.get(MAX_RULES) {
        problems.add(extra.problem(format!("past the limit of {MAX_RULES} rules")));
        return None;
    }
    let read: Vec<_> = fields.iter().map(|field| read_rule(field, keys, deployment, problems)).collect();
    let rules: Vec<Rule> = read.into_iter().collect::<Option<_>>()?;
    let mut by_name = HashMap::new();
    for (rule, field) in rules.iter().zip(fields) {
        if by_name.insert(&*rule.name, rule).is_some() {
            problems.add(field.peek("name")?.problem(format!("an earlier rule is also called `{}`", rule.name)));
        }
    }
    for (rule, field) in rules.iter().zip(fields) {
        if let Some(trigger) = field.peek("when").and_then(|when| when.peek("trigger")) {
            problems.keep(check_trigger(rule, &by_name).map_err(|message| trigger.problem(message)));
        }
    }
    Some(rules)
}

fn read_rule(field: &Field, keys: &[&str], deployment: Option<&Deployment>, problems: &mut Problems) -> Option<Rule> {
    let fields = problems.keep(field.fields(keys))?;
    let name = problems.keep(fields.required("name").and_then(read_name));
    problems.keep(fields.get("description").filter(|text| !text.is_null()).map(Field::text).transpose());
    let optional = problems.keep(fields.or_default("optional", Field::boolean));
    let match_field = problems.keep(fields.required("match"))?;
    let matcher = problems.keep(read_match(match_field, None));
    // A mistake elsewhere in the match need not hide those in `when` and `fault`.
    let link = match_field.peek("link")?.word().ok()?;
    let when = match fields.get("when").filter(|when| !when.is_null()) {
        Some(when) => problems.keep(when::read_when(when, link)),
        None => Some(When::default()),
    };
    let fault = problems.keep(fields.required("fault").and_then(|fault| Fault::read(fault, link)));
    let rule = Rule { name: name?, matcher: matcher?, when: when?, fault: fault?, optional: optional? };
    problems.keep(feasible::check_rule(&rule, &fields, deployment))?;
    Some(rule)
}

fn check_trigger(rule: &Rule, by_name: &HashMap<&str, &Rule>) -> Result<(), String> {
    let mut current = rule;
    for _ in 0..by_name.len() {
        let Some(Trigger::Rule(name)) = &current.when.trigger else { break };
        match by_name.get(name.as_str()) {
            Some(next) if next.name == rule.name => return Err("this rule ends up waiting for itself".into()),
            Some(next) => current = next,
            None if current.name == rule.name => {
                let mut names: Vec<&str> = by_name.keys().copied().collect();
                names.sort_unstable();
                return Err(format!("no rule called `{name}`; {}", suggest(name, &names)));
            }
            None => break,
        }
    }
    Ok(())
}
