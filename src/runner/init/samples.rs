//! The objects that a workload creates.

use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::manifests::{Definition, Manifests, group_and_version};
use super::repository::{Repository, read_objects};
use super::{InitError, change};
use crate::lab::{items, text};

/// Each is in every step of every trial.
const MAX_SAMPLES: usize = 6;

pub struct Sample<'a> {
    pub definition: Definition<'a>,
    pub object: Value,
    /// `None` outside of any.
    pub namespace: Option<String>,
    /// `None` for one that is made up.
    pub file: Option<PathBuf>,
    /// Its file can be applied as it is. Otherwise it stands in the workload, without what else that holds.
    pub is_complete: bool,
    /// A merge patch.
    pub patch: Value,
}

impl fmt::Display for Sample<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = self.file.as_ref().map_or("made up".into(), |file| file.display().to_string());
        write!(f, "{} {} ({source})", self.definition.kind(), self.name())
    }
}

impl<'a> Sample<'a> {
    fn new(definition: Definition<'a>, mut object: Value, file: Option<&Path>, manifests: &Manifests) -> Self {
        // kubebuilder's scaffold has only a comment there, which the apiserver takes for no spec at all.
        let is_complete = object["spec"].is_object() && object["metadata"]["name"].is_string();
        if !object["spec"].is_object() {
            object["spec"] = json!({});
        }
        if !object["metadata"]["name"].is_string() {
            let mut metadata = object["metadata"].as_object().cloned().unwrap_or_default();
            metadata.insert("name".into(), "sample".into());
            object["metadata"] = metadata.into();
        }
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(manifests.watched_namespace());
        Self {
            namespace: definition.is_namespaced().then(|| namespace.into()),
            patch: change::patch_for(&object["spec"], definition.schema_of_spec(group_and_version(&object).1)),
            file: file.map(Path::to_owned),
            is_complete: is_complete && file.is_some(),
            definition,
            object,
        }
    }

    pub fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }
}

fn in_file<'a>(path: &Path, objects: Vec<Value>, manifests: &'a Manifests) -> Vec<Sample<'a>> {
    let definition_of = |object: &Value| manifests.definitions().find(|definition| definition.defines(object));
    let own: Vec<_> = objects.into_iter().filter_map(|object| Some((definition_of(&object)?, object))).collect();
    let mut samples: Vec<_> =
        own.into_iter().map(|(definition, object)| Sample::new(definition, object, Some(path), manifests)).collect();
    let is_complete = samples.iter().all(|sample| sample.is_complete);
    samples.iter_mut().for_each(|sample| sample.is_complete = is_complete);
    samples
}

/// A file is applied whole, with whatever else it holds, such as a Secret. So its other samples are used too.
fn with_neighbours<'a>(chosen: Vec<Sample<'a>>, manifests: &'a Manifests) -> Vec<Sample<'a>> {
    let mut all: Vec<Sample> = Vec::new();
    for sample in chosen {
        let file = sample.file.clone().filter(|_| sample.is_complete);
        let whole = file.and_then(|file| Some(in_file(&file, read_objects(&file).ok()?, manifests)));
        let is_new =
            |it: &Sample| !all.iter().any(|other| other.definition.defines(&it.object) && other.name() == it.name());
        let new: Vec<Sample> = whole.unwrap_or_else(|| vec![sample]).into_iter().filter(is_new).collect();
        all.extend(new);
    }
    all
}

fn is_among_samples(path: &Path) -> bool {
    path.parent().is_some_and(|folder| folder.ends_with("samples"))
}

pub fn find<'a>(
    repository: &Repository,
    manifests: &'a Manifests,
    given: &[PathBuf],
) -> Result<Vec<Sample<'a>>, InitError> {
    let kinds = || manifests.definitions().map(Definition::kind).collect::<Vec<_>>().join(", ");
    let mut samples = Vec::new();
    for path in given {
        let found = in_file(path, read_objects(path)?, manifests);
        if found.is_empty() {
            return Err(InitError::ForeignSample { path: path.clone(), kinds: kinds() });
        }
        samples.extend(found);
    }
    if given.is_empty() {
        // A broken one must not pass for none.
        repository
            .files
            .iter()
            .filter(|path| is_among_samples(path))
            .try_for_each(|path| read_objects(path).map(drop))?;
        samples = with_neighbours(look_for(repository, manifests), manifests);
    }
    if samples.is_empty() { Err(InitError::NoSample(kinds())) } else { Ok(samples) }
}

/// One of each kind from a folder of samples. Elsewhere, kinds such as backups need others first, so it is just one.
fn look_for<'a>(repository: &Repository, manifests: &'a Manifests) -> Vec<Sample<'a>> {
    let mut found = Vec::new();
    for definition in manifests.definitions() {
        let rank = |(path, sample): &(&PathBuf, Sample)| {
            let is_stored_version = group_and_version(&sample.object).1 == definition.stored_version();
            (!is_among_samples(path), path.components().count(), !is_stored_version, sample.object.to_string().len())
        };
        let words = [definition.kind(), definition.group()];
        let files = repository.files_with(&words).filter(|(path, _)| !manifests.paths.contains(path));
        let all =
            files.flat_map(|(path, objects)| in_file(path, objects, manifests).into_iter().map(move |it| (path, it)));
        found.extend(all.filter(|(_, sample)| definition.defines(&sample.object)).min_by_key(rank));
    }
    if found.iter().any(|(path, _)| is_among_samples(path)) {
        let samples = found.into_iter().filter(|(path, _)| is_among_samples(path));
        return samples.map(|(_, sample)| sample).take(MAX_SAMPLES).collect();
    }
    let nearest = found.into_iter().min_by_key(|(path, _)| path.components().count()).map(|(_, sample)| sample);
    nearest
        .or_else(|| manifests.definitions().find_map(|definition| made_up(definition, manifests)))
        .into_iter()
        .collect()
}

/// Only of a kind that requires no field.
fn made_up<'a>(definition: Definition<'a>, manifests: &Manifests) -> Option<Sample<'a>> {
    let version = definition.stored_version();
    let object = json!({"apiVersion": format!("{}/{version}", definition.group()), "kind": definition.kind()});
    let requires_nothing = items(&definition.schema_of_spec(version)["required"]).next().is_none();
    requires_nothing.then(|| Sample::new(definition, object, None, manifests))
}
