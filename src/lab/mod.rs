//! A small cluster of real etcd and Kubernetes programs, with the proxy in both links.

mod api;
pub mod binaries;
mod client_config;
mod components;
pub mod environment;
mod installation;
mod jail;
pub mod kubeconfig;
mod member;
mod namespaces;
mod pki;
mod pod;
mod port_forward;
mod ports;
mod process;
mod process_tree;
mod readiness;
mod releases;
mod role;
mod runtime;
mod shell;
mod simulation;
mod spec;
pub mod state;
mod streaming_lists;
mod topology;
mod version;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use api::ApiError;
use binaries::{BinaryError, Store};
use components::Assembler;
pub use environment::Variables;
use futures_util::future::{join_all, try_join_all};
use installation::Installation;
use member::Member;
pub use member::Termination;
pub use pki::{Authority, Keys};
pub use pod::sandbox;
use pod::{PodError, ServiceProxy};
pub use port_forward::accept_with_retry;
pub use ports::Port;
pub use process::{Ending, NOT_RUNNABLE, Process, TempFolder, log_tail, on_path};
pub use process_tree::ProcessTree;
pub use role::Role;
pub use shell::{SCENARIO_DIR, Shell, could_not_run};
pub use simulation::{PodSelector, PodState, Simulation};
pub use spec::{CertManager, Component, LabSpec, NamespacedName, PodSource, Pods, Start};
use streaming_lists::{CLIENT_VARIABLE, StreamingLists};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::Instant;
use topology::Topology;
pub use version::Version;

use crate::proxy::{Proxy, StartError};
use crate::report::journal::Journal;

