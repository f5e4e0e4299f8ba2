//! The text of a workload: install, start, create, change, delete, and create again.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::manifests::{Manifests, group_and_version, is_kustomization};
use super::samples::Sample;
use crate::report::shell_words;

/// The operator's name in the lab.
pub const TARGET: &str = "operator";
const SETTLE: &str = "  - settle: 3s";

/// In JSON, which YAML takes too. A scenario would read `${{` as the start of a variable, and YAML some characters as the end of a line.
fn quoted(value: impl Into<Value>) -> String {
    let escaped = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' => format!("\\u{:04x}", c as u32),
        c => c.into(),
    };
    value.into().to_string().replace("${{", "\\u0024{{").chars().map(escaped).collect()
}

/// As a word of the shell. One in the workload's own folder goes with that wherever it is moved.
fn path_word(path: &Path, folder: &Path) -> String {
    let [path, folder] = [path, folder].map(|it| std::path::absolute(it).unwrap_or_else(|_| it.into()));
    match path.strip_prefix(&folder) {
        Ok(below) => format!("\"$SCENARIO_DIR\"/{}", shell_words([&*below.to_string_lossy()])),
        Err(_) => shell_words([&*path.to_string_lossy()]),
    }
}

fn run_step(anchor: &str, commands: impl IntoIterator<Item = String>) -> String {
    let script = commands.into_iter().collect::<Vec<_>>().join(" &&\n");
    let lines: String = script.lines().map(|line| format!("\n      {line}")).collect();
    format!("  - run: {anchor}|{lines}")
}

fn from_stdin(command: &str, objects: &[Value]) -> String {
    let lines: String = objects.iter().map(|object| quoted(object.clone()) + "\n").collect();
    format!("{command} -f - <<'END'\n{lines}END")
}

/// It takes any object, and nothing acts on those.
fn placeholder_crd(((group, kind), versions): ((&str, &str), BTreeSet<&str>)) -> Value {
    let plural = kind.to_lowercase() + "s";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let stored = versions.first();
    let version = |name| json!({"name": name, "served": true, "storage": Some(name) == stored, "schema": schema});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": Vec::from_iter(versions.iter().map(version))},
    })
}

fn lab(manifests: &Manifests, program: &str) -> Vec<String> {
    let mut lines = vec!["lab:".into()];
    lines.extend(manifests.last_kubernetes().map(|it| format!("  kubernetes: {it} # the last with v1beta1 CRDs")));
    if manifests.creates_objects() {
        lines.extend(["  pods: simulated".into(), "  controllerManagers: [{name: kcm}]".into()]);
    }
    lines.extend(manifests.needs_cert_manager().then(|| "  certManager: simulated".into()));
    lines.extend([
        "  programs:".into(),
        format!("    - name: {TARGET}"),
        format!("      command: '{}'", program.replace('\'', "''")),
        format!("      deployment: {}", quoted(manifests.deployment.to_string())),
        "      start: false".into(),
    ]);
    lines
}

fn installation(manifests: &Manifests, samples: &[Sample], folder: &Path) -> Vec<String> {
    let wanted =
        samples.iter().filter_map(|sample| sample.namespace.as_deref()).chain([&*manifests.deployment.namespace]);
    let missing: BTreeSet<&str> = wanted.filter(|name| !manifests.has_namespace(name)).collect();
    let mut commands: Vec<String> =
        missing.into_iter().map(|name| shell_words(["kubectl", "create", "namespace", name])).collect();
    let wait = "kubectl wait --for=condition=Established crd --all";
    let placeholders: Vec<Value> = manifests.foreign_kinds().into_iter().map(placeholder_crd).collect();
    if !placeholders.is_empty() {
        commands.extend([from_stdin("kubectl create", &placeholders), wait.into()]);
    }
    let apply = |path: &std::path::PathBuf| {
        let flag = if is_kustomization(path) { "-k" } else { "-f" };
        format!("kubectl apply --server-side {flag} {}", path_word(path, folder))
    };
    commands.extend(manifests.paths.iter().map(apply).chain([wait.into()]));
    commands.into_iter().map(|command| run_step("", [command])).collect()
}

