//! The objects that a lab stores, as lines that can be compared from one run to the next.

mod fields;
mod mask;
mod mirror;

use serde::{Deserialize, Serialize};

pub use fields::Line;
pub use mask::{LEADER_ANNOTATION, MASK_KEYS, Mask, Masks};
pub use mirror::{Change, Mirror, StateError};

use crate::model::Object;
use crate::plan::{Objects, Pattern};

/// Where an object is stored. In a [`Selection`] the last two can hold `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id {
    pub group: String,
    pub resource: String,
    /// Empty outside of any.
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn of(object: &Object) -> Self {
        let Object { group, resource, namespace, name, .. } = object.clone();
        let [group, resource, namespace, name] = [group, resource, namespace, name].map(Option::unwrap_or_default);
        // On the kube link a Namespace counts as being inside itself.
        Self { namespace: if resource == "namespaces" { String::new() } else { namespace }, group, resource, name }
    }

    pub fn object(&self) -> Object {
        let Self { group, resource, namespace, name } = self.clone();
        let namespace = Some(namespace).filter(|namespace| !namespace.is_empty());
        Object { group: Some(group), resource: Some(resource), subresource: None, namespace, name: Some(name) }
    }

    /// Such as `pods` or `databases.example.com`. Kubernetes' own groups go without saying, but it has Events in two.
    pub fn kind(&self) -> String {
        let is_built_in = !self.group.contains('.') || (self.group.ends_with(".k8s.io") && self.resource != "events");
        if is_built_in { self.resource.clone() } else { format!("{}.{}", self.resource, self.group) }
    }

    /// Such as `default/web`.
    pub fn place(&self) -> String {
        if self.namespace.is_empty() { self.name.clone() } else { format!("{}/{}", self.namespace, self.name) }
    }
}

impl std::fmt::Display for Id {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind(), self.place())
    }
}

/// A name under which something is, or once was, stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub id: Id,
    /// The name, with `*` for what the apiserver made up and for uids.
    pub steady_name: String,
    /// Sorted. `None` if it is gone.
    pub lines: Option<Vec<Line>>,
    pub times_created: u64,
}

/// The objects that a check counts.
#[derive(Clone, Debug)]
pub struct Selection {
    pub objects: Objects,
    /// One of its lines must match this.
    pub has: Option<Pattern>,
}

impl Selection {
    pub fn count(&self, entries: &[Entry]) -> u64 {
        let fits =
            |lines: &[Line]| self.has.as_ref().is_none_or(|has| lines.iter().any(|line| has.matches(line.to_string())));
        self.among(entries).filter(|entry| entry.lines.as_deref().is_some_and(fits)).count() as u64
    }

    pub fn creations(&self, entries: &[Entry]) -> u64 {
        self.among(entries).map(|entry| entry.times_created).sum()
    }

    /// What the objects have at the path that `has` asks about.
    pub fn found_instead(&self, entries: &[Entry]) -> Vec<String> {
        let Some(path) = self.has.as_ref().and_then(|has| has.as_str().split('=').next()).map(Pattern::new) else {
            return Vec::new();
        };
        let of = |entry: &Entry| -> Vec<String> {
            let lines = entry.lines.iter().flatten().filter(|line| path.matches(&line.path));
            lines.map(|line| format!("{} has {line}", entry.id.place())).collect()
        };
        self.among(entries).flat_map(of).collect()
    }

    fn among<'a>(&self, entries: &'a [Entry]) -> impl Iterator<Item = &'a Entry> {
        entries.iter().filter(|entry| self.objects.include(&entry.id.object()))
    }
}
