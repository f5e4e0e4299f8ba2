//! A small cluster of real etcd and Kubernetes programs, with the proxy in each link.

mod api;
pub mod binaries;
mod client_config;
mod components;
mod control_plane;
pub mod environment;
mod etcd;
mod hostname;
mod installation;
mod jail;
pub mod kubeconfig;
mod listeners;
mod member;
#[cfg(target_os = "linux")]
mod namespaces;
mod pki;
mod pod;
mod pool;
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
mod snapshot;
mod spec;
pub mod state;
mod streaming_lists;
mod stubs;
mod topology;
mod version;
mod watchdog;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use api::ApiError;
pub use api::{items, text};
use binaries::{BinaryError, Store};
use components::{Assembler, ClientAssembler, ClientNetwork, log_path};
use control_plane::ControlPlane;
pub use environment::Variables;
use futures_util::future::{join_all, try_join_all};
use installation::Installation;
use member::Member;
pub use member::Termination;
pub use pki::{Authority, Keys};
use pod::PodError;
pub use pod::sandbox;
use pool::Checkout;
pub use pool::{Pool, Reuse};
pub use port_forward::accept_with_retry;
pub use ports::Port;
pub use process::{Ending, NOT_RUNNABLE, Process, TempFolder, log_tail, on_path};
pub use process_tree::ProcessTree;
pub use role::Role;
pub use shell::{SCENARIO_DIR, Shell, command_without_lab, could_not_run};
pub use simulation::{PodSelector, PodState, Simulation};
pub use spec::{
    CertManager, Component, FailurePolicy, LabSpec, NamespacedName, PodSource, Pods, Start, StubApi, StubWebhook,
};
use streaming_lists::{CLIENT_VARIABLE, StreamingLists};
use tokio::time::Instant;
pub use version::Version;

use crate::inject::etcd::DirectClient;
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
    #[error("cannot register the lab's webhooks and aggregated APIs, which need Kubernetes 1.16 or later: {0}")]
    Stubs(#[source] ApiError),
    #[error("cannot restore the snapshot: {0}")]
    Restore(String),
    #[error("{0} is running already")]
    Running(String),
    #[error("{0} is not running")]
    NotRunning(String),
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
    /// Without it, the lab has a control plane of its own.
    pub reuse: Option<&'a Reuse>,
    /// Is told the names that are being waited for.
    pub on_starting: &'a dyn Fn(&[String]),
}

impl Options<'_> {
    fn is_crowded(&self) -> bool {
        self.reuse.is_some_and(|reuse| reuse.is_crowded)
    }
}

/// Dropping it ends every process and removes every file, apart from logs that were sent elsewhere, and a pool's control plane.
pub struct Lab {
    // Fields drop in this order: processes before the folder that they write to, and clients before their servers.
    pub simulation: Simulation,
    clients: Vec<Member>,
    _network: ClientNetwork,
    pub shell: Shell,
    /// What runs, such as "etcd 3.5.16, kube-apiserver 1.34.3".
    pub summary: String,
    pub logs: PathBuf,
    /// Its etcd is too old for them.
    pub lacks_streaming_lists: bool,
    control_plane: Checkout,
    _scratch: TempFolder,
}

/// One that has been reset, or else one whose servers are still to be started.
async fn check_out(spec: &LabSpec, options: &Options<'_>, logs: &Path) -> Result<Checkout, LabError> {
    let Options { store, journal, seed, reuse, .. } = options;
    let pool = reuse.map(|reuse| reuse.pool.clone());
    let kept_logs = options.logs.map(Path::to_owned);
    if let Some(mut idle) = reuse.filter(|reuse| !reuse.starts_anew).and_then(|reuse| reuse.pool.take(spec)) {
        if idle.spec != *spec {
            idle.installation = Installation::obtain(spec, store).await?;
        }
        match Box::pin(idle.reset(spec, journal.clone())).await {
            Ok(()) => return Ok(Checkout::new(idle, pool, kept_logs)),
            Err(error) => {
                journal.notice(&format!("the lab starts afresh, since the last one cannot be reset: {error}"));
                pool.iter().for_each(|pool| *pool.last_failure.lock() = Some(error.to_string()));
            }
        }
    }
    let installation = Installation::obtain(spec, store).await?;
    let logs = pool.is_none().then_some(logs);
    Ok(Checkout::new(
        ControlPlane::new(spec, installation, journal.clone(), *seed, logs, options.is_crowded()).await?,
        pool,
        kept_logs,
    ))
}

impl Lab {
    pub async fn start(spec: &LabSpec, options: Options<'_>) -> Result<Self, LabError> {
        let (reuse, on_starting) = (options.reuse, options.on_starting);
        let lab = Self::assemble(spec, options).await?;
        let start = async |wave: &[String]| {
            on_starting(wave);
            lab.start_members(wave, START_TIMEOUT).await
        };
        let [server_waves @ .., controllers, programs] = waves(spec);
        for wave in server_waves.iter().filter(|wave| !wave.is_empty() && !lab.is_reused()) {
            start(wave).await?;
            if spec.all(Role::Apiserver).any(|server| wave.contains(&server.name)) {
                lab.simulation.install().await?;
                stubs::register(spec, &lab.control_plane.topology.api(spec)?).await.map_err(LabError::Stubs)?;
            }
        }
        if reuse.is_some_and(|reuse| !reuse.defers_snapshot) {
            lab.take_snapshot().await;
        }
        for wave in [controllers, programs].iter().filter(|wave| !wave.is_empty()) {
            start(wave).await?;
        }
        Ok(lab)
    }

