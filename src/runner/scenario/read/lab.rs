//! Reads `lab`.

use std::collections::HashSet;
use std::net::Ipv4Addr;

use super::{Selector, stubs};
use crate::lab::binaries::Program;
use crate::lab::{Component, LabSpec, NamespacedName, PodSource, Pods, Role, Start, Version};
use crate::rules::document::{Field, Fields, Parsed};
use crate::rules::model::Word;
use crate::rules::plan::{is_name, read_name};

pub const ROLE_KEYS: [(&str, Role); 6] = [
    ("etcd", Role::Etcd),
    ("apiservers", Role::Apiserver),
    ("controllerManagers", Role::ControllerManager),
    ("schedulers", Role::Scheduler),
    ("nodes", Role::Node),
    ("programs", Role::Program),
];
pub const LAB_KEYS: &[&str] = &[
    "kubernetes",
    "etcd",
    "apiservers",
    "controllerManagers",
    "schedulers",
    "nodes",
    "programs",
    "balance",
    "pods",
    "certManager",
    "webhooks",
    "aggregatedAPIs",
    "tools",
];
pub const COMPONENT_KEYS: &[&str] = &[
    "name",
    "version",
    "flags",
    "env",
    "start",
    "apiserver",
    "etcd",
    "hostname",
    "address",
    "config",
    "command",
    "serviceAccount",
    "deployment",
    "container",
    "cases",
];
pub const TOOLS: [Program; 3] = [Program::Kubectl, Program::Kubeadm, Program::Etcdctl];
const MAX_PER_KIND: usize = 32;

pub fn read_lab(field: Option<&Field>, selector: &Selector) -> Parsed<LabSpec> {
    let Some(field) = field else { return Ok(LabSpec::plain(None, None)) };
    let fields = field.fields(LAB_KEYS)?;
    let mut spec = LabSpec {
        kubernetes: fields.optional("kubernetes", |field| version(field, Program::KubeApiserver))?,
        components: Vec::new(),
        balance: fields.or_default("balance", Field::word)?,
        pods: fields.or_default("pods", Field::word)?,
        cert_manager: fields.or_default("certManager", Field::word)?,
        webhooks: fields.or_default("webhooks", stubs::webhooks)?,
        aggregated_apis: fields.or_default("aggregatedAPIs", stubs::aggregated_apis)?,
        tools: fields.or_default("tools", tools)?,
    };
    for (key, role) in ROLE_KEYS {
        let of_role = match fields.get(key) {
            Some(field) => components(field, role, &spec, selector)?,
            None if role.is_api_client() => Vec::new(),
            None => vec![Component::numbered(role, 1)],
        };
        spec.components.extend(of_role);
    }
    field.require(spec.all(Role::Etcd).count() > 0, "a lab needs at least one etcd member")?;
    if spec.all(Role::Apiserver).count() < 2 {
        fields.forbid(&["balance"], "needs several apiservers")?;
    }
    if spec.pods == Pods::Simulated && (spec.all(Role::Node).count() > 0 || spec.all(Role::Apiserver).count() == 0) {
        fields.forbid(&["pods"], "needs an apiserver and no nodes, whose kubelets would report on the same pods")?;
    }
    if spec.all(Role::Apiserver).count() == 0 {
        fields.forbid(&["certManager", "webhooks", "aggregatedAPIs"], "needs an apiserver")?;
    }
    if !spec.all(Role::Apiserver).any(|server| server.start == Start::WithLab) {
        fields.forbid(&["webhooks", "aggregatedAPIs"], "needs an apiserver that starts with the lab")?;
    }
    let mut names = HashSet::new();
    let all = spec.components.iter().map(|component| &component.name).chain(spec.stub_names());
    match all.filter(|name| !names.insert(*name)).last() {
        Some(twice) => Err(field.problem(format!("two components are called `{twice}`"))),
        None => Ok(spec),
    }
}

pub fn version(field: &Field, program: Program) -> Parsed<Version> {
    program.parse_version(field.text()?).map_err(|message| field.problem(message))
}

fn tools(field: &Field) -> Parsed<Vec<(Program, Version)>> {
    let fields = field.fields(&TOOLS.map(Word::as_str))?;
    TOOLS
        .into_iter()
        .filter_map(|tool| Some(version(fields.get(tool.as_str())?, tool).map(|version| (tool, version))))
        .collect()
}

/// A list of components, a single one, or just its version.
fn components(field: &Field, role: Role, earlier: &LabSpec, selector: &Selector) -> Parsed<Vec<Component>> {
    let items =
        if field.is_map() || field.text().is_ok() { vec![(0, field.clone())] } else { selector.select(field)? };
    field.require(items.len() <= MAX_PER_KIND, format!("past the limit of {MAX_PER_KIND} components of a kind"))?;
    let needs_apiserver = role.is_api_client() && role != Role::Program && !items.is_empty();
    field.require(!needs_apiserver || earlier.all(Role::Apiserver).count() > 0, "these need an apiserver")?;
    let read = |(index, item): &(usize, Field)| match (Component::numbered(role, index + 1), role.program()) {
        (plain, Some(program)) if item.text().is_ok() => {
            Ok(Component { version: Some(version(item, program)?), ..plain })
        }
        (plain, _) => component(&item.fields(COMPONENT_KEYS)?, plain, earlier),
    };
    items.iter().map(read).collect()
}

