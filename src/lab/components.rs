//! Turns a component into a command with its files, by the table in `releases`.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::binaries::{Binary, ETCD_ARCH_VARIABLE, go_arch};
use super::environment::{lab_kubeconfig, remove_for_pod};
use super::jail::{self, Jail, JailConfig};
use super::member::{Isolation, Member};
use super::pod::{self, PodRunner, ServiceProxy};
use super::port_forward::PortForward;
use super::readiness::ReadinessProbe;
use super::releases::{ReleaseFact, facts};
use super::shell::{SCENARIO_DIR, Shell, words_for};
use super::streaming_lists::StreamingLists;
use super::topology::{ADMINISTRATORS, Topology};
use super::{Component, LabError, LabSpec, PodSource, Pods, ProcessTree, Role, client_config, log_path};
use crate::rules::plan::Match;

/// What fills the `{name}` places of the table.
#[derive(Default)]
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

pub struct Assembler<'a> {
    pub spec: &'a LabSpec,
    pub topology: &'a Topology,
    pub shell: &'a Shell,
    pub root: &'a Path,
    pub logs: &'a Path,
    pub streaming_lists: StreamingLists,
    /// If a program runs as in a pod.
    pub services: Option<&'a ServiceProxy>,
    /// They last as long as the lab.
    pub port_forwards: &'a mut JoinSet<()>,
}

