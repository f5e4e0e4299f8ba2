//! `rewind`

use serde_json::{Value, json};

use super::past::{self, Past};
use super::{FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::{Call, Link};
use crate::rules::plan::Rule;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rewind(pub Past);

impl FaultSyntax for Rewind {
    const KEY: &str = "rewind";

    fn exists_on(link: Link) -> bool {
        link.has_keys()
    }

    fn without_settings() -> Result<Self, &'static str> {
        Err("frozen")
    }

    fn read(settings: &Field, _: Link) -> Parsed<Self> {
        past::read(settings, &["frozen", "versions"]).map(Self)
    }

    fn schema() -> Value {
        json!([{"const": "frozen"}, past::versions_schema()])
    }
}

impl FaultKind for Rewind {
    fn unit(&self, _: Link) -> Unit {
        Unit::Call
    }

    fn describe(&self, _: Link) -> String {
        format!("shows reads and transactions {}", self.0)
    }

    fn violation(&self, _: Link, call: &Call) -> Option<Violation> {
        (!call.accepts_old_data()).then_some(Violation::FalseAnswer("a finished write is never lost"))
    }

    fn lasting_change(&self, rule: &Rule) -> Option<&'static str> {
        rule.targets().any(|call| call.effects.writes).then_some("`rewind` lets a write replace newer data")
    }

    fn is_for(&self, _: &Rule, call: &Call) -> bool {
        call.effects.reads_latest || call.effects.conditional
    }

    fn acts_on(&self) -> &'static str {
        "Range and Txn"
    }
}
