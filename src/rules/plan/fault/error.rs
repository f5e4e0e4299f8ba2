//! `error`

use serde_json::{Value, json};

use super::failure::{self, Failure};
use super::meaning::violation_of;
use super::{Commit, FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::schema::{object, reference, words};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::{Call, Link, Preset, Verb};
use crate::rules::plan::Rule;

#[derive(Clone, Debug, PartialEq)]
pub struct ErrorAnswer {
    pub failure: Failure,
    pub commit: Commit,
}

impl FaultSyntax for ErrorAnswer {
    const KEY: &str = "error";

    fn exists_on(link: Link) -> bool {
        link.has_calls()
    }

    fn without_settings() -> Result<Self, &'static str> {
        Err("too-many-requests")
    }

    fn read(settings: &Field, link: Link) -> Parsed<Self> {
        let failure = failure::read(settings, link, &[failure::KEYS, &["commit"]].concat())?;
        Ok(Self { failure, commit: settings.peek("commit").as_ref().map_or(Ok(Commit::No), Commit::read)? })
    }

    fn schema() -> Value {
        let mut settings = failure::schema_properties();
        settings["commit"] = reference("commit");
        json!([words::<Preset>(), object(settings, &[])])
    }
}

impl FaultKind for ErrorAnswer {
    fn unit(&self, _: Link) -> Unit {
        Unit::Call
    }

    fn describe(&self, _: Link) -> String {
        format!("{} {}", if self.failure.is_denial() { "refuses with" } else { "answers" }, self.failure)
    }

    fn violation(&self, link: Link, call: &Call) -> Option<Violation> {
        violation_of(&self.failure, link, call, self.commit.applies_to(call))
    }

    fn lasting_change(&self, rule: &Rule) -> Option<&'static str> {
        let stores_object =
            |call: &Call| matches!(call.verb, Some(Verb::Create | Verb::Update)) && call.object.resource.is_some();
        (rule.matcher.link.has_keys() && says_too_large(&self.failure) && rule.targets().any(stores_object))
            .then_some("after this error the apiserver stores the object without its managedFields")
    }

    fn commit(&self) -> Commit {
        self.commit
    }

    fn obstacle(&self, _: Link, call: &Call) -> Option<&'static str> {
        (self.failure.is_denial() && call.review.is_none()).then_some("the request is no review that can be decoded")
    }
}

/// The two texts on which the apiserver tries a write again with less in it.
fn says_too_large(failure: &Failure) -> bool {
    let text = failure.etcd_text();
    Preset::RequestTooLarge.on_etcd().is_some_and(|(_, known)| known == text)
        || text.contains("trying to send message larger than max")
}
