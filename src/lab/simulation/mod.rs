//! Stands in for the parts of a cluster that a lab has none of. It reports what they would, and runs nothing.

mod cert_manager;
mod claims;
mod kubelet_api;
mod node;
mod pod_status;
mod pods;

use std::io;

pub use kubelet_api::serve_kubelet_api;
pub use node::{ADDRESS as NODE_ADDRESS, HOSTNAME as NODE_HOSTNAME, NAME as NODE_NAME};
pub use pod_status::{PodState, status_of_pod};
use pods::PodSimulator;
pub use pods::{NO_SCHEDULER, PodSelector};

use super::api::{Api, ApiError};
use super::pki::Authority;
use super::spec::{CertManager, LabSpec, Pods};
use crate::proxy::Thread;

/// It runs until it is dropped.
pub struct Simulation {
    pub pods: PodSimulator,
    api: Api,
    has_pods: bool,
    has_cert_manager: bool,
    _threads: Vec<Thread>,
}

impl Simulation {
    pub fn start(spec: &LabSpec, api: Api, authority: Authority) -> io::Result<Self> {
        let (has_pods, has_cert_manager) = (spec.pods == Pods::Simulated, spec.cert_manager == CertManager::Simulated);
        let pods = PodSimulator::new(api.clone());
        let mut threads = Vec::new();
        if has_pods {
            let (api, pods) = (api.clone(), pods.clone());
            threads.push(Thread::spawn("pods", move || async move {
                let on_schedulable = async || pods.schedule_waiting().await;
                tokio::join!(pods.follow(), node::follow(&api, on_schedulable), claims::follow(&api));
            })?);
        }
        if has_cert_manager {
            let api = api.clone();
            threads.push(Thread::spawn("cert-manager", move || async move {
                cert_manager::follow(&api, &authority).await;
            })?);
        }
        Ok(Self { pods, api, has_pods, has_cert_manager, _threads: threads })
    }

    /// Makes the objects that a first step may count on.
    pub async fn install(&self) -> Result<(), ApiError> {
        if self.has_pods {
            node::register(&self.api).await?;
        }
        if self.has_cert_manager {
            cert_manager::install(&self.api).await?;
        }
        Ok(())
    }
}
