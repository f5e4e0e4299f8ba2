//! `conflict`

use serde_json::{Value, json};

use super::{FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::schema::object;
use crate::rules::document::{Field, Parsed};
use crate::rules::model::{Call, Link, Verb};
use crate::rules::plan::Rule;

/// On etcd the race is real. On kube it only asks a writer that named a version to read again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conflict;

impl FaultSyntax for Conflict {
    const KEY: &str = "conflict";

    fn exists_on(link: Link) -> bool {
        link.has_store()
    }

    fn without_settings() -> Result<Self, &'static str> {
        Ok(Self)
    }

    fn read(settings: &Field, _: Link) -> Parsed<Self> {
        let is_empty = settings.entries().is_ok_and(|entries| entries.is_empty());
        settings.require(is_empty, "`conflict` has nothing to set; write `fault: conflict`").map(|()| Self)
    }

    fn schema() -> Value {
        json!([object(json!({}), &[])])
    }
}

impl FaultKind for Conflict {
    fn unit(&self, _: Link) -> Unit {
        Unit::Call
    }

    fn describe(&self, _: Link) -> String {
        "makes the write lose a race".into()
    }

    fn violation(&self, _: Link, _: &Call) -> Option<Violation> {
        None
    }

    fn lasting_change(&self, rule: &Rule) -> Option<&'static str> {
        rule.matcher.link.has_keys().then_some("`conflict` on etcd rewrites the key")
    }

    fn is_for(&self, _: &Rule, call: &Call) -> bool {
        matches!(call.verb, Some(Verb::Update | Verb::Patch | Verb::Delete))
    }

    fn obstacle(&self, link: Link, call: &Call) -> Option<&'static str> {
        (link.has_keys() && !call.effects.conditional).then_some("the write does not compare anything")
    }

    fn acts_on(&self) -> &'static str {
        "conditional updates and deletes"
    }

    fn check(&self, rule: &Rule) -> Result<(), &'static str> {
        let when = &rule.when;
        let is_bounded =
            when.count.is_some() || !when.nth.is_empty() || when.probability.is_some_and(|chance| chance < 1.0);
        if is_bounded || !rule.matcher.link.has_keys() {
            return Ok(());
        }
        Err(
            "`conflict` on etcd needs `count`, `nth` or a `probability` below 1 in `when`, since the apiserver retries without limit",
        )
    }
}
