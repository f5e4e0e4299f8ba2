//! What is left out when states are compared, and when a cluster is watched for becoming idle.

use super::Id;
use crate::rules::document::{Field, Parsed};
use crate::rules::plan::{Objects, Pattern};

pub const MASK_KEYS: &[&str] = &["group", "resource", "namespace", "name", "field"];

pub const LEADER_ANNOTATION: &str = "metadata.annotations.control-plane.alpha.kubernetes.io/leader";

/// These record how the cluster got where it is, which a fault is bound to change.
const HEARTBEAT_RESOURCES: [&str; 2] = ["events", "leases"];
const BOOKKEEPING_FIELDS: [&str; 7] = [
    "metadata.generation",
    "metadata.resourceVersion",
    "status.*observedGeneration",
    "status.conditions[*].message",
    "metadata.annotations.endpoints.kubernetes.io/last-change-trigger-time",
    "*.targetRef.resourceVersion",
    LEADER_ANNOTATION,
];
/// Each goes to whoever asks first.
const ADDRESS_FIELDS: [&str; 5] = [
    "status.podIP",
    "status.podIPs",
    "subsets[].addresses[].ip",
    "subsets[].notReadyAddresses[].ip",
    "endpoints[].addresses",
];

#[derive(Clone, Debug)]
pub struct Mask {
    objects: Objects,
    /// With none, the whole object.
    fields: Vec<Pattern>,
    /// The fields as the user wrote them.
    written: Vec<String>,
}

impl Mask {
    pub fn read(field: &Field) -> Parsed<Self> {
        let fields = field.fields(MASK_KEYS)?;
        field.require(!field.entries()?.is_empty(), "an empty mask would hide everything")?;
        let paths = fields.or_default("field", |paths| paths.one_or_more(Field::string))?;
        Ok(Self {
            objects: Objects::read(&fields)?,
            fields: paths.iter().flat_map(|path| with_all_below(path)).collect(),
            written: paths,
        })
    }
}

impl std::fmt::Display for Mask {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let fields = if self.written.is_empty() { String::new() } else { format!("{} of ", self.written.join(", ")) };
        write!(f, "{fields}{}", self.objects)
    }
}

fn with_all_below(path: &str) -> [Pattern; 3] {
    ["", ".*", "[*"].map(|below| Pattern::new(&format!("{path}{below}")))
}

/// The user's, and those that always apply.
#[derive(Clone, Debug)]
pub struct Masks(Vec<Mask>);

impl Masks {
    pub fn new(mut own: Vec<Mask>) -> Self {
        let fields = BOOKKEEPING_FIELDS.into_iter().chain(ADDRESS_FIELDS).flat_map(with_all_below).collect();
        own.push(Mask { objects: Objects::default(), fields, written: Vec::new() });
        Self(own)
    }

    pub fn own(&self) -> &[Mask] {
        self.0.split_last().map_or(&[], |(_, own)| own)
    }

    /// Tells which of the object's paths count. `None` if the object does not.
    pub fn of(&self, id: &Id) -> Option<impl Fn(&str) -> bool + use<'_>> {
        let object = id.object();
        let masks: Vec<&Mask> = self.0.iter().filter(|mask| mask.objects.include(&object)).collect();
        let is_hidden = HEARTBEAT_RESOURCES.contains(&&*id.resource) || masks.iter().any(|mask| mask.fields.is_empty());
        (!is_hidden)
            .then_some(move |path: &str| !masks.iter().flat_map(|mask| &mask.fields).any(|field| field.matches(path)))
    }
}
