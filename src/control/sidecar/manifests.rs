//! A stream of manifests, in which only the workloads that change are written anew.

use std::io::Read;

use serde::Deserialize;
use serde_yaml::{Mapping, Value};

use super::pod::{self, Sidecar};
use super::yaml;
use crate::Error;
use crate::rules::document::{Source, decode, suggest};

const MAX_BYTES: u64 = 64 << 20;
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// Each `apiVersion` and `kind` that has a pod, with the way to it.
const WORKLOADS: [(&str, &str, &[&str]); 7] = [
    ("apps/v1", "Deployment", &["spec", "template"]),
    ("apps/v1", "StatefulSet", &["spec", "template"]),
    ("apps/v1", "DaemonSet", &["spec", "template"]),
    ("apps/v1", "ReplicaSet", &["spec", "template"]),
    ("batch/v1", "Job", &["spec", "template"]),
    ("batch/v1", "CronJob", &["spec", "jobTemplate", "spec", "template"]),
    ("v1", "Pod", &[]),
];

pub struct Manifests {
    documents: Vec<Document>,
}

struct Document {
    text: String,
    /// Of a kind that can matter.
    parsed: Option<Value>,
    /// They go just before it, so that they are there for its first pod, and after whatever has made their namespace.
    config_maps: Vec<Value>,
}

/// The names of the workloads. Without any, all.
pub struct Selection(pub Vec<String>);

pub struct Edited {
    pub text: String,
    pub changes: Vec<Change>,
}

pub struct Change {
    /// Such as `deployment/shop`.
    pub workload: String,
    /// The one that has got a sidecar.
    pub container: Option<String>,
    pub config_map: String,
}

/// Parsing no more than this is quick, and has no limit on a CRD's size or depth.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    kind: String,
    metadata: Option<Metadata>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: Value,
}

impl Manifests {
    /// Each input comes with its name.
    pub fn read(inputs: impl IntoIterator<Item = (String, std::io::Result<impl Read>)>) -> Result<Self, Error> {
        let mut documents = Vec::new();
        let mut room = MAX_BYTES;
        for (name, input) in inputs {
            let bad = |problem: String| Error::bad_input(format!("{name}: {problem}"));
            let mut bytes = Vec::new();
            input
                .and_then(|input| input.take(room + 1).read_to_end(&mut bytes))
                .map_err(|error| bad(format!("cannot be read: {error}")))?;
            room = room
                .checked_sub(bytes.len() as u64)
                .ok_or_else(|| bad("the manifests are past the limit of 64 MiB".into()))?;
            for (line, text) in split(&decode(&bytes).map_err(|problem| bad(problem.message))?) {
                let name =
                    if line == 1 { name.clone() } else { format!("{name}, in the document from line {line} on") };
                documents.push(Document::parse(&name, text)?);
            }
        }
        Ok(Self { documents })
    }

    /// Each plan has its name and its text. With any, each workload gets a ConfigMap of them.
    pub fn inject(self, selection: &Selection, sidecar: &Sidecar, plans: &[(String, String)]) -> Result<Edited, Error> {
        let objects = self.documents.iter().flat_map(|document| &document.parsed).flat_map(objects_in);
        let without_token =
            objects.filter(|it| it["kind"] == "ServiceAccount" && yaml::is_false(&it["automountServiceAccountToken"]));
        let without_token = Vec::from_iter(without_token.map(|account| account["metadata"].clone()));
        self.edit(selection, "workload", Some(plans).filter(|plans| !plans.is_empty()), |pod, namespace, change| {
            let account = ["serviceAccountName", "serviceAccount"]
                .into_iter()
                .find_map(|key| pod["spec"][key].as_str())
                .unwrap_or("default");
            // One that names no namespace may be applied to any.
            let is_beside = |other: &Value| other == namespace || other.is_null() || namespace.is_null();
            let mounts_token = !without_token.iter().any(|it| it["name"] == account && is_beside(&it["namespace"]));
            change.container = Some(sidecar.add_to(pod, &change.config_map, mounts_token)?);
            Ok(true)
        })
    }

    pub fn uninject(self, selection: &Selection) -> Result<Edited, Error> {
        self.edit(selection, "workload with the sidecar", Some(&[]), |pod, _, _| Ok(pod::remove_from(pod)))
    }

