//! `goaway`

use serde_json::{Value, json};

use super::reset::http2_code;
use super::{FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::schema::{object, words};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::{Call, Http2Code, Link};
use crate::rules::plan::Rule;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GoAway {
    /// `None` is graceful.
    pub code: Option<Http2Code>,
}

impl FaultSyntax for GoAway {
    const KEY: &str = "goaway";

    fn exists_on(link: Link) -> bool {
        link.has_calls()
    }

    fn without_settings() -> Result<Self, &'static str> {
        Ok(Self::default())
    }

    fn read(settings: &Field, _: Link) -> Parsed<Self> {
        if settings.is_word("graceful") {
            return Ok(Self::default());
        }
        settings.require(settings.is_map(), "expected `graceful`, or a map such as `{code: ENHANCE_YOUR_CALM}`")?;
        Ok(Self { code: settings.fields(&["code"])?.optional("code", http2_code)? })
    }

    fn schema() -> Value {
        json!([{"const": "graceful"}, object(json!({"code": words::<Http2Code>()}), &[])])
    }
}

impl FaultKind for GoAway {
    fn unit(&self, _: Link) -> Unit {
        Unit::Connection
    }

    fn describe(&self, _: Link) -> String {
        match self.code {
            None => "sends a graceful GOAWAY".into(),
            Some(code) => format!("sends GOAWAY with {code} and closes the connection"),
        }
    }

    fn violation(&self, _: Link, _: &Call) -> Option<Violation> {
        None
    }

    fn lasting_change(&self, _: &Rule) -> Option<&'static str> {
        None
    }
}