const START_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum LabError {
    #[error(transparent)]
    Binary(#[from] BinaryError),
    #[error(transparent)]
    Proxy(#[from] StartError),
    #[error("cannot make the lab's certificates: {0}")]
    Pki(#[from] rcgen::Error),
    #[error("cannot set up the lab: {0}")]
    Io(#[from] io::Error),
    #[error("cannot start {name}: {source}")]
    CannotStart { name: String, source: io::Error },
    #[error("cannot start {name}: {source}")]
    Pod { name: String, source: PodError },
    #[error("cannot set up what the lab simulates: {0}")]
    Simulation(#[from] ApiError),
    #[error("{name} {problem}. Its log ends:\n{tail}")]
    NotReady { name: String, problem: String, tail: String },
    #[error("{0} is running already")]
    Running(String),
}

pub struct Options<'a> {
    pub store: &'a Arc<Store>,
    pub journal: Arc<Journal>,
    /// Without it, logs vanish with the lab.
    pub logs: Option<&'a Path>,
    /// Beats the seed of every plan.
    pub seed: Option<u64>,
    /// For the user's commands and programs.
    pub variables: Variables,
    /// Is told the names that are being waited for.
    pub on_starting: &'a dyn Fn(&[String]),
}

/// Dropping it ends every process and removes every file, apart from logs that were sent elsewhere.
pub struct Lab {
    // Fields drop in this order: processes before the folder that they write to.
    pub simulation: Simulation,
    members: Vec<Member>,
    _services: Option<ServiceProxy>,
    etcd_members: Vec<String>,
    _port_forwards: JoinSet<()>,
    topology: Topology,
    pub shell: Shell,
    /// What runs, such as "etcd 3.5.16, kube-apiserver 1.34.3".
    pub summary: String,
    pub logs: PathBuf,
    /// Its etcd is too old for them.
    pub lacks_streaming_lists: bool,
    _scratch: TempFolder,
}

impl Lab {
    pub async fn start(spec: &LabSpec, options: Options<'_>) -> Result<Self, LabError> {
        let wanted = spec.clone();
        let store = options.store.clone();
        let installation = tokio::task::spawn_blocking(move || Installation::obtain(&wanted, &store))
            .await
            .map_err(io::Error::other)??;
        let scratch = TempFolder::new(&std::env::temp_dir(), "kubefault-")?;
        let root = scratch.path();
        let logs = options.logs.map_or_else(|| root.join("logs"), Path::to_owned);
        std::fs::create_dir_all(&logs)?;
        let topology = Topology::new(spec, root, options.journal, options.seed)?;
        let mut port_forwards = JoinSet::new();
        let mut shell = Shell::new(root, &installation.tools, options.variables)?;
        topology.apply_environment(spec, &mut shell)?;
        let streaming_lists = installation.streaming_lists;
        if streaming_lists != StreamingLists::Served && std::env::var_os(CLIENT_VARIABLE).is_none() {
            shell.variables.push((CLIENT_VARIABLE, "false".into()));
        }
        topology.proxy.control().open().await;
        let api = topology.api(spec)?;
        let services = spec.has_programs_in_pods().then(|| ServiceProxy::start(api.clone())).transpose()?;
        let mut assembler = Assembler {
            spec,
            topology: &topology,
            shell: &shell,
            root,
            logs: &logs,
            streaming_lists,
            services: services.as_ref(),
            port_forwards: &mut port_forwards,
        };
        // Clients come first, so that they end first.
        let members =
            spec.components.iter().rev().map(|each| assembler.assemble(each, installation.binaries.get(&each.name)));
        let members = members.filter_map(Result::transpose).collect::<Result<_, _>>()?;
        let etcd_members = spec.all(Role::Etcd).map(|member| member.name.clone()).collect();
        let simulation = Simulation::start(spec, api, topology.webhooks.clone())?;
        let summary = installation.summary(spec);
        let lab = Self {
            simulation,
            members,
            _services: services,
            etcd_members,
            _port_forwards: port_forwards,
            topology,
            shell,
            summary,
            logs,
            lacks_streaming_lists: streaming_lists == StreamingLists::TurnedOff,
            _scratch: scratch,
        };
        for wave in waves(spec).iter().filter(|wave| !wave.is_empty()) {
            (options.on_starting)(wave);
            lab.start_members(wave, START_TIMEOUT).await?;
            if spec.all(Role::Apiserver).any(|server| wave.contains(&server.name)) {
                lab.simulation.install().await?;
            }
        }
        Ok(lab)
    }

    pub fn proxy(&self) -> &Proxy {
        &self.topology.proxy
    }

    pub fn log(&self, name: &str) -> PathBuf {
        log_path(&self.logs, name)
    }

    /// Bypasses the proxy. Each number is a member's, in turn.
    pub async fn connect_to_etcd(
        &self,
        number: usize,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        let member = self.etcd_members.iter().cycle().nth(number % self.etcd_members.len().max(1));
        self.topology.connect_to_etcd(member.ok_or(io::ErrorKind::NotFound)?).await
    }

    fn named(&self, names: &[String]) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| names.contains(&member.name))
    }

    /// Starts them together, and waits until all are ready.
    pub async fn start_members(&self, names: &[String], limit: Duration) -> Result<(), LabError> {
        for member in self.named(names) {
            if member.is_running() {
                return Err(LabError::Running(member.name.clone()));
            }
            member.spawn().await?;
        }
        let deadline = Instant::now() + limit;
        try_join_all(self.named(names).map(|member| member.wait_until_ready(deadline))).await.map(drop)
    }

    /// With no patience, they are killed at once.
    pub async fn stop_members(&self, names: &[String], patience: Duration) {
        join_all(self.named(names).map(|member| member.stop(patience))).await;
    }

    /// The components that have ended.
    pub fn ended(&self) -> impl Iterator<Item = (&str, ExitStatus)> {
        self.members.iter().filter_map(|member| Some((&*member.name, member.termination()?.status)))
    }

    pub fn termination_of(&self, name: &str) -> Option<Termination> {
        self.members.iter().find(|member| member.name == name)?.termination()
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.members.iter().any(|member| member.name == name && member.is_running())
    }
}

/// One apiserver goes ahead: several that find an empty etcd race to fill it, and the losers exit.
fn waves(spec: &LabSpec) -> [Vec<String>; 5] {
    let names = |roles: &[Role]| {
        let starting = spec.components.iter().filter(|each| roles.contains(&each.role) && each.start == Start::WithLab);
        starting.map(|each| each.name.clone()).collect::<Vec<_>>()
    };
    let mut first = names(&[Role::Apiserver]);
    let others = first.split_off(first.len().min(1));
    [
        names(&[Role::Etcd]),
        first,
        others,
        names(&[Role::ControllerManager, Role::Scheduler, Role::Node]),
        names(&[Role::Program]),
    ]
}

fn log_path(logs: &Path, name: &str) -> PathBuf {
    logs.join(format!("{name}.log"))
}