    /// With `plans`, a changed workload's ConfigMap is replaced by one that has those, if there are any.
    /// `edit_pod` also gets the workload's namespace.
    fn edit(
        mut self,
        Selection(names): &Selection,
        wanted: &str,
        plans: Option<&[(String, String)]>,
        edit_pod: impl Fn(&mut Value, &Value, &mut Change) -> Result<bool, String>,
    ) -> Result<Edited, Error> {
        let (mut changes, mut known) = (Vec::new(), Vec::new());
        for Document { text, parsed, config_maps } in &mut self.documents {
            let Some(parsed) = parsed else { continue };
            let changes_before = changes.len();
            for object in objects_in_mut(parsed) {
                let metadata = object["metadata"].clone();
                let name = metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or_default();
                let workload = format!("{}/{name}", object["kind"].as_str().unwrap_or_default().to_lowercase());
                let Some(pod) = pod_of(object) else { continue };
                known.extend([name.to_owned(), workload.clone()]);
                if !names.is_empty()
                    && !names.iter().any(|wanted| wanted == name || wanted.eq_ignore_ascii_case(&workload))
                {
                    continue;
                }
                let config_map = format!("{}-kubefault", name.trim_end_matches('-'));
                let mut change = Change { workload, container: None, config_map };
                if edit_pod(pod, &metadata["namespace"], &mut change)
                    .map_err(|problem| Error::bad_input(format!("{}: {problem}", change.workload)))?
                {
                    let plans = plans.filter(|plans| !plans.is_empty());
                    config_maps
                        .extend(plans.map(|plans| config_map_of(plans, &change.config_map, &metadata["namespace"])));
                    changes.push(change);
                }
            }
            if changes.len() > changes_before {
                let heading =
                    text.split_inclusive('\n').take_while(|line| line.starts_with('#') || line.trim().is_empty());
                *text = String::from_iter(heading) + &yaml::to_text(parsed);
            }
        }
        if let Some(unknown) = names.iter().find(|name| !known.iter().any(|known| known.eq_ignore_ascii_case(name))) {
            let known = Vec::from_iter(known.iter().skip(1).step_by(2).map(String::as_str));
            return Err(Error::bad_input(format!("there is no workload `{unknown}`; {}", suggest(unknown, &known))));
        } else if changes.is_empty() {
            return Err(Error::bad_input(format!("the manifests have no {wanted}")));
        }
        let is_replaced = |object: &Value| {
            object["kind"] == "ConfigMap"
                && changes.iter().any(|change| object["metadata"]["name"] == *change.config_map)
        };
        self.documents.retain(|document| plans.is_none() || !document.parsed.as_ref().is_some_and(is_replaced));
        let texts = self
            .documents
            .into_iter()
            .flat_map(|it| it.config_maps.into_iter().map(|map| yaml::to_text(&map)).chain([it.text]));
        Ok(Edited { text: Vec::from_iter(texts).join("---\n"), changes })
    }
}

impl Document {
    fn parse(name: &str, text: String) -> Result<Self, Error> {
        let header = serde_yaml::from_str::<Option<Header>>(&text);
        let header =
            header.map_err(|error| Error::bad_input(format!("{name}: not a manifest: {error}")))?.unwrap_or_default();
        let matters = match &*header.kind {
            "List" | "ServiceAccount" => true,
            "ConfigMap" => header.metadata.is_some_and(|metadata| metadata.labels[MANAGED_BY] == "kubefault"),
            kind => WORKLOADS.iter().any(|(_, known, _)| *known == kind),
        };
        let source =
            matters.then(|| Source::from_bytes(name, text.as_bytes())).transpose().map_err(Error::bad_input)?;
        Ok(Self {
            parsed: source.and_then(|source| source.documents().first().map(yaml::from_node)),
            text,
            config_maps: Vec::new(),
        })
    }
}

/// At the lines at which kubectl does. Each comes with the number of its first line.
fn split(text: &str) -> Vec<(usize, String)> {
    let mut documents = vec![(1, String::new())];
    for (number, line) in (1..).zip(text.lines()) {
        let is_separator =
            line.strip_prefix("---").is_some_and(|rest| rest.trim().is_empty() || rest.trim().starts_with('#'));
        match documents.last_mut().filter(|_| !is_separator) {
            Some((_, document)) => document.extend([line, "\n"]),
            None => documents.push((number + 1, String::new())),
        }
    }
    documents.retain(|(_, document)| !document.trim().is_empty());
    documents
}

fn objects_in(document: &Value) -> &[Value] {
    document["items"].as_sequence().map_or(std::slice::from_ref(document), Vec::as_slice)
}

fn objects_in_mut(document: &mut Value) -> &mut [Value] {
    match document["items"].is_sequence() {
        true => document["items"].as_sequence_mut().map_or(&mut [], Vec::as_mut_slice),
        false => std::slice::from_mut(document),
    }
}

fn pod_of(object: &mut Value) -> Option<&mut Value> {
    let (.., way) =
        WORKLOADS.iter().find(|(version, kind, _)| object["apiVersion"] == *version && object["kind"] == *kind)?;
    way.iter().try_fold(object, |holder, key| holder.get_mut(key))
}

fn config_map_of(plans: &[(String, String)], name: &str, namespace: &Value) -> Value {
    let mut config_map = Value::Null;
    config_map["apiVersion"] = "v1".into();
    config_map["kind"] = "ConfigMap".into();
    config_map["metadata"]["name"] = name.into();
    if !namespace.is_null() {
        config_map["metadata"]["namespace"] = namespace.clone();
    }
    config_map["metadata"]["labels"][MANAGED_BY] = "kubefault".into();
    config_map["data"] =
        Mapping::from_iter(plans.iter().map(|(name, text)| (format!("{name}.yaml").into(), text.as_str().into())))
            .into();
    config_map
}
