//! The objects that a lab stores, as lines that can be compared from one run to the next.

mod fields;
mod garbage;
mod has;
mod mask;
mod mirror;
mod secrets;

use bytes::Bytes;
pub use fields::{CONDITIONS, Line, REPEATED_CONDITIONS};
pub use has::Has;
pub use mask::{LEADER_ANNOTATION, MASK_KEYS, Mask, Masks};
pub use mirror::{Change, Mirror, StateError};
pub use secrets::Secrets;
use serde::{Deserialize, Serialize};

use crate::rules::model::Object;
use crate::rules::plan::{Objects, Pattern};

/// What a string takes in memory beside its text.
const STRING_COST: usize = 40;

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

    /// All objects of its resource.
    pub fn collection(&self) -> Self {
        Self { namespace: String::new(), name: String::new(), ..self.clone() }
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
#[derive(Clone, Debug, Default)]
pub struct StoredObject {
    pub id: Id,
    /// The name, with `*` for what the apiserver made up and for uids.
    pub steady_name: String,
    /// Normalised and sorted. `None` if it is gone.
    pub lines: Option<Vec<Line>>,
    /// Just as it is stored.
    pub json: Bytes,
    /// Of its last write.
    pub revision: i64,
    pub times_created: u64,
}

/// The objects that a check counts.
#[derive(Clone, Debug)]
pub struct Selection {
    pub objects: Objects,
    pub has: Option<Has>,
}

impl Selection {
    pub fn count(&self, entries: &[StoredObject]) -> u64 {
        let fits =
            |entry: &&StoredObject| entry.lines.is_some() && self.has.as_ref().is_none_or(|has| has.holds_for(entry));
        among(&self.objects, entries).filter(fits).count() as u64
    }

    pub fn creations(&self, entries: &[StoredObject]) -> u64 {
        among(&self.objects, entries).map(|entry| entry.times_created).sum()
    }

    /// What the objects have at the path that `has` asks about.
    pub fn found_instead(&self, entries: &[StoredObject], secrets: &Secrets) -> impl Iterator<Item = String> {
        among(&self.objects, entries).flat_map(|entry| {
            let lines = self.has.iter().flat_map(|has| has.found_in(entry));
            lines.map(|line| format!("{} has {}={}", entry.id.place(), line.path, secrets.quote(&entry.id, &line)))
        })
    }
}

/// A field of some objects.
#[derive(Clone, Debug)]
pub struct FieldSelection {
    pub objects: Objects,
    pub field: Pattern,
}

impl FieldSelection {
    /// Normalised and sorted, so that those of two runs can be compared.
    pub fn lines(&self, entries: &[StoredObject]) -> Vec<Line> {
        let all = among(&self.objects, entries).flat_map(|entry| entry.lines.iter().flatten());
        let mut lines: Vec<Line> = all.filter(|line| self.field.matches(&line.path)).cloned().collect();
        lines.sort();
        lines
    }
}

fn among<'a>(objects: &Objects, entries: &'a [StoredObject]) -> impl Iterator<Item = &'a StoredObject> {
    entries.iter().filter(|entry| objects.include(&entry.id.object()))
}
