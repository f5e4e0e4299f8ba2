//! `bandwidth`

use serde_json::{Value, json};

use super::{FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::units::{parse_rate, show_rate};
use crate::rules::model::{Call, Link};
use crate::rules::plan::Rule;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bandwidth {
    pub bytes_per_second: u64,
}

impl FaultSyntax for Bandwidth {
    const KEY: &str = "bandwidth";

    fn exists_on(link: Link) -> bool {
        match link {
            Link::Etcd | Link::Kube | Link::Peer | Link::Webhook | Link::Aggregated | Link::Tcp => true,
        }
    }

    fn without_settings() -> Result<Self, &'static str> {
        Err("1MiB/s")
    }

    fn read(settings: &Field, _: Link) -> Parsed<Self> {
        let bytes_per_second = parse_rate(settings.text()?).map_err(|error| settings.problem(error.to_string()))?;
        Ok(Self { bytes_per_second })
    }

    fn schema() -> Value {
        json!([{"type": "string", "pattern": "^[0-9.]+ ?([kKMG]|[KMG]i)?B/s$", "examples": ["1MiB/s"]}])
    }
}

impl FaultKind for Bandwidth {
    fn unit(&self, link: Link) -> Unit {
        if link.has_calls() { Unit::Call } else { Unit::Connection }
    }

    fn describe(&self, link: Link) -> String {
        let slowed = if link.has_calls() { "the response" } else { "each direction" };
        format!("slows {slowed} to {}", show_rate(self.bytes_per_second))
    }

    fn violation(&self, _: Link, _: &Call) -> Option<Violation> {
        None
    }

    fn lasting_change(&self, _: &Rule) -> Option<&'static str> {
        None
    }
}
