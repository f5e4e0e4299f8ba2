//! What installs an operator, and what that says about the lab that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::InitError;
use super::repository::{Repository, parse, read_objects};
use crate::lab::binaries::{Program, Store};
use crate::lab::{NamespacedName, items, text};
use crate::rules::document::documents_in;
use crate::rules::model::resources::BUILT_IN;

const CRD: &str = "CustomResourceDefinition";
const CERT_MANAGER: &str = "cert-manager.io";
/// A repository that has the first keeps only a part in the second.
const USUAL_KUSTOMIZATIONS: [&str; 3] = ["config/installation", "config/default", "."];
/// To create these makes no object that a controller-manager would act on.
const BOOKKEEPING: [&str; 4] = ["events", "leases", "tokenreviews", "subjectaccessreviews"];

pub struct Manifests {
    /// Files, and folders of files or with a kustomization.
    pub paths: Vec<PathBuf>,
    pub deployment: NamespacedName,
    objects: Vec<Value>,
}

/// A CRD.
#[derive(Clone, Copy)]
pub struct Definition<'a>(&'a Value);

pub fn is_kustomization(path: &Path) -> bool {
    ["kustomization.yaml", "kustomization.yml", "Kustomization"].iter().any(|name| path.join(name).is_file())
}

pub fn group_and_version(object: &Value) -> (&str, &str) {
    text(&object["apiVersion"]).split_once('/').unwrap_or(("", text(&object["apiVersion"])))
}

fn unreadable(path: &Path, error: std::io::Error) -> InitError {
    InitError::Unreadable { path: path.into(), cause: error.to_string() }
}

fn render(path: &Path, store: &Store) -> Result<Vec<Value>, InitError> {
    if !is_kustomization(path) {
        return read_objects(path);
    }
    let kubectl = store.obtain(Program::Kubectl, None)?.path;
    let output = Command::new(kubectl)
        .args(["kustomize", "."])
        .current_dir(path)
        .output()
        .map_err(|error| unreadable(path, error))?;
    if !output.status.success() {
        return Err(InitError::Kustomize {
            path: path.into(),
            output: String::from_utf8_lossy(&output.stderr).trim().into(),
        });
    }
    parse(&String::from_utf8_lossy(&output.stdout), path)
}

impl Manifests {
    pub fn find(repository: &Repository, given: &[PathBuf], store: &Store) -> Result<Self, InitError> {
        if !given.is_empty() {
            let mut parts = Vec::new();
            for path in given {
                let is_plain_folder = path.is_dir() && !is_kustomization(path);
                let paths = if is_plain_folder {
                    documents_in(path).map_err(|error| unreadable(path, error))?
                } else {
                    vec![path.clone()]
                };
                for path in paths {
                    parts.push((render(&path, store)?, path));
                }
            }
            return Self::of_parts(parts);
        }
        let usual = USUAL_KUSTOMIZATIONS.iter().map(|folder| repository.root.join(folder));
        for folder in usual.filter(|folder| is_kustomization(folder)) {
            if let Ok(found) = Self::new(vec![folder.clone()], render(&folder, store)?) {
                return Ok(found);
            }
        }
        let mut bundles = repository.files_with(&[CRD, "Deployment"]);
        let bundle = bundles.find_map(|(path, objects)| Self::new(vec![path.clone()], objects).ok());
        let beside_a_crd = || repository.files_with(&[CRD]).find_map(|(path, _)| Self::in_folder(path.parent()?));
        bundle.or_else(beside_a_crd).ok_or_else(|| InitError::NoManifests(repository.root.clone()))
    }

    fn in_folder(folder: &Path) -> Option<Self> {
        let read = |path: PathBuf| Some((read_objects(&path).ok()?, path));
        Self::of_parts(documents_in(folder).ok()?.into_iter().filter_map(read).collect()).ok()
    }

    /// Each is a path's objects. The files of samples are left out.
    fn of_parts(mut parts: Vec<(Vec<Value>, PathBuf)>) -> Result<Self, InitError> {
        let all = Self::new(Vec::new(), parts.iter().flat_map(|(objects, _)| objects.clone()).collect())?;
        let has = |objects: &[Value], kind: &str| objects.iter().any(|object| object["kind"] == kind);
        let has_sample =
            |objects: &[Value]| objects.iter().any(|object| all.definitions().any(|it| it.defines(object)));
        parts.retain(|(objects, _)| {
            !objects.is_empty() && (!has_sample(objects) || has(objects, CRD) || has(objects, "Deployment"))
        });
        // A namespace has to come before what is in it.
        parts.sort_by_key(|(objects, _)| !has(objects, "Namespace"));
        let (objects, paths): (Vec<_>, _) = parts.into_iter().unzip();
        Self::new(paths, objects.concat())
    }

