//! Which of the derived trials the user has asked for.

use super::trial::{Kind, Trial};
use crate::lab::state::Id;
use crate::rules::model::resources;

/// An empty list admits all.
pub struct Filter {
    pub kinds: Vec<Kind>,
    /// As kubectl takes them. A custom resource needs its plural.
    pub resources: Vec<String>,
}

impl Filter {
    pub fn admits(&self, trial: &Trial) -> bool {
        (self.kinds.is_empty() || self.kinds.contains(&trial.kind()))
            && (self.resources.is_empty() || self.resources.iter().any(|name| is_name_of(name, trial.objects())))
    }

    /// Says which resources there are, if one that was asked for has no trial.
    pub fn check(&self, trials: &[Trial]) -> Result<(), String> {
        let is_idle = |name: &&String| !trials.iter().any(|trial| is_name_of(name, trial.objects()));
        let Some(idle) = self.resources.iter().find(is_idle) else { return Ok(()) };
        let mut known: Vec<String> = trials.iter().map(|trial| trial.objects().kind()).collect();
        known.retain(|kind| !kind.is_empty());
        known.sort();
        known.dedup();
        Err(format!("no trial is about the resource `{idle}`; there are trials about {}", known.join(", ")))
    }
}

fn is_name_of(name: &str, id: &Id) -> bool {
    let (resource, group) = name.split_once('.').map_or((name, None), |(resource, group)| (resource, Some(group)));
    let is_alias = resources::by_any_name(resource).is_some_and(|known| known.plural == id.resource);
    (is_alias || resource.eq_ignore_ascii_case(&id.resource)) && group.is_none_or(|group| group == id.group)
}
