//! Reads kubeconfigs as kubectl does, and writes new ones. Only [`oidc`] ever changes a user's own file.

mod merge;
pub mod oidc;
pub mod plugin;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
pub use merge::load;
use serde_json::{Map, Value, json};

/// No message quotes a value, since any may be a credential.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct KubeconfigError(String);

/// A cluster or a user, with all its paths made absolute.
#[derive(Clone, Default)]
pub struct NamedSection {
    pub name: String,
    pub settings: Map<String, Value>,
    /// Such as "/home/me/.kube/config: cluster `kind`".
    origin: String,
    file: PathBuf,
}

/// One context, and all that it refers to.
#[derive(Clone)]
pub struct Context {
    pub name: String,
    pub namespace: Option<String>,
    pub cluster: NamedSection,
    pub user: NamedSection,
}

impl NamedSection {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn problem(&self, message: impl std::fmt::Display) -> KubeconfigError {
        KubeconfigError(format!("{}: {message}", self.origin))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.settings.get(key)?.as_str()
    }

    /// As `KEY` or as `KEY-data`.
    pub fn has(&self, key: &str) -> bool {
        self.settings.contains_key(key) || self.settings.contains_key(&format!("{key}-data"))
    }

    fn has_token_or_password(&self) -> bool {
        ["token", "tokenFile", "username"].into_iter().any(|key| self.has(key))
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.settings.insert(key.into(), value.into());
    }

    /// The content of `KEY-data`, or else of the file that `KEY` names.
    pub fn content(&self, key: &str) -> Result<Option<Vec<u8>>, KubeconfigError> {
        if let Some(data) = self.text(&format!("{key}-data")) {
            let decoded = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
            return decoded.map(Some).map_err(|_| self.problem(format!("`{key}-data` is not base64")));
        }
        let read = |path| merge::read_bounded(Path::new(path)).map_err(|error| format!("`{key}`: {path}: {error}"));
        self.text(key).map(read).transpose().map_err(|message| self.problem(message))
    }

    pub fn forget(&mut self, key: &str) {
        self.settings.retain(|name, _| name.strip_suffix("-data").unwrap_or(name) != key);
    }

    /// Puts a file's content in as `KEY-data`, so that the kubeconfig can be copied anywhere.
    pub fn embed(&mut self, key: &str, file: &Path) -> io::Result<()> {
        self.forget(key);
        self.set(&format!("{key}-data"), BASE64_STANDARD.encode(std::fs::read(file)?));
        Ok(())
    }
}

impl Context {
    /// The file has no other context, so that nothing in it leads to another cluster.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let Self { name, namespace, cluster, user } = self;
        let mut context = json!({"cluster": cluster.name, "user": user.name});
        if let Some(namespace) = namespace {
            context["namespace"] = namespace.as_str().into();
        }
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster.name, "cluster": cluster.settings}],
            "users": [{"name": user.name, "user": user.settings}],
            "contexts": [{"name": name, "context": context}],
            "current-context": name,
        });
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        // As JSON, which every client reads alike. Go and Python would take a bare `no` in YAML for a boolean.
        file.write_all(format!("{config:#}\n").as_bytes())
    }
}
