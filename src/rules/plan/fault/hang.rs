//! `hang`

use serde_json::{Value, json};

use super::{Commit, FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::schema::{object, reference};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::{Call, Link};
use crate::rules::plan::Rule;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hang {
    pub commit: Commit,
}

impl FaultSyntax for Hang {
    const KEY: &str = "hang";

    fn exists_on(link: Link) -> bool {
        link.has_calls()
    }

    fn without_settings() -> Result<Self, &'static str> {
        Ok(Self::default())
    }

    fn read(settings: &Field, _: Link) -> Parsed<Self> {
        Ok(Self { commit: settings.fields(&["commit"])?.or_default("commit", Commit::read)? })
    }

    fn schema() -> Value {
        json!([object(json!({"commit": reference("commit")}), &[])])
    }
}

impl FaultKind for Hang {
    fn unit(&self, _: Link) -> Unit {
        Unit::Call
    }

    fn describe(&self, _: Link) -> String {
        "does not answer while the window is open".into()
    }

    fn violation(&self, _: Link, _: &Call) -> Option<Violation> {
        None
    }

    fn lasting_change(&self, _: &Rule) -> Option<&'static str> {
        None
    }

    fn commit(&self) -> Commit {
        self.commit
    }
}