    fn new(paths: Vec<PathBuf>, objects: Vec<Value>) -> Result<Self, InitError> {
        let is_operator = |object: &&Value| {
            ["operator", "controller"].iter().any(|word| text(&object["metadata"]["name"]).contains(word))
        };
        let mut deployments = objects.iter().filter(|object| object["kind"] == "Deployment");
        let chosen = deployments.clone().find(is_operator).or(deployments.next());
        let metadata = &chosen.ok_or(InitError::Lacks("Deployment"))?["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or("default").into();
        let found =
            Self { deployment: NamespacedName { namespace, name: text(&metadata["name"]).into() }, paths, objects };
        if found.definitions().next().is_none() { Err(InitError::Lacks("CRD")) } else { Ok(found) }
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |object| object["kind"] == kind)
    }

    pub fn definitions(&self) -> impl Iterator<Item = Definition<'_>> {
        self.all(CRD).map(Definition)
    }

    pub fn has_namespace(&self, name: &str) -> bool {
        ["default", "kube-system", "kube-public", "kube-node-lease"].contains(&name)
            || self.all("Namespace").any(|it| it["metadata"]["name"] == name)
    }

    pub fn needs_cert_manager(&self) -> bool {
        self.objects.iter().any(|object| group_and_version(object).0 == CERT_MANAGER)
    }

    /// The last release that takes them, if the current one does not.
    pub fn last_kubernetes(&self) -> Option<&'static str> {
        self.all(CRD).any(|definition| group_and_version(definition).1 == "v1beta1").then_some("1.21.2")
    }

    /// The group and kind of objects that are for some other operator, such as a ServiceMonitor, with their versions.
    pub fn foreign_kinds(&self) -> BTreeMap<(&str, &str), BTreeSet<&str>> {
        let is_served = |group: &str| {
            !group.contains('.')
                || BUILT_IN.iter().any(|resource| resource.group == group)
                || group == CERT_MANAGER
                || self.definitions().any(|definition| definition.group() == group)
        };
        let mut kinds = BTreeMap::<_, BTreeSet<_>>::new();
        for object in &self.objects {
            let (group, version) = group_and_version(object);
            if !is_served(group) {
                kinds.entry((group, text(&object["kind"]))).or_default().insert(version);
            }
        }
        kinds
    }

    /// Whether its roles let it make objects of other kinds than its own, which a controller-manager runs or collects.
    pub fn creates_objects(&self) -> bool {
        let has = |list: &Value, word: &str| items(list).any(|item| item == word || item == "*");
        let is_for_election = |role: &&Value| text(&role["metadata"]["name"]).contains("leader-election");
        let is_own =
            |rule: &Value| self.definitions().any(|it| items(&rule["apiGroups"]).all(|group| group == it.group()));
        let roles = self.all("Role").chain(self.all("ClusterRole")).filter(|role| !is_for_election(role));
        roles.flat_map(|role| items(&role["rules"])).any(|rule| {
            has(&rule["verbs"], "create")
                && !is_own(rule)
                && items(&rule["resources"]).any(|resource| !BOOKKEEPING.contains(&text(resource)))
        })
    }

    /// Where a sample has to be for the operator to see it.
    pub fn watched_namespace(&self) -> &str {
        let deployment = self.all("Deployment").filter(|it| it["metadata"]["name"] == *self.deployment.name);
        let containers = deployment.flat_map(|it| items(&it["spec"]["template"]["spec"]["containers"]));
        let setting =
            containers.flat_map(|it| items(&it["env"])).find(|variable| variable["name"] == "WATCH_NAMESPACE");
        let named = setting.and_then(|it| text(&it["value"]).split(',').next()).filter(|name| !name.is_empty());
        let is_confined =
            setting.is_some_and(|it| it["valueFrom"].is_object()) || self.all("ClusterRoleBinding").next().is_none();
        named.unwrap_or(if is_confined { &self.deployment.namespace } else { "default" })
    }
}

impl<'a> Definition<'a> {
    pub fn group(self) -> &'a str {
        text(&self.0["spec"]["group"])
    }

    pub fn kind(self) -> &'a str {
        text(&self.0["spec"]["names"]["kind"])
    }

    pub fn plural(self) -> &'a str {
        text(&self.0["spec"]["names"]["plural"])
    }

    pub fn is_namespaced(self) -> bool {
        self.0["spec"]["scope"] != "Cluster"
    }

    pub fn defines(self, object: &Value) -> bool {
        object["kind"] == self.kind() && group_and_version(object).0 == self.group()
    }

    pub fn stored_version(self) -> &'a str {
        let stored = items(&self.0["spec"]["versions"]).find(|version| version["storage"] == true);
        text(stored.map_or(&self.0["spec"]["version"], |version| &version["name"]))
    }

    pub fn schema_of_spec(self, version: &str) -> &'a Value {
        let found = items(&self.0["spec"]["versions"]).find(|it| it["name"] == version && it["schema"].is_object());
        &found.map_or(&self.0["spec"]["validation"], |it| &it["schema"])["openAPIV3Schema"]["properties"]["spec"]
    }
}
