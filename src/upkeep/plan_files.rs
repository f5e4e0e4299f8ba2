//! Follows the files and folders that plans were loaded from.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use crate::document::{Source, documents_in};
use crate::engine::PlanState;
use crate::plan::{Plan, name_after};
use crate::proxy::Control;
use crate::renewable::{Settling, Stamp};

pub struct PlanFiles {
    folders: Vec<PathBuf>,
    files: BTreeMap<PathBuf, Followed>,
}

struct Followed {
    stamp: Settling<Option<Stamp>>,
    /// It was named by itself, and so is waited for when it has gone.
    is_named: bool,
    /// What it last meant. That is kept while the file is away, if somebody else had lifted the plan.
    plan: Option<Plan>,
}

fn read(path: &Path, control: Option<&Control>) -> Result<Plan, String> {
    let plan =
        Source::read(path).and_then(|source| Plan::from_source(&source, control.map(|control| &*control.deployment)));
    // Its later lines quote the file, which may be no plan at all.
    plan.map_err(|invalid| invalid.to_string().lines().next().unwrap_or_default().into())
}

impl PlanFiles {
    /// Called before the plans are first loaded, so that no edit falls between. Pipes and built-in names are left out.
    pub fn new(paths: &[PathBuf]) -> Self {
        let (folders, named): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(|path| path.is_dir());
        let found = folders.iter().flat_map(|folder| documents_in(folder).unwrap_or_default());
        let files = named.iter().cloned().chain(found).filter_map(|path| {
            let (stamp, is_named) = (Settling::new(Some(Stamp::of(&path)?)), named.contains(&path));
            Some((path.clone(), Followed { stamp, is_named, plan: read(&path, None).ok() }))
        });
        Self { files: files.collect(), folders }
    }

    /// Acts on what has changed, and gives each such file with a remark or an error.
    pub async fn catch_up(&mut self, control: &Control) -> Vec<(PathBuf, Result<&'static str, String>)> {
        let listings = self.folders.iter().map(|folder| documents_in(folder));
        for path in listings.flat_map(io::Result::unwrap_or_default) {
            self.files.entry(path).or_insert(Followed { stamp: Settling::new(None), is_named: false, plan: None });
        }
        let stamped = self.files.iter_mut().map(|(path, file)| (Stamp::of(path), path, file));
        let changed = stamped.filter_map(|(stamp, path, file)| {
            file.stamp.has_changed_to(stamp).then(|| (stamp.is_some(), path.clone()))
        });
        // Those that have gone come first, since a new file may take over a name.
        let (mut changed, mut results): (Vec<_>, _) = (changed.collect(), Vec::new());
        changed.sort();
        for (exists, path) in changed {
            let result = if exists { self.load(&path, control).await } else { self.lift(&path, control).await };
            results.push((path, result));
        }
        self.files.retain(|path, file| {
            let is_remembered = file.plan.is_some() && control.status(&name_after(path)).is_ok();
            file.is_named || is_remembered || !file.stamp.rests_at(&None)
        });
        results
    }

    async fn load(&mut self, path: &Path, control: &Control) -> Result<&'static str, String> {
        let (name, plan) = (name_after(path), read(path, Some(control))?);
        let has_name = |(other, file): &(&PathBuf, &Followed)| {
            *other != path && file.plan.is_some() && name_after(other) == name && other.exists()
        };
        if let Some((other, _)) = self.files.iter().find(has_name) {
            return Err(format!("{} is also called `{name}`; rename one", other.display()));
        }
        // A file that is only written again must not bring back what a person or a guard has lifted or refused.
        let Some(file) = self.files.get_mut(path).filter(|file| file.plan.as_ref() != Some(&plan)) else {
            return Ok(if is_active(&name, control) {
                ", which means the same"
            } else {
                "; it means the same, so its plan stays lifted"
            });
        };
        file.plan = Some(plan.clone());
        control.load(&name, plan).await.map(|_| "").map_err(|error| error.to_string())
    }

    async fn lift(&mut self, path: &Path, control: &Control) -> Result<&'static str, String> {
        let name = name_after(path);
        if self.files.get_mut(path).and_then(|file| file.plan.take_if(|_| is_active(&name, control))).is_some() {
            control.delete(&name).await.ok();
        }
        Ok(", which has gone")
    }
}

fn is_active(name: &str, control: &Control) -> bool {
    control.status(name).is_ok_and(|plan| plan.state == PlanState::Active)
}