impl Assembler<'_> {
    /// `None` for a component that has no binary, since it never starts.
    pub fn assemble(&mut self, component: &Component, binary: Option<&Binary>) -> Result<Option<Member>, LabError> {
        let home = self.root.join("components").join(&component.name);
        let log = log_path(self.logs, &component.name);
        fs::create_dir_all(&home)?;
        File::create(&log)?;
        let port_forward = component.role.is_api_client().then(|| self.admit(component, &home)).transpose()?.flatten();
        let (mut command, isolation, probes) = match (binary, &component.pod) {
            (Some(binary), _) => self.command(component, binary, &home, port_forward)?,
            (None, Some(source)) => self.program_in_pod(component, source, &home, port_forward)?,
            (None, None) if component.role == Role::Program => (self.program(component), Isolation::None, Vec::new()),
            (None, None) => return Ok(None),
        };
        if component.pod.is_none() {
            command.args(&component.flags).envs(component.env.iter().cloned());
        }
        let process_tree = (component.role == Role::Program).then(ProcessTree::new).transpose()?;
        process_tree.iter().for_each(|process_tree| process_tree.include(&mut command));
        Ok(Some(Member::new(component.name.clone(), log, command, isolation, probes, process_tree)))
    }

    fn kubeconfig(&self, client: &Component) -> PathBuf {
        self.shell.folder.join(format!("{}.kubeconfig", client.name))
    }

    /// Gives a client its certificate, its address and its kubeconfigs.
    fn admit(&mut self, client: &Component, home: &Path) -> Result<Option<PortForward>, LabError> {
        let Some(target) = self.topology.entrance(self.spec, client.apiserver.as_deref()) else {
            self.topology.write_unusable_kubeconfig(&self.kubeconfig(client))?;
            return Ok(None);
        };
        let port_forward = PortForward { source: self.spec.address_of(client), target };
        let trust = &self.topology.kubernetes;
        let is_node = client.role == Role::Node;
        let files = trust
            .authority
            .client(&client.client_name(), Some(if is_node { "system:nodes" } else { ADMINISTRATORS }))?;
        // A port forward hides a refused connection, so a client gets one only if its address can matter.
        let mut server = target;
        if client.address.is_some() || is_node || self.spec.all(Role::Apiserver).count() > 1 {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            server = listener.local_addr()?;
            self.port_forwards.spawn(port_forward.serve(listener));
        }
        client_config::write(&self.kubeconfig(client), server, trust.ca(), &files)?;
        if is_node {
            client_config::write(
                &home.join("kubeconfig"),
                format!("127.0.0.1:{}", jail::API_PORT),
                trust.ca(),
                &files,
            )?;
        }
        Ok(Some(port_forward))
    }

    fn program(&self, program: &Component) -> Command {
        let mut command = self.shell.command(&script_of(program, !program.flags.is_empty()), true);
        command.envs(lab_kubeconfig(&self.kubeconfig(program)));
        command
    }

    fn program_in_pod(
        &self,
        program: &Component,
        source: &PodSource,
        home: &Path,
        port_forward: Option<PortForward>,
    ) -> Result<Launch, LabError> {
        let (port_forward, services) =
            port_forward.zip(self.services).ok_or_else(|| io::Error::other("a pod needs an apiserver"))?;
        let mut command = pod::command(home)?;
        self.shell.adopt(&mut command);
        remove_for_pod(&mut command);
        let has_arguments = !program.flags.is_empty() || matches!(source, PodSource::Deployment { .. });
        let runner = PodRunner {
            program: program.clone(),
            source: source.clone(),
            shell_command: words_for(&script_of(program, has_arguments)).into(),
            home: home.into(),
            working_folder: self.shell.folder.clone(),
            scenario_folder: self
                .shell
                .variables
                .iter()
                .find(|(name, _)| *name == SCENARIO_DIR)
                .map(|(_, folder)| folder.into()),
            address: Ipv4Addr::new(10, 244, 0, self.spec.client_number(program)),
            has_node: self.spec.pods == Pods::Simulated,
            api: self.topology.api(self.spec)?,
            ca: self.topology.kubernetes.ca().into(),
            webhook_authority: self.topology.webhooks.clone(),
            endpoints: services.endpoints.clone(),
            port_forward,
        };
        Ok((command, Isolation::Pod(runner.into()), self.probes(program, Vec::new())?))
    }

    fn values(&self, component: &Component, home: &Path) -> Result<Values, LabError> {
        let Topology { etcd, kubernetes, token_key, .. } = self.topology;
        let name = &*component.name;
        let mut values = Values::default();
        let server = if component.role == Role::Etcd { &etcd.server } else { &kubernetes.server };
        values
            .set("name", name)
            .set("port", self.topology.port(name).number)
            .set("example-address", self.example_address(component));
        values
            .path("home", home)
            .path("kubeconfig", &self.kubeconfig(component))
            .path("cert", &server.cert)
            .path("key", &server.key);
        values.path("ca", kubernetes.ca()).path("ca-key", &kubernetes.authority.files.key).path("etcd-ca", etcd.ca());
        values.path("token-key", &token_key.key).path("token-public-key", &token_key.cert);
        match component.role {
            Role::Etcd => {
                let peers = self
                    .spec
                    .all(Role::Etcd)
                    .map(|member| format!("{}={}", member.name, self.topology.peer_url(&member.name)));
                values.set("peers", peers.collect::<Vec<_>>().join(",")).set("peer", self.topology.peer_url(name))
            }
            Role::Apiserver => {
                let client = etcd.authority.client(name, None)?;
                values
                    .set("etcd", self.topology.proxied_etcd_urls(self.spec))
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

    fn command(
        &self,
        component: &Component,
        binary: &Binary,
        home: &Path,
        port_forward: Option<PortForward>,
    ) -> Result<Launch, LabError> {
        let values = self.values(component, home)?;
        let facts = facts(component.role, binary.version);
        let (mut command, isolation) = match port_forward.filter(|_| component.role == Role::Node) {
            Some(port_forward) => {
                write_kubelet_config(component, facts.clone(), home)?;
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
                ReleaseFact::TokenFlag(flag) if self.services.is_some() && !is_replaced(flag) => {
                    command.arg(values.fill(flag));
                }
                ReleaseFact::Variable(name, value) => drop(command.env(name, value)),
                ReleaseFact::HasStreamingListGate => drop(command.args(self.streaming_lists.flag_for(component))),
                ReleaseFact::ReadyAt(path) => paths.push(values.fill(path)),
                _ => {}
            }
        }
        Ok((command, isolation, self.probes(component, paths)?))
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
        let server = component.apiserver.as_ref().or_else(first_apiserver).filter(|_| component.role == Role::Node);
        let client = Arc::new(trust.http_client(self.topology.port(server.unwrap_or(&component.name)))?);
        let answers = paths.into_iter().map(|path| ReadinessProbe::HttpGet(client.clone(), path));
        Ok(has_called.into_iter().chain(answers).collect())
    }
}

type Launch = (Command, Isolation, Vec<ReadinessProbe>);

fn script_of(program: &Component, has_arguments: bool) -> String {
    format!("{}{}", program.command.trim_end(), if has_arguments { r#" "$@""# } else { "" })
}

fn write_kubelet_config(node: &Component, facts: impl Iterator<Item = ReleaseFact>, home: &Path) -> io::Result<()> {
    let mut config = node.config.clone();
    for each in facts {
        if let ReleaseFact::Setting(key, value) = each {
            config.entry(key).or_insert(serde_json::from_str(value)?);
        }
    }
    fs::write(home.join("config.json"), serde_json::to_vec(&config)?)
}
