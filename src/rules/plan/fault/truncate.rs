//! `truncate`

use serde_json::{Value, json};

use super::{FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::units::{parse_size, show_size};
use crate::rules::model::{Call, Link};
use crate::rules::plan::Rule;

/// How much of a response's body gets through before it breaks off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Truncate {
    Bytes(u64),
    /// Above 0 and below 100.
    Percent(f64),
}

impl FaultSyntax for Truncate {
    const KEY: &str = "truncate";

    fn exists_on(link: Link) -> bool {
        link.has_calls()
    }

    fn without_settings() -> Result<Self, &'static str> {
        Err("50%")
    }

    fn read(settings: &Field, _: Link) -> Parsed<Self> {
        let text = settings.text()?;
        let read = match text.trim().strip_suffix('%') {
            Some(number) => number.trim().parse().ok().filter(|it| *it > 0.0 && *it < 100.0).map(Self::Percent),
            None => parse_size(text).ok().map(Self::Bytes),
        };
        read.ok_or_else(|| settings.problem("expected a size such as `64KiB`, or a share above 0% and below 100%"))
    }

    fn schema() -> Value {
        json!([{"type": "string", "pattern": "^[0-9.]+ ?(%|([kKMG]|[KMG]i)?B)$", "examples": ["64KiB", "50%"]}])
    }
}

impl FaultKind for Truncate {
    fn unit(&self, _: Link) -> Unit {
        Unit::Call
    }

    fn describe(&self, _: Link) -> String {
        match self {
            Self::Bytes(bytes) => format!("breaks the response off after {}", show_size(*bytes)),
            Self::Percent(percent) => format!("breaks the response off after {percent}% of it"),
        }
    }

    fn violation(&self, _: Link, _: &Call) -> Option<Violation> {
        None
    }

    fn lasting_change(&self, _: &Rule) -> Option<&'static str> {
        None
    }

    /// An answer without an end has no share.
    fn is_for(&self, _: &Rule, call: &Call) -> bool {
        matches!(self, Self::Bytes(_)) || !call.is_long_running()
    }

    fn acts_on(&self) -> &'static str {
        "answers that have an end, unless it is given a size"
    }
}
