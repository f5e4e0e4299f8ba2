//! Gives a client of the API its credentials, its address and its command.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use super::{Assembler, Values};
use crate::lab::environment::{lab_kubeconfig, remove_for_pod};
use crate::lab::member::{Isolation, Launch, Member};
use crate::lab::pod::{self, PodRunner};
use crate::lab::port_forward::PortForward;
use crate::lab::shell::{SCENARIO_DIR, Shell, words_for};
use crate::lab::topology::ADMINISTRATORS;
use crate::lab::{Component, LabError, PodSource, Port, ProcessTree, Role, client_config, jail};
use crate::proxy::Thread;

/// The API's clients also need the user's surroundings, and a way to the proxy.
pub struct ClientAssembler<'a> {
    pub common: Assembler<'a>,
    pub shell: &'a Shell,
    pub network: &'a mut ClientNetwork,
}

/// It lasts as long as the lab.
#[derive(Default)]
pub struct ClientNetwork {
    /// A thread has closed its connections by the time that it is dropped, as a task has not.
    port_forwards: Vec<Thread>,
    ports: Vec<Port>,
}

impl ClientAssembler<'_> {
    /// `None` for a component that has no binary, since it never starts.
    pub fn client(&mut self, client: &Component) -> Result<Option<Member>, LabError> {
        let (home, log) = self.common.make_files(client)?;
        let port_forward = self.admit(client, &home)?;
        let launches = match &client.pod {
            Some(source) => vec![self.program_in_pod(client, source, &home, port_forward)?],
            None if client.role == Role::Program => vec![self.program(client)?],
            None => {
                let port = Port::reserve()?;
                let mut values = Values::default();
                values.set("port", port.number).path("kubeconfig", &self.kubeconfig(client));
                self.network.ports.push(port);
                self.common.launches(client, &values, &home, port_forward)?
            }
        };
        let process_tree = (client.role == Role::Program).then(ProcessTree::new).transpose()?;
        if let Some(process_tree) = &process_tree {
            launches.iter().for_each(|launch| process_tree.include(&mut launch.command.borrow_mut()));
        }
        Ok(Member::new(client.name.clone(), log, launches, process_tree))
    }

    fn kubeconfig(&self, client: &Component) -> PathBuf {
        self.shell.folder.join(format!("{}.kubeconfig", client.name))
    }

    /// Gives a client its certificate, its address and its kubeconfigs.
    fn admit(&mut self, client: &Component, home: &Path) -> Result<Option<PortForward>, LabError> {
        let Some(target) = self.common.topology.entrance(self.common.spec, client.apiserver.as_deref()) else {
            self.common.topology.write_unusable_kubeconfig(&self.kubeconfig(client))?;
            return Ok(None);
        };
        let port_forward = PortForward { source: self.common.spec.address_of(client), target };
        let trust = &self.common.topology.kubernetes;
        let is_node = client.role == Role::Node;
        let files = trust
            .authority
            .client(&client.client_name(), Some(if is_node { "system:nodes" } else { ADMINISTRATORS }))?;
        // A port forward hides a refused connection, so a client gets one only if its address can matter.
        let mut server = target;
        if client.address.is_some() || is_node || self.common.spec.all(Role::Apiserver).count() > 1 {
            port_forward
                .check_source()
                .map_err(|source| LabError::CannotStart { name: client.name.clone(), source })?;
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            server = listener.local_addr()?;
            self.network.port_forwards.push(Thread::spawn("port-forward", move || port_forward.serve(listener))?);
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

    fn program(&self, program: &Component) -> Result<Launch, LabError> {
        let mut command = self.shell.command(&script_of(program, !program.flags.is_empty()), true);
        command.envs(lab_kubeconfig(&self.kubeconfig(program))).args(&program.flags).envs(program.env.iter().cloned());
        self.common.set_hostname(program, &mut command)?;
        Ok(Launch { version: None, command: command.into(), isolation: Isolation::None, probes: Vec::new() })
    }

    fn program_in_pod(
        &self,
        program: &Component,
        source: &PodSource,
        home: &Path,
        port_forward: Option<PortForward>,
    ) -> Result<Launch, LabError> {
        let (port_forward, services) =
            port_forward.zip(self.common.services).ok_or_else(|| io::Error::other("a pod needs an apiserver"))?;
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
            address: Ipv4Addr::new(10, 244, 0, self.common.spec.client_number(program)),
            api: self.common.topology.api(self.common.spec)?,
            ca: self.common.topology.kubernetes.ca().into(),
            webhook_authority: self.common.topology.webhooks.clone(),
            endpoints: services.endpoints.clone(),
            port_forward,
        };
        let probes = self.common.probes(program, Vec::new())?;
        Ok(Launch { version: None, command: command.into(), isolation: Isolation::Pod(runner.into()), probes })
    }
}

/// With the trap, the shell outlives SIGTERM until its command has ended, and exits as that did.
fn script_of(program: &Component, has_arguments: bool) -> String {
    format!("trap 'exit $?' TERM; {}{}", program.command.trim_end(), if has_arguments { r#" "$@""# } else { "" })
}
