//! What a lab is made of.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::binaries::Program;
use super::{Role, Version};
use crate::proxy::Balance;
use crate::rules::model::words;

const STORES_JSON: &str = "--storage-media-type=application/json";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LabSpec {
    pub kubernetes: Option<Version>,
    /// In the order of [`Role`].
    pub components: Vec<Component>,
    pub balance: Balance,
    pub pods: Pods,
    pub cert_manager: CertManager,
    pub webhooks: Vec<StubWebhook>,
    pub aggregated_apis: Vec<StubApi>,
    /// For the PATH of commands.
    pub tools: Vec<(Program, Version)>,
}

words! {
    #[derive(Default)]
    pub enum Pods { #[default] Pending = "pending", Simulated = "simulated" }
}

words! {
    #[derive(Default)]
    pub enum CertManager { #[default] None = "none", Simulated = "simulated" }
}

words! {
    #[derive(Default)]
    pub enum FailurePolicy { #[default] Fail = "Fail", Ignore = "Ignore" }
}

/// A webhook of the lab's own, which allows and converts everything.
#[derive(Clone, Debug, PartialEq)]
pub struct StubWebhook {
    pub name: String,
    /// With none, it is left to the scenario to register it.
    pub resources: Vec<String>,
    pub failure_policy: FailurePolicy,
    pub timeout: Option<Duration>,
}

impl std::fmt::Display for StubWebhook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the webhook {}", self.name)?;
        match self.resources.is_empty() {
            true => write!(f, ", which a step has to register"),
            false => write!(f, " for {}, with the failure policy {}", self.resources.join(", "), self.failure_policy),
        }
    }
}

/// An extension API server of the lab's own, with one resource that can only be read.
#[derive(Clone, Debug, PartialEq)]
pub struct StubApi {
    pub name: String,
    pub group: String,
    pub version: String,
    pub resource: String,
}

impl std::fmt::Display for StubApi {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the aggregated API {}, with {} in {}/{}", self.name, self.resource, self.group, self.version)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamespacedName {
    pub namespace: String,
    pub name: String,
}

impl NamespacedName {
    /// Of a program that takes its pod from this Deployment.
    pub fn pod_name(&self, program: &str) -> String {
        format!("{}-{}", self.name, as_host_name(program))
    }
}

pub(super) fn as_host_name(program: &str) -> String {
    program.to_lowercase().replace(['_', '.'], "-")
}

impl fmt::Display for NamespacedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What a program that runs as in a pod takes that pod from.
#[derive(Clone, Debug, PartialEq)]
pub enum PodSource {
    ServiceAccount(NamespacedName),
    Deployment { deployment: NamespacedName, container: Option<String> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Component {
    pub role: Role,
    pub name: String,
    pub version: Option<Version>,
    /// Those that steps start it on.
    pub later_versions: Vec<Version>,
    /// In place of its name.
    pub hostname: Option<String>,
    pub flags: Vec<String>,
    pub env: Vec<(String, String)>,
    pub start: Start,
    /// The one apiserver that it talks to.
    pub apiserver: Option<String>,
    /// The one etcd member that an apiserver talks to.
    pub etcd: Option<String>,
    /// Where the proxy sees its connections come from.
    pub address: Option<Ipv4Addr>,
    /// A node's part of its KubeletConfiguration.
    pub config: serde_json::Map<String, serde_json::Value>,
    /// A program's shell command.
    pub command: String,
    pub pod: Option<PodSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    WithLab,
    ByStep,
    /// It needs no binary. Steps can still act in its name.
    Never,
}

impl Role {
    pub fn program(self) -> Option<Program> {
        Some(match self {
            Self::Etcd => Program::Etcd,
            Self::Apiserver => Program::KubeApiserver,
            Self::ControllerManager => Program::KubeControllerManager,
            Self::Scheduler => Program::KubeScheduler,
            Self::Node => Program::Kubelet,
            Self::Program => return None,
        })
    }

    pub fn is_api_client(self) -> bool {
        !matches!(self, Self::Etcd | Self::Apiserver)
    }
}

impl Component {
    /// With nothing set. `number` counts from 1.
    pub fn numbered(role: Role, number: usize) -> Self {
        Self {
            role,
            name: format!("{role}-{number}"),
            version: Default::default(),
            later_versions: Default::default(),
            hostname: Default::default(),
            etcd: Default::default(),
            flags: Default::default(),
            env: Default::default(),
            start: Start::WithLab,
            apiserver: Default::default(),
            address: Default::default(),
            config: Default::default(),
            command: Default::default(),
            pod: None,
        }
    }

    /// The common name of its certificate.
    pub fn client_name(&self) -> String {
        if self.role == Role::Node { format!("system:node:{}", self.name) } else { self.name.clone() }
    }
}

impl LabSpec {
    /// One etcd and one apiserver, set to start quickly.
    pub fn plain(kubernetes: Option<Version>, etcd: Option<Version>) -> Self {
        let flags = vec!["--heartbeat-interval=10".into(), "--election-timeout=100".into()];
        let etcd = Component { version: etcd, flags, ..Component::numbered(Role::Etcd, 1) };
        let apiserver =
            Component { env: vec![("GOGC".into(), "400".into())], ..Component::numbered(Role::Apiserver, 1) };
        Self { kubernetes, components: vec![etcd, apiserver], ..Self::default() }
    }

    /// Has the apiservers store JSON, which can be read without knowing each type. The error is a flag that forbids it.
    pub fn store_json(&mut self) -> Result<(), String> {
        for server in self.components.iter_mut().filter(|each| each.role == Role::Apiserver) {
            server.flags.retain(|flag| flag != STORES_JSON);
            let obstacles = ["--storage-media-type", "--etcd-prefix", "--encryption-provider-config"];
            let is_in_the_way = |flag: &&String| obstacles.iter().any(|obstacle| flag.starts_with(obstacle));
            server.flags.iter().find(is_in_the_way).cloned().map_or(Ok(()), Err)?;
            server.flags.push(STORES_JSON.into());
        }
        Ok(())
    }

    pub fn all(&self, role: Role) -> impl Iterator<Item = &Component> {
        self.components.iter().filter(move |component| component.role == role)
    }

    /// The members of etcd, and then the apiservers.
    pub(super) fn servers(&self) -> impl DoubleEndedIterator<Item = &Component> {
        self.components.iter().filter(|component| !component.role.is_api_client())
    }

    pub(super) fn clients(&self) -> impl DoubleEndedIterator<Item = &Component> {
        self.components.iter().filter(|component| component.role.is_api_client())
    }

    /// Whether one control plane can serve both.
    pub(super) fn has_servers_of(&self, other: &Self) -> bool {
        let settings = |it: &Self| (it.kubernetes, it.balance, it.pods, it.cert_manager, it.has_programs_in_pods());
        self.servers().eq(other.servers())
            && settings(self) == settings(other)
            && (&self.webhooks, &self.aggregated_apis) == (&other.webhooks, &other.aggregated_apis)
    }

    pub(super) fn has_programs_in_pods(&self) -> bool {
        self.components.iter().any(|component| component.pod.is_some())
    }

    pub fn stub_names(&self) -> impl Iterator<Item = &String> {
        self.webhooks.iter().map(|webhook| &webhook.name).chain(self.aggregated_apis.iter().map(|api| &api.name))
    }

    /// Whether its apiservers call anything that a Service leads to.
    pub(super) fn has_services(&self) -> bool {
        self.has_programs_in_pods() || self.stub_names().next().is_some()
    }

    pub(super) fn issues_serving_certificates(&self) -> bool {
        self.has_services() || self.cert_manager == CertManager::Simulated
    }

    /// Where the proxy sees a client come from, if that goes through a port forward.
    pub fn address_of(&self, client: &Component) -> Ipv4Addr {
        client.address.unwrap_or(Ipv4Addr::new(127, 0, 1, self.client_number(client)))
    }

    /// A program is known by its address whatever its credentials, unless it shares that.
    pub(super) fn program_names(&self) -> Vec<(IpAddr, String)> {
        let is_own = |address: Ipv4Addr| {
            address != Ipv4Addr::LOCALHOST
                && self.clients().filter(|other| self.address_of(other) == address).count() == 1
        };
        let named = self.all(Role::Program).map(|program| (self.address_of(program), program.name.clone()));
        named.filter(|(address, _)| is_own(*address)).map(|(address, name)| (address.into(), name)).collect()
    }

    /// Its place among the API's clients, from 1.
    pub(super) fn client_number(&self, client: &Component) -> u8 {
        let earlier = self.components.iter().take_while(|other| other.name != client.name);
        earlier.filter(|other| other.role.is_api_client()).count() as u8 + 1
    }
}
