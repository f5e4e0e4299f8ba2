//! The YAML files of a repository.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::InitError;
use crate::rules::document::{decode, documents_in};

const MAX_DEPTH: usize = 4;
const MAX_FILES: usize = 2000;
const MAX_FILE_BYTES: u64 = 32 << 20;
/// What is in these is not the operator's, or not meant to be installed.
const OTHERS: [&str; 6] = ["vendor", "node_modules", "testdata", "test", "tests", "e2e-tests"];

pub struct Repository {
    pub root: PathBuf,
    /// Those nearest to the root first.
    pub files: Vec<PathBuf>,
}

impl Repository {
    pub fn open(root: &Path) -> Result<Self, InitError> {
        let unreadable = |error: std::io::Error| InitError::Unreadable { path: root.into(), cause: error.to_string() };
        let mut files = documents_in(root).map_err(unreadable)?;
        let mut level = vec![root.to_owned()];
        for _ in 0..MAX_DEPTH {
            level = level.iter().flat_map(|folder| folders_in(folder)).take(MAX_FILES).collect();
            files.extend(level.iter().flat_map(|folder| documents_in(folder).unwrap_or_default()).take(MAX_FILES));
        }
        files.truncate(MAX_FILES);
        Ok(Self { root: root.into(), files })
    }

    /// The objects of each file that has all of these words. Templates, which do not parse, are left out.
    pub fn files_with(&self, words: &[&str]) -> impl Iterator<Item = (&PathBuf, Vec<Value>)> {
        self.files.iter().filter_map(move |path| {
            let text = read_text(path).ok().filter(|text| words.iter().all(|word| text.contains(word)))?;
            Some((path, parse(&text, path).ok()?))
        })
    }
}

/// Links are not followed.
fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let is_own = |entry: &std::fs::DirEntry| {
        let name = entry.file_name();
        let is_helm_template = name == "templates" && folder.join("Chart.yaml").exists();
        let is_other =
            is_helm_template || name.as_encoded_bytes().starts_with(b".") || OTHERS.iter().any(|other| name == *other);
        !is_other && entry.file_type().is_ok_and(|kind| kind.is_dir())
    };
    let mut found: Vec<PathBuf> =
        folder.read_dir().into_iter().flatten().flatten().filter(is_own).map(|entry| entry.path()).collect();
    found.sort();
    found
}

fn read_text(path: &Path) -> Result<String, InitError> {
    let unreadable = |cause: String| InitError::Unreadable { path: path.into(), cause };
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| unreadable(error.to_string()))? as u64 > MAX_FILE_BYTES {
        return Err(unreadable("it is larger than the limit of 32 MiB".into()));
    }
    decode(&bytes).map_err(|problem| unreadable(problem.message))
}

pub fn read_objects(path: &Path) -> Result<Vec<Value>, InitError> {
    parse(&read_text(path)?, path)
}

/// A `List` stands for its items.
pub fn parse(text: &str, path: &Path) -> Result<Vec<Value>, InitError> {
    let mut objects = Vec::new();
    for document in serde_yaml::Deserializer::from_str(text) {
        let parsed = serde_yaml::Value::deserialize(document)
            .and_then(|mut yaml| yaml.apply_merge().and_then(|()| Value::deserialize(yaml)));
        let mut object =
            parsed.map_err(|error| InitError::Unreadable { path: path.into(), cause: error.to_string() })?;
        match object.get_mut("items").and_then(Value::as_array_mut) {
            Some(items) => objects.append(items),
            None => objects.extend(Some(object).filter(|object| object["kind"].is_string())),
        }
    }
    Ok(objects)
}