    async fn assemble(spec: &LabSpec, options: Options<'_>) -> Result<Self, LabError> {
        let scratch = TempFolder::in_temp_dir()?;
        let root = scratch.path();
        let logs = options.logs.map_or_else(|| root.join("logs"), Path::to_owned);
        std::fs::create_dir_all(&logs)?;
        let is_crowded = options.is_crowded();
        let control_plane = check_out(spec, &options, &logs).await?;
        let ControlPlane { topology, installation, services, .. } = &*control_plane;
        let mut shell = Shell::new(root, &installation.tools, options.variables)?;
        topology.apply_environment(spec, &mut shell)?;
        let streaming_lists = installation.streaming_lists;
        if streaming_lists != StreamingLists::Served && std::env::var_os(CLIENT_VARIABLE).is_none() {
            shell.variables.push((CLIENT_VARIABLE, "false".into()));
        }
        let mut network = ClientNetwork::default();
        let common =
            Assembler { spec, topology, installation, services: services.as_ref(), root, logs: &logs, is_crowded };
        let mut assembler = ClientAssembler { common, shell: &shell, network: &mut network };
        // Programs come first, so that they end first.
        let clients = spec.clients().rev().filter_map(|client| assembler.client(client).transpose());
        Ok(Self {
            clients: clients.collect::<Result<_, _>>()?,
            simulation: Simulation::start(spec, topology.api(spec)?, topology.webhooks.clone())?,
            _network: network,
            shell,
            summary: installation.summary(spec),
            logs,
            lacks_streaming_lists: streaming_lists == StreamingLists::TurnedOff,
            control_plane,
            _scratch: scratch,
        })
    }

    /// Whether its control plane has served an earlier lab.
    pub fn is_reused(&self) -> bool {
        self.control_plane.resets > 0
    }

    /// Fixes the state that later labs of its pool start from, unless it has itself started from that.
    pub async fn take_snapshot(&self) {
        if !self.is_reused()
            && let Err(error) = Box::pin(self.control_plane.take_snapshot()).await
        {
            self.proxy().control().injector.journal().notice(&format!("the lab will not be reused: {error}"));
        }
        self.control_plane.note_started();
    }

    pub fn proxy(&self) -> &Proxy {
        &self.control_plane.topology.proxy
    }

    pub fn log(&self, name: &str) -> PathBuf {
        let is_server = self.control_plane.spec.servers().any(|server| server.name == name);
        log_path(if is_server { &self.control_plane.logs } else { &self.logs }, name)
    }

    /// Bypasses the proxy. Each number is a member's, in turn.
    pub async fn connect_to_etcd(&self, number: usize) -> io::Result<DirectClient> {
        self.control_plane.connect_to_etcd(number).await
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.clients.iter().chain(&self.control_plane.servers)
    }

    fn named(&self, names: &[String]) -> impl Iterator<Item = &Member> {
        self.members().filter(|member| names.contains(&member.name))
    }

    /// Stops their processes, as a machine that freezes would.
    pub fn pause_members(&self, names: &[String]) -> Result<(), LabError> {
        if let Some(name) = names.iter().find(|name| !self.is_running(name)) {
            return Err(LabError::NotRunning(name.clone()));
        }
        self.named(names).for_each(Member::pause);
        Ok(())
    }

    pub fn resume_members(&self, names: &[String]) {
        self.named(names).for_each(Member::resume);
    }

    /// From their next start on. The lab's spec has to list it among their later versions.
    pub fn switch_version(&self, names: &[String], version: Version) {
        self.named(names).for_each(|member| member.switch_to(version));
    }

    /// Starts them together, and waits until all are ready.
    pub async fn start_members(&self, names: &[String], limit: Duration) -> Result<(), LabError> {
        let deadline = self.spawn_members(names, limit).await?;
        try_join_all(self.named(names).map(|member| member.wait_until_ready(deadline))).await.map(drop)
    }

    /// Waits until each is ready, has ended, or is out of time. Returns why those that are not ready are not.
    pub async fn try_to_start_members(&self, names: &[String], limit: Duration) -> Result<Vec<LabError>, LabError> {
        let deadline = self.spawn_members(names, limit).await?;
        let outcomes = join_all(self.named(names).map(|member| member.wait_until_ready(deadline))).await;
        Ok(outcomes.into_iter().filter_map(Result::err).collect())
    }

    /// Returns by when they are to be ready.
    async fn spawn_members(&self, names: &[String], limit: Duration) -> Result<Instant, LabError> {
        for member in self.named(names) {
            if member.is_running() {
                return Err(LabError::Running(member.name.clone()));
            }
            member.spawn().await?;
        }
        Ok(Instant::now() + limit)
    }

    /// With no patience, they are killed at once.
    pub async fn stop_members(&self, names: &[String], patience: Duration) {
        join_all(self.named(names).map(|member| member.stop(patience))).await;
    }

    /// The components that have ended.
    pub fn ended(&self) -> impl Iterator<Item = (&str, ExitStatus)> {
        self.members().filter_map(|member| Some((&*member.name, member.termination()?.status)))
    }

    pub fn termination_of(&self, name: &str) -> Option<Termination> {
        self.members().find(|member| member.name == name)?.termination()
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.members().any(|member| member.name == name && member.is_running())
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
