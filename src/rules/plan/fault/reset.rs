//! `reset`

use serde_json::{Value, json};

use super::meaning::meaning_of_reset;
use super::{Commit, FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::schema::{object, reference, words};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::{Call, Http2Code, Link, Word};
use crate::rules::plan::Rule;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reset {
    pub code: Http2Code,
    pub commit: Commit,
}

impl FaultSyntax for Reset {
    const KEY: &str = "reset";

    fn exists_on(link: Link) -> bool {
        link.has_calls()
    }

    fn without_settings() -> Result<Self, &'static str> {
        Ok(Self { code: Http2Code::InternalError, commit: Commit::No })
    }

    fn read(settings: &Field, _: Link) -> Parsed<Self> {
        if !settings.is_map() {
            return Ok(Self { code: http2_code(settings)?, commit: Commit::No });
        }
        let fields = settings.fields(&["code", "commit"])?;
        let code = fields.optional("code", http2_code)?.unwrap_or(Http2Code::InternalError);
        Ok(Self { code, commit: fields.or_default("commit", Commit::read)? })
    }

    fn schema() -> Value {
        let code = words::<Http2Code>();
        json!([code, object(json!({"code": code, "commit": reference("commit")}), &[])])
    }
}

impl FaultKind for Reset {
    fn unit(&self, _: Link) -> Unit {
        Unit::Call
    }

    fn describe(&self, _: Link) -> String {
        format!("resets the stream with {}", self.code)
    }

    fn violation(&self, _: Link, call: &Call) -> Option<Violation> {
        meaning_of_reset(self.code).violation(call, self.commit.applies_to(call))
    }

    fn lasting_change(&self, _: &Rule) -> Option<&'static str> {
        None
    }

    fn commit(&self) -> Commit {
        self.commit
    }
}

pub fn http2_code(field: &Field) -> Parsed<Http2Code> {
    let numbered = field.text()?.parse().ok().and_then(|number: usize| Http2Code::ALL.get(number));
    numbered.copied().map_or_else(|| field.word(), Ok)
}
