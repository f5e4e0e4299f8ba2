//! A plan that a command is run under.

use std::path::{Path, PathBuf};

use crate::Error;
use crate::rules::files;
use crate::rules::plan::{Deployment, Draft, Plan, name_after};

#[derive(Clone)]
pub struct NamedPlan {
    pub name: String,
    pub plan: Plan,
    pub draft: Draft,
    /// A test need not give it a chance to fire, since the user did not ask for this very plan.
    pub is_offered: bool,
}

impl NamedPlan {
    pub(super) fn has_rule(&self, name: &str) -> bool {
        self.plan.rules.iter().any(|rule| rule.name == name)
    }

    /// From files, folders or built-in names.
    pub fn read_all(paths: &[PathBuf], deployment: &Deployment) -> Result<Vec<Self>, Error> {
        let plans = files::read_all(paths, |path, source| {
            let (plan, draft) = Draft::read(source, deployment)?;
            Ok(Self { name: name_after(path), plan, draft, is_offered: false })
        })?;
        files::require_distinct("plan", plans.iter().map(|faults| &faults.name))?;
        Ok(plans)
    }

    pub fn read(path: &Path, deployment: &Deployment) -> Result<Self, Error> {
        match path.is_dir() {
            true => Err(Error::bad_input(format!("{} is a folder; only `matrix` takes several plans", path.display()))),
            false => Ok(Self::read_all(&[path.into()], deployment)?.remove(0)),
        }
    }

    pub fn with_seed(&self, seed: u64) -> Self {
        let mut seeded = self.clone();
        (seeded.plan.seed, seeded.draft.seed) = (Some(seed), Some(seed));
        seeded
    }
}
