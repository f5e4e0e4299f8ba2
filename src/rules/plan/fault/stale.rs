//! `stale`

use serde_json::{Value, json};

use super::past::{self, Past};
use super::{FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::schema::{only, reference};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::{Call, Link};
use crate::rules::plan::Rule;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stale(pub Past);

impl FaultSyntax for Stale {
    const KEY: &str = "stale";

    fn exists_on(link: Link) -> bool {
        link.has_store()
    }

    fn without_settings() -> Result<Self, &'static str> {
        Err("frozen")
    }

    fn read(settings: &Field, _: Link) -> Parsed<Self> {
        past::read(settings, &["frozen", "age", "versions"]).map(Self)
    }

    fn schema() -> Value {
        json!([{"const": "frozen"}, only("age", reference("duration")), past::versions_schema()])
    }
}

impl FaultKind for Stale {
    fn unit(&self, _: Link) -> Unit {
        Unit::Call
    }

    fn describe(&self, _: Link) -> String {
        format!("answers with {}", self.0)
    }

    fn violation(&self, _: Link, call: &Call) -> Option<Violation> {
        (!call.accepts_old_data()).then_some(Violation::FalseAnswer("a consistent read sees every finished write"))
    }

    fn lasting_change(&self, _: &Rule) -> Option<&'static str> {
        None
    }

    fn is_for(&self, _: &Rule, call: &Call) -> bool {
        call.effects.reads_latest
    }

    fn acts_on(&self) -> &'static str {
        "reads of whole objects"
    }

    fn harmless_match(&self, link: Link) -> Option<&'static str> {
        match link {
            Link::Etcd => Some("`serializable: true`"),
            Link::Kube | Link::Aggregated => Some("`query: {resourceVersion: \"0\"}`"),
            Link::Peer | Link::Webhook | Link::Tcp => None,
        }
    }
}
