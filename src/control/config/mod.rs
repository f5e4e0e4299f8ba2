//! `kind: Proxy` files: all that `kubefault proxy` is told, with settings for each listener.

mod guards;
mod read;
mod schema;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use schema::schema;

use crate::control::guard::GuardConfig;
use crate::proxy::{CertifiedKeyFiles, ProxyConfig};
use crate::report::journal::Rotation;
use crate::report::log::LogFormat;
use crate::rules::document::{Field, Invalid, Problem, Source};

#[derive(Debug, Default)]
pub struct DaemonConfig {
    /// What the journal calls this proxy.
    pub name: Option<String>,
    pub proxy: ProxyConfig,
    pub plans: Vec<PathBuf>,
    /// A plan file that is refused at the start is treated as a broken edit is later.
    pub starts_despite_bad_plans: bool,
    pub admin: Option<String>,
    /// An address that serves only those.
    pub metrics: Option<String>,
    pub admin_token_file: Option<PathBuf>,
    pub admin_tls: Option<CertifiedKeyFiles>,
    pub guards: Vec<GuardConfig>,
    pub drain_timeout: Option<Duration>,
    pub intercept_existing: bool,
    pub log_format: LogFormat,
    pub journal: Option<PathBuf>,
    pub journal_faults_only: bool,
    pub rotation: Rotation,
}

impl DaemonConfig {
    /// Paths in it are relative to `path`. None of them is opened.
    pub fn from_source(source: &Source, path: &Path) -> Result<Self, Invalid> {
        source.interpret(|problems| {
            let (first, others) = source.documents().split_first()?;
            others.iter().for_each(|extra| problems.add(Problem::at(extra.position, "a Proxy file has one document")));
            read::read_config(&Field::root(first), path.parent().unwrap_or(path), problems)
        })
    }

    /// Refuses settings that would have no effect. Flags may add to a file, so this comes after both.
    pub fn check(&self) -> Result<(), &'static str> {
        let has_admin = self.admin.is_some();
        let has_journal = self.journal.is_some();
        let intercepts = self.proxy.listeners.iter().any(|listener| listener.intercept.is_some());
        let sets_rotation = self.rotation.size.is_some() || self.rotation.keep.is_some();
        let is_stream = |path: &PathBuf| path == "-" || path.symlink_metadata().is_ok_and(|found| !found.is_file());
        let mistakes = [
            (
                sets_rotation && self.journal.as_ref().is_some_and(is_stream),
                "--journal-max-size and --journal-keep need a plain file; stdout, a pipe or a link is not rotated",
            ),
            (self.admin_token_file.is_some() && !has_admin, "--admin-token-file needs --admin"),
            (self.admin_tls.is_some() && !has_admin, "--admin-tls-cert needs --admin"),
            (self.journal_faults_only && !has_journal, "--journal-faults-only needs --journal"),
            (self.rotation.size.is_some() && !has_journal, "--journal-max-size needs --journal"),
            (self.rotation.keep.is_some() && !has_journal, "--journal-keep needs --journal"),
            (self.intercept_existing && !intercepts, "--intercept-existing needs --intercept"),
        ];
        mistakes.iter().find(|(is_made, _)| *is_made).map_or(Ok(()), |(_, mistake)| Err(mistake))
    }
}
