//! Finds and reads what the user has named: files, folders of them, or what is built in.

use std::path::{Path, PathBuf};

use crate::Error;
use crate::rules::catalog;
use crate::rules::document::{Invalid, Source, documents_in, suggest};
use crate::rules::plan::{Deployment, Plan, name_after};

/// Puts the YAML and JSON files of a folder, in name order, in the place of the folder.
fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() { files.extend(some_documents_in(path)?) } else { files.push(path.clone()) }
    }
    Ok(files)
}

fn some_documents_in(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let files = documents_in(folder).map_err(|error| Error::bad_input(format!("{}: {error}", folder.display())))?;
    if files.is_empty() {
        Err(Error::bad_input(format!("{}: holds no .yaml, .yml or .json file", folder.display())))
    } else {
        Ok(files)
    }
}

/// A file of that name comes before what is built in.
pub fn open(path: &Path) -> Result<Source, Invalid> {
    let Some(name) = path.to_str().filter(|name| !path.exists() && !name.contains(['/', '.'])) else {
        return Source::read(path);
    };
    let names: Vec<&str> = catalog::all().map(|entry| entry.name).collect();
    let unknown = || Invalid::of_file(name, format!("is neither a file nor built in; {}", suggest(name, &names)));
    catalog::find(name).ok_or_else(unknown)?.source()
}

/// Reads every file, so that one run shows the mistakes of all.
pub fn read_all<T>(
    paths: &[PathBuf],
    mut read: impl FnMut(&Path, &Source) -> Result<T, Invalid>,
) -> Result<Vec<T>, Error> {
    let mut mistakes = Vec::new();
    let values = expand(paths)?
        .iter()
        .filter_map(|path| {
            open(path).and_then(|source| read(path, &source)).map_err(|invalid| mistakes.push(invalid.to_string())).ok()
        })
        .collect();
    if mistakes.is_empty() { Ok(values) } else { Err(Error::bad_input(mistakes.join("\n"))) }
}

/// Things are named after their files, and told apart by those names.
pub fn require_distinct<'a>(kind: &str, names: impl Iterator<Item = &'a String>) -> Result<(), Error> {
    let mut seen = std::collections::HashSet::new();
    match names.into_iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(Error::bad_input(format!("two {kind}s are called `{name}`, after their files; rename one"))),
        None => Ok(()),
    }
}

/// Each with its name.
pub fn read_plans(paths: &[PathBuf], deployment: &Deployment) -> Result<Vec<(String, Plan)>, Error> {
    let plans = read_all(paths, |path, source| Ok((name_after(path), Plan::from_source(source, Some(deployment))?)))?;
    require_distinct("plan", plans.iter().map(|(name, _)| name)).map(|()| plans)
}
