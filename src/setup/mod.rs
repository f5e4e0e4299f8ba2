//! `kind: Proxy` files: all that `kubefault proxy` is told, with settings for each listener.

mod read;
mod schema;

use std::path::{Path, PathBuf};

pub use schema::schema;

use crate::document::{Field, Invalid, Problem, Source};
use crate::proxy::ProxyConfig;

#[derive(Debug, Default)]
pub struct Setup {
    /// What the journal calls this proxy.
    pub name: Option<String>,
    pub proxy: ProxyConfig,
    pub plans: Vec<PathBuf>,
    pub admin: Option<String>,
    pub admin_token_file: Option<PathBuf>,
    pub journal: Option<PathBuf>,
    pub journal_faults_only: bool,
}

impl Setup {
    /// Paths in it are relative to `path`. None of them is opened.
    pub fn from_source(source: &Source, path: &Path) -> Result<Self, Invalid> {
        source.interpret(|problems| {
            let (first, others) = source.documents().split_first()?;
            others.iter().for_each(|extra| problems.add(Problem::at(extra.position, "a Proxy file has one document")));
            read::read_setup(&Field::root(first), path.parent().unwrap_or(path), problems)
        })
    }
}
