//! Finds the files, and merges them: the first that has a name or a current context wins.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::{Context, KubeconfigError, NamedSection};
use crate::rules::document::{decode, suggest};

const MAX_FILE_BYTES: usize = 16 << 20;
const PATH_KEYS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];
const BOOLEAN_KEYS: [&str; 2] = ["insecure-skip-tls-verify", "disable-compression"];

#[derive(Default)]
struct Merged {
    current: Option<String>,
    /// By kind and name.
    entries: BTreeMap<(&'static str, String), NamedSection>,
}

/// Without a file of its own, it reads those in `KUBECONFIG`, or else `~/.kube/config`.
pub fn load(file: Option<&Path>, context: Option<&str>) -> Result<Context, KubeconfigError> {
    let files = file.map_or_else(usual_files, |file| Ok(vec![file.into()]))?;
    let mut merged = Merged::default();
    for file in &files {
        merged.add(file).map_err(|cause| KubeconfigError(format!("{}: {cause}", file.display())))?;
    }
    merged.resolve(context).map_err(|cause| KubeconfigError(format!("{}: {cause}", listed(&files))))
}

/// As the file has it now.
pub(super) fn user_in(file: &Path, name: &str) -> Result<NamedSection, String> {
    let mut merged = Merged::default();
    merged.add(file)?;
    merged.find("user", name)
}

fn listed(files: &[PathBuf]) -> String {
    files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(":")
}

fn usual_files() -> Result<Vec<PathBuf>, KubeconfigError> {
    let named: Vec<PathBuf> = match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => vec![std::env::home_dir().unwrap_or_default().join(".kube/config")],
    };
    let present: Vec<PathBuf> = named.iter().filter(|file| file.exists()).cloned().collect();
    if present.is_empty() {
        let advice =
            "set KUBECONFIG; exec, matrix and shrink also take --kubeconfig FILE, or --lab for a fresh cluster";
        return Err(KubeconfigError(format!("there is no kubeconfig at {}; {advice}", listed(&named))));
    }
    Ok(present)
}

pub(super) fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES { Err(io::Error::other("it is past the limit of 16 MiB")) } else { Ok(bytes) }
}

fn parse(path: &Path) -> Result<Value, String> {
    let bytes = read_bounded(path).map_err(|error| format!("cannot be read: {error}"))?;
    let text = decode(&bytes).map_err(|problem| problem.message)?;
    let malformed = |error: serde_yaml::Error| {
        format!("is not valid YAML{}", error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default())
    };
    let Some(first) = serde_yaml::Deserializer::from_str(&text).next() else { return Ok(Value::Null) };
    let mut tree = serde_yaml::Value::deserialize(first).map_err(malformed)?;
    tree.apply_merge().map_err(malformed)?;
    let tree = serde_json::to_value(tree).ok();
    let is_config = |tree: &Value| {
        tree.is_null() || (tree.is_object() && tree["kind"].as_str().is_none_or(|kind| kind == "Config"))
    };
    tree.filter(is_config).ok_or("is not a kubeconfig".into())
}

fn name_in(value: &Value) -> Option<String> {
    value.as_str().map(String::from).or(value.as_number().map(ToString::to_string)).filter(|name| !name.is_empty())
}

fn make_absolute(path: Option<&mut Value>, folder: &Path) {
    if let Some(Value::String(path)) = path {
        *path = folder.join(&path).to_string_lossy().into();
    }
}

/// Go reads YAML 1.1, which has more words for them.
fn make_boolean(value: Option<&mut Value>) {
    let Some(value) = value else { return };
    match value.as_str().map(str::to_ascii_lowercase).as_deref() {
        Some("y" | "yes" | "on") => *value = true.into(),
        Some("n" | "no" | "off") => *value = false.into(),
        _ => {}
    }
}

fn refuse_file_beside_data(entry: NamedSection) -> Result<NamedSection, String> {
    let has = |key: &str| entry.settings.contains_key(key);
    match PATH_KEYS.into_iter().find(|key| has(key) && has(&format!("{key}-data"))) {
        Some(key) => Err(format!("`{}` has both `{key}` and `{key}-data`", entry.name)),
        None => Ok(entry),
    }
}

impl Merged {
    fn add(&mut self, file: &Path) -> Result<(), String> {
        let tree = parse(file)?;
        let absolute = std::path::absolute(file).map_err(|error| error.to_string())?;
        let folder = absolute.parent().unwrap_or(&absolute);
        self.current = self.current.take().or(name_in(&tree["current-context"]));
        for kind in ["cluster", "user", "context"] {
            let list = &tree[format!("{kind}s")];
            if !list.is_array() && !list.is_null() {
                return Err(format!("`{kind}s` is not a list"));
            }
            let mut names = BTreeSet::new();
            for item in list.as_array().into_iter().flatten() {
                let name = name_in(&item["name"]).unwrap_or_default();
                if !names.insert(name.clone()) {
                    return Err(format!("two {kind}s are called `{name}`"));
                }
                let mut settings = item[kind].as_object().cloned().unwrap_or_default();
                settings.retain(|_, value| !value.is_null() && value != "");
                PATH_KEYS.into_iter().for_each(|key| make_absolute(settings.get_mut(key), folder));
                BOOLEAN_KEYS.into_iter().for_each(|key| make_boolean(settings.get_mut(key)));
                make_boolean(settings.get_mut("exec").and_then(|exec| exec.get_mut("provideClusterInfo")));
                // A bare name is looked for on PATH.
                let plugin = settings.get_mut("exec").and_then(|exec| exec.get_mut("command"));
                make_absolute(plugin.filter(|name| name.as_str().is_some_and(|name| name.contains('/'))), folder);
                let origin = format!("{}: {kind} `{name}`", file.display());
                self.entries.entry((kind, name.clone())).or_insert(NamedSection {
                    name,
                    settings,
                    origin,
                    file: absolute.clone(),
                });
            }
        }
        Ok(())
    }

    fn names(&self, kind: &str) -> Vec<&str> {
        self.entries.keys().filter(|(its_kind, _)| *its_kind == kind).map(|(_, name)| &**name).collect()
    }

    fn find(&self, kind: &'static str, name: &str) -> Result<NamedSection, String> {
        let found = self.entries.get(&(kind, name.into())).cloned();
        found.ok_or_else(|| format!("no {kind} called `{name}`; {}", suggest(name, &self.names(kind))))
    }

    fn resolve(&self, wanted: Option<&str>) -> Result<Context, String> {
        let unchosen = || {
            format!(
                "there is no `current-context`, so set one, or give exec, matrix or shrink --context; {}",
                suggest("", &self.names("context"))
            )
        };
        let context = self.find("context", wanted.or(self.current.as_deref()).ok_or_else(unchosen)?)?;
        let reference = |key| context.settings.get(key).and_then(name_in);
        let cluster = reference("cluster").ok_or_else(|| format!("context `{}` names no cluster", context.name))?;
        // client-go too goes on without credentials if the user is not defined.
        let user = reference("user").and_then(|name| self.find("user", &name).ok());
        Ok(Context {
            cluster: refuse_file_beside_data(self.find("cluster", &cluster)?)?,
            user: refuse_file_beside_data(user.unwrap_or_else(|| NamedSection::named("anonymous")))?,
            namespace: reference("namespace"),
            name: context.name,
        })
    }
}
