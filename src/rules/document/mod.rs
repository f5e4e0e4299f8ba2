//! Reads YAML and JSON files into a tree that remembers where each value was written.
//!
//! serde would lose what the diagnostics need: positions after merge keys, and the text of `1.30`.

mod field;
mod problem;
pub mod schema;
mod source;
mod tree;

pub use field::{Field, Fields, suggest};
pub use problem::{Invalid, Parsed, Problem, Problems};
pub use source::{MAX_BYTES, Source, decode, documents_in};
pub use tree::{Node, Value};

use crate::rules::model::words;

pub const API_VERSION: &str = "kubefault/v1";

words! {
    pub enum Kind { Plan = "Plan", Scenario = "Scenario", Proxy = "Proxy" }
}

/// Checks a document's `apiVersion`, and returns its `kind`.
pub fn kind_of(document: &Field) -> Parsed<Kind> {
    let header = |key: &str, example: &str| {
        document.peek(key).ok_or_else(|| document.problem(format!("`{key}` is missing; write `{key}: {example}`")))
    };
    document.entries()?;
    let version = header("apiVersion", API_VERSION)?;
    if version.text()? != API_VERSION {
        return Err(version.problem(format!("this release reads `{API_VERSION}`, not `{}`", version.text()?)));
    }
    header("kind", "Plan")?.word()
}

/// The top level of a document of this kind. Keys that start with `x-` are free, as a home for anchors.
pub fn top_level<'a>(document: &Field<'a>, kind: Kind, keys: &[&str]) -> Parsed<Fields<'a>> {
    let found = kind_of(document)?;
    if found != kind {
        let place = document.peek("kind").unwrap_or_else(|| document.clone());
        return Err(place.problem(format!("a {kind} is needed here, and this is a {found}")));
    }
    document.fields_and_free(&[&["apiVersion", "kind"], keys].concat(), |key| key.starts_with("x-"))
}