fn kubectl(sample: &Sample, words: &[&str]) -> String {
    let namespace = sample.namespace.iter().filter(|name| *name != "default").flat_map(|name| ["-n", name]);
    shell_words(["kubectl"].into_iter().chain(words.iter().copied()).chain(namespace))
}

fn full_name(sample: &Sample) -> String {
    let (group, version) = group_and_version(&sample.object);
    format!("{}.{version}.{group}/{}", sample.definition.plural(), sample.name())
}

/// All at once, so that one which is refused fails the step.
fn creation(samples: &[Sample], folder: &Path) -> Vec<String> {
    let in_namespace = |sample: &Sample| {
        let mut object = sample.object.clone();
        sample.namespace.iter().for_each(|name| object["metadata"]["namespace"] = name.as_str().into());
        object
    };
    let apply = |it: &Sample| {
        Some(format!(
            "{} -f {}",
            kubectl(it, &["apply"]),
            path_word(it.file.as_ref().filter(|_| it.is_complete)?, folder)
        ))
    };
    let inline: Vec<Value> = samples.iter().filter(|sample| !sample.is_complete).map(in_namespace).collect();
    let mut commands: Vec<String> = samples.iter().filter_map(apply).collect();
    commands.dedup();
    commands.extend((!inline.is_empty()).then(|| from_stdin("kubectl create", &inline)));
    commands
}

/// All that stands in its commands without being quoted as JSON.
pub fn names<'a>(manifests: &'a Manifests, samples: &'a [Sample], program: &'a Path) -> impl Iterator<Item = String> {
    let paths = manifests.paths.iter().chain(samples.iter().flat_map(|sample| &sample.file));
    let paths = paths.map(|path| &**path).chain([program]).map(|path| path.to_string_lossy().into());
    let namespaces = samples.iter().flat_map(|sample| sample.namespace.clone());
    paths.chain(samples.iter().map(full_name)).chain(namespaces).chain([manifests.deployment.namespace.clone()])
}

pub fn text(manifests: &Manifests, samples: &[Sample], program: &Path, folder: &Path) -> String {
    let patch = |it: &Sample| kubectl(it, &["patch", &full_name(it), "--type=merge", "-p", &quoted(it.patch.clone())]);
    let delete = |it: &Sample| kubectl(it, &["delete", &full_name(it), "--wait=false"]);
    let is_gone = |it: &Sample| {
        let [group, resource, name] = [it.definition.group(), it.definition.plural(), it.name()].map(quoted);
        format!(
            "  - expect: {{objects: {{group: {group}, resource: {resource}, name: {name}}}, atMost: 0, within: 60s}}"
        )
    };
    let resources = quoted(samples.iter().map(|sample| sample.definition.plural()).collect::<Vec<_>>());
    let mut lines = vec![
        "apiVersion: kubefault/v1".into(),
        "kind: Scenario".into(),
        "description: The samples are created, changed, deleted and created again.".into(),
    ];
    lines.extend(lab(manifests, &path_word(program, folder)));
    lines.push("steps:".into());
    lines.extend(installation(manifests, samples, folder));
    lines.extend([
        format!("  - start: {TARGET}"),
        format!(
            "  - expect: {{calls: {{link: kube, client: {TARGET}, verb: watch, resource: {resources}}}, within: 60s}}"
        ),
        "  # An `expect` on the status, in place of each `settle`, is quicker and finds more.".into(),
        run_step("&create ", creation(samples, folder)),
        SETTLE.into(),
        run_step("", samples.iter().map(patch)),
        SETTLE.into(),
        run_step("", samples.iter().map(delete)),
    ]);
    lines.extend(samples.iter().map(is_gone));
    lines.extend([SETTLE.into(), "  - run: *create".into(), SETTLE.into()]);
    lines.join("\n") + "\n"
}
