//! Turns a component into a command with its files, by the table in `releases`.

mod clients;

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

pub use clients::{ClientAssembler, ClientNetwork};

use super::binaries::{Binary, ETCD_ARCH_VARIABLE, go_arch};
use super::installation::Installation;
use super::jail::{self, Jail, JailConfig};
use super::member::{Isolation, Launch, Member};
use super::pod::ServiceProxy;
use super::port_forward::PortForward;
use super::readiness::ReadinessProbe;
use super::releases::{ReleaseFact, facts};
use super::spec::as_host_name;
use super::topology::Topology;
use super::{Component, LabError, LabSpec, Role, hostname};
use crate::rules::plan::Match;

/// What fills the `{name}` places of the table.
#[derive(Clone, Default)]
struct Values(Vec<(&'static str, String)>);

impl Values {
    fn set(&mut self, name: &'static str, value: impl ToString) -> &mut Self {
        self.0.insert(0, (name, value.to_string()));
        self
    }

    fn path(&mut self, name: &'static str, path: &Path) -> &mut Self {
        self.set(name, path.display())
    }

    fn fill(&self, template: &str) -> String {
        let Some((before, (name, after))) =
            template.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        else {
            return template.into();
        };
        let value = self.0.iter().find(|(known, _)| *known == name).map_or("", |(_, value)| value);
        [before, value, after].concat()
    }
}

pub fn log_path(logs: &Path, name: &str) -> PathBuf {
    logs.join(format!("{name}.log"))
}

pub fn home_of(root: &Path, name: &str) -> PathBuf {
    root.join("components").join(name)
}

pub struct Assembler<'a> {
    pub spec: &'a LabSpec,
    pub topology: &'a Topology,
    pub installation: &'a Installation,
    /// If the apiservers can have anything to call.
    pub services: Option<&'a ServiceProxy>,
    pub root: &'a Path,
    pub logs: &'a Path,
    /// See [`super::Reuse::is_crowded`].
    pub is_crowded: bool,
}

impl Assembler<'_> {
    /// `None` for one that has no binary, since it never starts.
    pub fn server(&self, server: &Component) -> Result<Option<Member>, LabError> {
        let (home, log) = self.make_files(server)?;
        let mut values = Values::default();
        values.set("port", self.topology.port(&server.name).number);
        Ok(Member::new(server.name.clone(), log, self.launches(server, &values, &home, None)?, None))
    }

    fn launches(
        &self,
        component: &Component,
        values: &Values,
        home: &Path,
        port_forward: Option<PortForward>,
    ) -> Result<Vec<Launch>, LabError> {
        let launch = |(version, binary)| {
            Ok(Launch { version, ..self.launch(component, binary, values.clone(), home, port_forward)? })
        };
        self.installation.binaries_of(&component.name).map(launch).collect()
    }

    /// Its home and its log.
    fn make_files(&self, component: &Component) -> io::Result<(PathBuf, PathBuf)> {
        let home = home_of(self.root, &component.name);
        let log = log_path(self.logs, &component.name);
        fs::create_dir_all(&home)?;
        File::create(&log)?;
        Ok((home, log))
    }

    fn complete(&self, mut values: Values, component: &Component, home: &Path) -> Result<Values, LabError> {
        let Topology { etcd, kubernetes, front_proxy, token_key, .. } = self.topology;
        let name = &*component.name;
        let server = if component.role == Role::Etcd { &etcd.server } else { &kubernetes.server };
        values.set("name", name).set("example-address", self.example_address(component));
        values.path("home", home).path("cert", &server.cert).path("key", &server.key);
        values.path("ca", kubernetes.ca()).path("ca-key", &kubernetes.authority.files.key).path("etcd-ca", etcd.ca());
        values.path("token-key", &token_key.key).path("token-public-key", &token_key.cert);
        match component.role {
            Role::Etcd => {
                // With a name of its own, so that the proxy can tell whose probe it sees.
                let own = etcd.authority.server_for(name, std::iter::empty())?;
                values
                    .set("peers", self.topology.initial_cluster(self.spec))
                    .set("peer", self.topology.own_peer_url(name))
                    .set("advertised-peer", self.topology.advertised_peer_url(name))
                    .path("peer-cert", &own.cert)
                    .path("peer-key", &own.key)
            }
            Role::Apiserver => {
                let client = etcd.authority.client(name, None)?;
                values
                    .set("etcd", self.topology.proxied_etcd_urls(self.spec, component.etcd.as_deref()))
                    .path("front-proxy-ca", front_proxy.ca())
                    .path("front-proxy-cert", &front_proxy.client.cert)
                    .path("front-proxy-key", &front_proxy.client.key)
                    .path("etcd-cert", &client.cert)
                    .path("etcd-key", &client.key)
            }
            Role::Node => values
                .set("home", jail::HOME)
                .set("kubeconfig", format!("{}/kubeconfig", jail::HOME))
                .set("runtime", jail::RUNTIME_SOCKET),
            _ => &mut values,
        };
        Ok(values)
    }

    /// From a range that is reserved for examples.
    fn example_address(&self, component: &Component) -> Ipv4Addr {
        let place = self.spec.components.iter().position(|other| other.name == component.name);
        Ipv4Addr::new(192, 0, 2, place.unwrap_or(0) as u8 + 1)
    }

    fn launch(
        &self,
        component: &Component,
        binary: &Binary,
        values: Values,
        home: &Path,
        port_forward: Option<PortForward>,
    ) -> Result<Launch, LabError> {
        let mut values = self.complete(values, component, home)?;
        let facts = facts(component.role, binary.version);
        let (mut command, isolation) = match port_forward.filter(|_| component.role == Role::Node) {
            Some(port_forward) => {
                let config = format!("config-{}.json", binary.version);
                write_kubelet_config(component, facts.clone(), &home.join(&config))?;
                values.set("config", format!("{}/{config}", jail::HOME));
                let has_own_cgroups = facts.clone().any(|each| each == ReleaseFact::GetsOwnCgroups);
                let confines = JailConfig {
                    home,
                    hostname: &component.name,
                    address: self.example_address(component),
                    has_own_cgroups,
                };
                Jail::around(&binary.path, &confines)
                    .map(|(jail, command)| (command, Isolation::Jail(jail, port_forward)))?
            }
            None if component.role == Role::Node => return Err(io::Error::other("a node needs an apiserver").into()),
            None => {
                let mut command = Command::new(&binary.path);
                // etcd reads settings from its environment, and Go reads proxies from it.
                command.current_dir(home).env_clear().env("HOME", home).env("TMPDIR", home);
                command.envs((go_arch() != "amd64").then_some((ETCD_ARCH_VARIABLE, go_arch())));
                if let Some(services) = self.services.filter(|_| component.role == Role::Apiserver) {
                    command.env("HTTPS_PROXY", &services.url);
                }
                if component.role == Role::Apiserver && self.spec.issues_serving_certificates() {
                    command.env("SSL_CERT_FILE", &self.topology.webhooks.files.cert);
                }
                self.set_hostname(component, &mut command)?;
                (command, Isolation::None)
            }
        };
        // A flag of the user's takes the place of ours, where the program might have joined the two.
        let name_of = |flag: &str| flag.split('=').next().map(String::from).filter(|name| name != "--feature-gates");
        let is_replaced = |ours: &str| {
            name_of(ours).is_some() && component.flags.iter().any(|theirs| name_of(theirs) == name_of(ours))
        };
        let mut paths = Vec::new();
        for each in facts {
            match each {
                ReleaseFact::Flag(flag) if !is_replaced(flag) => drop(command.arg(values.fill(flag))),
                ReleaseFact::TokenFlag(flag) if self.spec.has_programs_in_pods() && !is_replaced(flag) => {
                    command.arg(values.fill(flag));
                }
                ReleaseFact::FrontProxyFlag(flag) if self.spec.has_services() && !is_replaced(flag) => {
                    command.arg(values.fill(flag));
                }
                ReleaseFact::Variable(name, value) => drop(command.env(name, value)),
                ReleaseFact::CrowdedFlag(flag) if self.is_crowded && !is_replaced(flag) => drop(command.arg(flag)),
                ReleaseFact::CrowdedVariable(name, value) if self.is_crowded => drop(command.env(name, value)),
                ReleaseFact::HasStreamingListGate => {
                    command.args(self.installation.streaming_lists.flag_for(component));
                }
                ReleaseFact::ReadyAt(path) => paths.push(values.fill(path)),
                _ => {}
            }
        }
        command.args(&component.flags).envs(component.env.iter().cloned());
        Ok(Launch { version: None, command: command.into(), isolation, probes: self.probes(component, paths)? })
    }

    /// A user's program gets one only if it asks, since that can take a user namespace, where `sudo` fails.
    fn set_hostname(&self, component: &Component, command: &mut Command) -> Result<(), LabError> {
        let by_default = (component.role != Role::Program).then(|| as_host_name(&component.name));
        match component.hostname.clone().or(by_default) {
            Some(name) if hostname::try_set(command, &name) => {}
            Some(_) if component.hostname.is_some() => {
                let source =
                    io::Error::other("its `hostname` needs Linux with user namespaces, which this host does not allow");
                return Err(LabError::CannotStart { name: component.name.clone(), source });
            }
            Some(_) if self.spec.all(component.role).count() > 1 => {
                let journal = self.topology.proxy.control().injector.journal();
                journal.warn(&format!(
                    "{} has this host's name, since one of its own needs Linux with user namespaces",
                    component.name
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn probes(&self, component: &Component, paths: Vec<String>) -> io::Result<Vec<ReadinessProbe>> {
        // A Node that is Ready may be so from before a restart, so its kubelet must also have posted its status.
        let own_calls = Match::of_client(&component.client_name(), (component.role == Role::Node).then_some("status"));
        let has_called = component
            .role
            .is_api_client()
            .then(|| ReadinessProbe::Calls(self.topology.proxy.control().injector.tally(own_calls)));
        let trust = if component.role == Role::Etcd { &self.topology.etcd } else { &self.topology.kubernetes };
        let first_apiserver = || self.spec.all(Role::Apiserver).next().map(|server| &server.name);
        let server = match component.role.is_api_client() {
            true => component.apiserver.as_ref().or_else(first_apiserver),
            false => Some(&component.name),
        };
        let client = server.map(|server| trust.http_client(self.topology.port(server)).map(Arc::new)).transpose()?;
        let answers = paths.into_iter().filter_map(|path| Some(ReadinessProbe::HttpGet(client.clone()?, path)));
        Ok(has_called.into_iter().chain(answers).collect())
    }
}

fn write_kubelet_config(node: &Component, facts: impl Iterator<Item = ReleaseFact>, file: &Path) -> io::Result<()> {
    let mut config = node.config.clone();
    for each in facts {
        if let ReleaseFact::Setting(key, value) = each {
            config.entry(key).or_insert(serde_json::from_str(value)?);
        }
    }
    fs::write(file, serde_json::to_vec(&config)?)
}
