//! Follows the files and folders that plans were loaded from.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::proxy::Control;
use crate::proxy::reloadable::{Settling, Stamp};
use crate::rules::document::{Source, documents_in};
use crate::rules::engine::{EngineError, LoadOptions, PlanState};
use crate::rules::plan::{Plan, name_after};

#[derive(Default)]
pub struct PlanFiles {
    folders: Vec<PathBuf>,
    files: BTreeMap<PathBuf, Followed>,
    /// Plans that start once the guards hold, each with the time when it was read.
    waiting: BTreeMap<String, (Plan, Duration)>,
    has_control_api: bool,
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
    pub fn new(paths: &[PathBuf], has_control_api: bool) -> Self {
        let (folders, named): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(|path| path.is_dir());
        let found = folders.iter().flat_map(|folder| documents_in(folder).unwrap_or_default());
        let files = named.iter().cloned().chain(found).filter_map(|path| {
            let stamp = Settling::new(Some(Stamp::of(&path)?));
            let is_named = named.contains(&path);
            Some((path.clone(), Followed { stamp, is_named, plan: read(&path, None).ok() }))
        });
        Self { files: files.collect(), folders, waiting: BTreeMap::new(), has_control_api }
    }

    /// Refuses a plan with a rule that nothing could switch on.
    pub fn check(&self, plan: &Plan) -> Result<(), String> {
        match plan.rules.iter().find(|rule| rule.when.manual && !rule.optional && !self.has_control_api) {
            Some(rule) => Err(format!("rule {} is manual, and without --admin nothing can enable it", rule.name)),
            None => Ok(()),
        }
    }

    /// Loads a plan, or keeps it back while a guard does not hold. Gives a remark on that.
    pub async fn start(&mut self, name: &str, plan: Plan, control: &Control) -> Result<&'static str, String> {
        self.waiting.remove(name);
        control.injector.with_engine(|engine, _| engine.check_room_for(name)).map_err(|error| error.to_string())?;
        if control.failing_guards().is_empty() {
            return control.load(name, plan).await.map(|_| "").map_err(|error| error.to_string());
        }
        self.waiting.insert(name.into(), (plan, control.injector.now()));
        Ok("; its plan waits until the guards hold")
    }

    /// Loads each file as if it had just appeared, and gives those that are refused.
    pub async fn load_all(&mut self, control: &Control) -> Vec<(PathBuf, String)> {
        self.files.values_mut().for_each(|file| file.plan = None);
        let mut refused = Vec::new();
        for path in Vec::from_iter(self.files.keys().cloned()) {
            refused.extend(self.load(&path, control).await.err().map(|problem| (path, problem)));
        }
        refused
    }

    /// A lift that came while a plan waited wins.
    async fn start_waiting(&mut self, control: &Control) {
        while control.failing_guards().is_empty()
            && let Some((name, (plan, read_at))) = self.waiting.pop_first()
        {
            let options = LoadOptions { asked_at: Some(read_at), ..LoadOptions::default() };
            match control.load_with(&name, plan, options).await {
                Ok(_) => {}
                Err(EngineError::Overtaken(_)) => {
                    control.injector.journal().notice(&format!("{name} was lifted while it waited"))
                }
                Err(error) => control.injector.journal().warn(&format!("{name} does not start: {error}")),
            }
        }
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
        let mut changed: Vec<_> = changed.collect();
        let mut results = Vec::new();
        changed.sort();
        for (exists, path) in changed {
            let result = if exists { self.load(&path, control).await } else { self.lift(&path, control).await };
            results.push((path, result));
        }
        self.files.retain(|path, file| {
            let is_remembered = file.plan.is_some() && control.status(&name_after(path)).is_ok();
            file.is_named || is_remembered || !file.stamp.rests_at(&None)
        });
        self.start_waiting(control).await;
        results
    }

    async fn load(&mut self, path: &Path, control: &Control) -> Result<&'static str, String> {
        let name = name_after(path);
        let plan = read(path, Some(control))?;
        self.check(&plan)?;
        let has_name = |(other, file): &(&PathBuf, &Followed)| {
            *other != path && file.plan.is_some() && name_after(other) == name && other.exists()
        };
        if let Some((other, _)) = self.files.iter().find(has_name) {
            return Err(format!("{} is also called `{name}`; rename one", other.display()));
        }
        // A file that is only written again must not bring back what a person or a guard has lifted or refused.
        let Some(file) = self.files.get_mut(path).filter(|file| file.plan.as_ref() != Some(&plan)) else {
            return Ok(if self.waiting.contains_key(&name) || is_active(&name, control) {
                ", which means the same"
            } else {
                "; it means the same, so its plan stays lifted"
            });
        };
        file.plan = Some(plan.clone());
        self.start(&name, plan, control).await
    }

    async fn lift(&mut self, path: &Path, control: &Control) -> Result<&'static str, String> {
        let name = name_after(path);
        // A file that was refused has no plan, and its name may be another file's.
        if let Some(file) = self.files.get_mut(path).filter(|file| file.plan.is_some())
            && (self.waiting.remove(&name).is_some() || is_active(&name, control))
        {
            file.plan = None;
            control.delete(&name).await.ok();
        }
        Ok(", which has gone")
    }
}

fn is_active(name: &str, control: &Control) -> bool {
    control.status(name).is_ok_and(|plan| plan.state == PlanState::Active)
}
