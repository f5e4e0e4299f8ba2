//! A proxy with a cluster behind it, and the variables that lead a command to both.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::Cluster;
use super::envtest::{self, Envtest, USE_EXISTING_CLUSTER};
use crate::inject::injector::Aim;
use crate::lab::binaries::Store;
use crate::lab::{self, Lab, LabError, LabSpec, Pool, Reuse, TempFolder, Version, environment};
use crate::proxy::Proxy;
use crate::report::journal::Journal;
use crate::rules::plan::{Deployment, Draft, Hit};

const RENEWAL_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub enum Target {
    /// An empty one each time.
    Lab(LabSpec, Arc<Store>),
    Cluster(Arc<Cluster>),
    /// The control planes that the command starts by itself.
    Envtest(Envtest),
}

/// Dropping it ends the proxy, and a lab with it.
pub struct RunningTarget {
    backing: Backing,
    pub kubeconfig: PathBuf,
    pub direct_kubeconfig: PathBuf,
}

enum Backing {
    Lab(Box<Lab>),
    Cluster { proxy: Box<Proxy>, folder: TempFolder, _renewing: AbortOnDropHandle<()> },
}

impl Target {
    pub fn deployment(&self) -> Deployment {
        match self {
            Self::Lab(spec, _) => spec.deployment(),
            Self::Cluster(cluster) => {
                let advice = Some("A kubeconfig leads only to the kube link. A rule for etcd needs --lab.");
                Deployment { advice, ..cluster.proxy.deployment() }
            }
            Self::Envtest(_) => envtest::deployment(),
        }
    }

    /// The draft and the hits to pin a reproducer by.
    pub fn locate(&self, draft: &Draft, hits: Vec<Hit>) -> (Draft, Vec<Hit>) {
        match self {
            Self::Envtest(_) if !hits.is_empty() => draft.split_by_proxy(&hits, envtest::package_of),
            _ => (draft.clone(), hits),
        }
    }
}

/// Takes up each new certificate of a credential plugin.
fn follow_certificates(proxy: &Proxy) -> impl Future<Output = ()> + use<> {
    let certificates: Vec<_> = proxy.certificates().collect();
    let control = proxy.control().clone();
    async move {
        loop {
            tokio::time::sleep(RENEWAL_PERIOD).await;
            // The apiserver checks a connection's certificate anew for every call.
            if certificates.iter().any(|each| each.reload() == Some(Ok(()))) {
                control.retire_connections();
            }
        }
    }
}

impl RunningTarget {
    pub async fn lab(
        spec: &LabSpec,
        store: &Arc<Store>,
        journal: Arc<Journal>,
        logs: Option<&Path>,
        pool: Option<&Arc<Pool>>,
    ) -> Result<Self, String> {
        let reuse = pool.map(|pool| Reuse {
            pool: pool.clone(),
            starts_anew: false,
            defers_snapshot: false,
            is_crowded: false,
        });
        let (reuse, variables) = (reuse.as_ref(), Vec::new());
        let options = lab::Options { store, journal, logs, seed: None, variables, reuse, on_starting: &|_| {} };
        let lab = Lab::start(spec, options).await.map_err(|error| error.to_string())?;
        let [kubeconfig, direct_kubeconfig] = lab.shell.kubeconfigs();
        Ok(Self { backing: Backing::Lab(Box::new(lab)), kubeconfig, direct_kubeconfig })
    }

    pub async fn cluster(cluster: &Cluster, journal: Arc<Journal>) -> Result<Self, String> {
        cluster.reach().await?;
        Self::in_front_of(cluster, journal).await.map_err(|error| error.to_string())
    }

    async fn in_front_of(cluster: &Cluster, journal: Arc<Journal>) -> Result<Self, LabError> {
        let proxy = Box::new(Proxy::start(&cluster.proxy, journal)?);
        let folder = TempFolder::in_temp_dir()?;
        let [kubeconfig, direct_kubeconfig] = ["kubeconfig", "direct.kubeconfig"].map(|name| folder.path().join(name));
        cluster.write_kubeconfigs(proxy.addresses()[0].1, &kubeconfig, &direct_kubeconfig)?;
        proxy.control().open().await;
        let _renewing = AbortOnDropHandle::new(tokio::spawn(follow_certificates(&proxy)));
        Ok(Self { backing: Backing::Cluster { proxy, folder, _renewing }, kubeconfig, direct_kubeconfig })
    }

    pub fn proxy(&self) -> &Proxy {
        match &self.backing {
            Backing::Lab(lab) => lab.proxy(),
            Backing::Cluster { proxy, .. } => proxy,
        }
    }

    /// A program that takes one of this target's two kubeconfigs.
    pub fn command(&self, program: impl AsRef<OsStr>, kubeconfig: &Path) -> Command {
        let mut command = Command::new(program);
        match &self.backing {
            Backing::Lab(lab) => {
                lab.shell.apply_environment(&mut command);
                command.envs(environment::lab_kubeconfig(kubeconfig));
                // Only here: a suite that was written for a private apiserver deletes whatever it finds.
                if std::env::var_os(USE_EXISTING_CLUSTER).is_none() {
                    command.env(USE_EXISTING_CLUSTER, "true");
                }
            }
            Backing::Cluster { folder, .. } => {
                environment::isolate(&mut command);
                command.env("KUBECONFIG", kubeconfig);
                // kubectl would otherwise leave a folder in the user's home for each port that a proxy ever had.
                command.env("KUBECACHEDIR", folder.path().join("cache"));
            }
        }
        command.env("KUBEFAULT_DIRECT_KUBECONFIG", &self.direct_kubeconfig);
        command
    }

    pub fn kubectl(&self) -> PathBuf {
        match &self.backing {
            Backing::Lab(lab) => lab.shell.bin.join("kubectl"),
            Backing::Cluster { .. } => "kubectl".into(),
        }
    }

    pub fn is_reused_lab(&self) -> bool {
        matches!(&self.backing, Backing::Lab(lab) if lab.is_reused())
    }

    /// What a reader of the results should know about the cluster.
    pub fn remark(&self) -> Option<String> {
        let Backing::Lab(lab) = &self.backing else { return None };
        lab.lacks_streaming_lists.then(|| format!("the lab ran {}; they need etcd 3.5.13 or later", lab.summary))
    }

    /// What became of a lab that is no longer whole.
    pub fn exited_component(&self) -> Option<String> {
        let Backing::Lab(lab) = &self.backing else { return None };
        lab.ended().next().map(|(name, status)| format!("the lab's {name} ended ({status})"))
    }
}

/// A target, with the flags that select it again.
pub struct SelectedTarget {
    pub target: Target,
    pub kubernetes: Option<Version>,
    /// The arguments that run a reproducer against it.
    pub rerun: Vec<String>,
}

impl SelectedTarget {
    /// What `--no-pause` would have made of it, if that is anything else.
    pub fn without_pauses(&self) -> Option<Self> {
        let Target::Envtest(envtest @ Envtest { aim: Aim::Controller, .. }) = &self.target else { return None };
        let mut rerun = self.rerun.clone();
        // Before the `--` at its end.
        rerun.insert(rerun.len().saturating_sub(1), "--no-pause".into());
        let mut envtest = envtest.clone();
        envtest.aim = Aim::ControllerWithoutPauses;
        Some(Self { target: Target::Envtest(envtest), kubernetes: self.kubernetes, rerun })
    }
}