fn component(fields: &Fields, plain: Component, earlier: &LabSpec) -> Parsed<Component> {
    let role = plain.role;
    for (key, is_for_this_role) in [
        ("version", role != Role::Program),
        ("command", role == Role::Program),
        ("serviceAccount", role == Role::Program),
        ("deployment", role == Role::Program),
        ("container", role == Role::Program),
        ("config", role == Role::Node),
        ("apiserver", role.is_api_client()),
        ("address", role.is_api_client()),
        ("etcd", role == Role::Apiserver),
        ("hostname", role != Role::Node),
    ] {
        fields.forbid(
            &[key][..usize::from(!is_for_this_role)],
            &format!("has no meaning for a component like {}", plain.name),
        )?;
    }
    let variable = |(name, value): &(&str, Field)| {
        value.require(!name.is_empty() && !name.contains('='), "a variable's name cannot be empty or hold `=`")?;
        Ok((name.to_string(), value.string()?))
    };
    let server = |role, name: &Field| {
        let known: Vec<&str> = earlier.all(role).map(|server| &*server.name).collect();
        name.string().ok().filter(|name| known.contains(&&**name)).ok_or_else(|| name.not_among(&known))
    };
    if fields.get("serviceAccount").or(fields.get("deployment")).is_some() {
        fields.forbid(&["hostname"], "is that of the program's pod")?;
    }
    let config =
        |config: &Field| Ok(config.entries()?.iter().map(|(key, value)| (key.to_string(), value.to_json())).collect());
    // Whether a step starts it shows later.
    let start = if fields.optional("start", Field::boolean)? == Some(false) { Start::Never } else { Start::WithLab };
    Ok(Component {
        role,
        name: fields.optional("name", |field| name(field, role))?.unwrap_or(plain.name),
        version: role
            .program()
            .map_or(Ok(None), |program| fields.optional("version", |field| version(field, program)))?,
        flags: fields.or_default("flags", flags)?,
        env: fields.or_default("env", |env| env.entries()?.iter().map(variable).collect())?,
        start,
        later_versions: Vec::new(),
        hostname: fields.optional("hostname", stubs::host_name)?,
        apiserver: fields.optional("apiserver", |name| server(Role::Apiserver, name))?,
        etcd: fields.optional("etcd", |name| server(Role::Etcd, name))?,
        address: fields.optional("address", address)?,
        config: fields.or_default("config", config)?,
        command: if role == Role::Program { fields.required("command")?.string()? } else { String::new() },
        pod: pod_source(fields, start, earlier)?,
    })
}

/// An empty one is left out. A variable can then stand for a flag in one case, and for none in another.
pub fn flags(field: &Field) -> Parsed<Vec<String>> {
    field.items()?.iter().map(Field::string).filter(|flag| !flag.as_ref().is_ok_and(String::is_empty)).collect()
}

fn pod_source(fields: &Fields, start: Start, earlier: &LabSpec) -> Parsed<Option<PodSource>> {
    if earlier.all(Role::Apiserver).count() == 0 {
        fields.forbid(&["serviceAccount", "deployment"], "needs an apiserver")?;
    }
    if start == Start::WithLab {
        fields.forbid(
            &["deployment"],
            "must exist before the program starts; set `start: false`, and start it in a step after its manifests",
        )?;
    }
    let Some(deployment) = fields.optional("deployment", namespaced_name)? else {
        fields.forbid(&["container"], "goes with `deployment`")?;
        return Ok(fields.optional("serviceAccount", namespaced_name)?.map(PodSource::ServiceAccount));
    };
    fields.forbid(&["serviceAccount"], "is taken from the `deployment`")?;
    Ok(Some(PodSource::Deployment { deployment, container: fields.optional("container", Field::string)? }))
}

fn namespaced_name(field: &Field) -> Parsed<NamespacedName> {
    let is_object_name = |name: &str| is_name(name) && !name.contains(|c: char| c.is_uppercase() || c == '_');
    match field.text()?.split_once('/') {
        Some((namespace, name)) if is_object_name(namespace) && is_object_name(name) => {
            Ok(NamespacedName { namespace: namespace.into(), name: name.into() })
        }
        _ => Err(field.problem("expected NAMESPACE/NAME in lower case, such as `default/operator`")),
    }
}

fn name(field: &Field, role: Role) -> Parsed<String> {
    let name = read_name(field)?;
    let is_reserved = name.strip_prefix("step-").is_some_and(|number| number.parse::<usize>().is_ok());
    field.require(!is_reserved, format!("`{name}` is the name of a step's log"))?;
    field.require(!["admin", "etcdctl"].contains(&&*name), format!("`{name}` is the name of the steps' own client"))?;
    let is_host_name = !name.contains(|c: char| c.is_uppercase() || c == '_') && !name.ends_with(['-', '.']);
    field.require(role != Role::Node || is_host_name, "a node's name is a host name in lower case")?;
    Ok(name)
}

fn address(field: &Field) -> Parsed<Ipv4Addr> {
    field
        .text()?
        .parse()
        .ok()
        .filter(Ipv4Addr::is_loopback)
        .ok_or_else(|| field.problem("expected a loopback address such as 127.0.1.7"))
}
