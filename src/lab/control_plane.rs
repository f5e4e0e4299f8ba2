//! The part of a lab that is slow to start, and can serve one run after another: etcd, the apiservers and the proxy.

use std::cell::OnceCell;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::api::Api;
use super::components::{Assembler, log_path};
use super::installation::Installation;
use super::member::Member;
use super::pod::ServiceProxy;
use super::snapshot::{ResetError, Snapshot};
use super::topology::Topology;
use super::{LabError, LabSpec, Pods, Role, Start, TempFolder};
use crate::inject::etcd::DirectClient;
use crate::proxy::Control;
use crate::report::journal::Journal;
use crate::rules::model::Link;
use crate::rules::plan::{Fault, Rule};

/// An apiserver's memory grows with each CRD that it has served, and etcd's with each write.
const MAX_RESETS: usize = 200;

pub struct ControlPlane {
    // Fields drop in this order: processes before the folder that they write to.
    pub servers: Vec<Member>,
    pub services: Option<ServiceProxy>,
    pub topology: Topology,
    /// Of the lab that it serves, or has served last.
    pub spec: LabSpec,
    pub installation: Installation,
    /// What a reset goes back to.
    snapshot: OnceCell<Snapshot>,
    pub resets: usize,
    /// The servers'.
    pub logs: PathBuf,
    pub scratch: TempFolder,
}

impl ControlPlane {
    /// Its servers are not started yet. Without `logs`, they write to a folder of its own.
    pub async fn new(
        spec: &LabSpec,
        installation: Installation,
        journal: Arc<Journal>,
        seed: Option<u64>,
        logs: Option<&Path>,
        is_crowded: bool,
    ) -> Result<Self, LabError> {
        let scratch = TempFolder::in_temp_dir()?;
        let root = scratch.path();
        let logs = logs.map_or_else(|| root.join("logs"), Path::to_owned);
        std::fs::create_dir_all(&logs)?;
        let topology = Topology::new(spec, root, journal, seed)?;
        topology.proxy.control().open().await;
        let api = topology.api(spec)?;
        let has_anything_to_call = spec.has_services() || spec.pods == Pods::Simulated;
        let services = has_anything_to_call.then(|| ServiceProxy::start(api, spec, &topology)).transpose()?;
        let assembler = Assembler {
            spec,
            topology: &topology,
            installation: &installation,
            services: services.as_ref(),
            root,
            logs: &logs,
            is_crowded,
        };
        // The apiservers come first, so that they end first.
        let servers = spec.servers().rev().filter_map(|server| assembler.server(server).transpose());
        let servers = servers.collect::<Result<_, _>>()?;
        let spec = spec.clone();
        Ok(Self {
            servers,
            services,
            topology,
            spec,
            installation,
            snapshot: OnceCell::new(),
            resets: 0,
            logs,
            scratch,
        })
    }

    pub fn control(&self) -> &Control {
        self.topology.proxy.control()
    }

    /// Each number is a member's, in turn.
    pub async fn connect_to_etcd(&self, number: usize) -> io::Result<DirectClient> {
        let members: Vec<_> = self.spec.all(Role::Etcd).collect();
        let member = members.get(number % members.len().max(1)).ok_or(io::ErrorKind::NotFound)?;
        DirectClient::over(self.topology.connect_to_etcd(&member.name).await?).await
    }

    fn apiservers(&self) -> io::Result<Vec<Api>> {
        self.spec.all(Role::Apiserver).map(|server| self.topology.api_of([server])).collect()
    }

    pub async fn take_snapshot(&self) -> Result<(), ResetError> {
        let taken = Snapshot::take(&self.connect_to_etcd(0).await?, &self.topology.api(&self.spec)?).await?;
        self.snapshot.get_or_init(|| taken);
        Ok(())
    }

    /// Whether a reset could undo all that its last run has done.
    pub fn is_reusable(&self) -> bool {
        let mut rules = self.control().statuses().into_iter().flat_map(|plan| plan.rules);
        self.snapshot.get().is_some()
            && self.resets < MAX_RESETS
            && self.spec.servers().all(|server| server.start == Start::WithLab)
            && self.servers.iter().all(Member::has_run_without_a_break)
            && rules.all(|rule| leaves_no_trace(&rule.loaded.rule))
            && !self.control().injector.is_draining()
            && !self.control().has_api_clients()
    }

    /// Puts it back to its snapshot, for a lab with the same servers.
    pub async fn reset(&mut self, spec: &LabSpec, journal: Arc<Journal>) -> Result<(), ResetError> {
        let (etcd, apiservers) = (self.connect_to_etcd(0).await?, self.apiservers()?);
        let revision = self.snapshot.get_mut().ok_or(ResetError::NoSnapshot)?.restore(&etcd, &apiservers).await?;
        self.control().reset(revision, &spec.program_names()).await;
        self.control().injector.set_journal(journal);
        // The servers append, and so go on at the start.
        self.servers.iter().try_for_each(|server| std::fs::write(&server.log, ""))?;
        self.spec = spec.clone();
        self.resets += 1;
        Ok(())
    }

    pub fn copy_logs(&self, folder: &Path) -> io::Result<()> {
        self.servers.iter().try_for_each(|server| std::fs::copy(&server.log, log_path(folder, &server.name)).map(drop))
    }
}

/// Other faults can leave an apiserver with a wrong cache, or in a back-off.
fn leaves_no_trace(rule: &Rule) -> bool {
    match rule.matcher.link {
        Link::Kube | Link::Webhook => true,
        Link::Etcd => matches!(rule.fault, Fault::Delay(_) | Fault::Conflict(_)),
        Link::Peer | Link::Aggregated | Link::Tcp => false,
    }
}
