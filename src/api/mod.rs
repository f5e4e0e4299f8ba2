//! The public Rust API, for tests. All of it stays supported, so it is small.

mod faults;
mod host;

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

pub use faults::{Counters, Faults};
use host::Host;

use crate::control::setup::Setup;
use crate::lab::LabSpec;
use crate::lab::binaries::{Program, Store};
use crate::lab::kubeconfig;
use crate::proxy::{self, ListenerConfig, ProxyConfig};
use crate::rules::document::Source;
use crate::rules::model::Link;
use crate::runner::harness::{Cluster, ClusterError, Target};

/// What went wrong, in the words that the command line would use.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A bad plan, file, name or version.
    #[error("{0}")]
    BadInput(String),
    /// A missing program, a port in use, or a cluster that cannot be reached.
    #[error("{0}")]
    CouldNotRun(String),
}

/// A test that returns an error prints this form, and a plan's mistakes take several lines.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn bad_input(cause: impl ToString) -> Error {
    Error::BadInput(cause.to_string())
}

fn could_not_run(cause: impl ToString) -> Error {
    Error::CouldNotRun(cause.to_string())
}

/// A real etcd and kube-apiserver, with the proxy in both links. Dropping it ends them.
pub struct Lab {
    host: Host,
    kubeconfigs: [PathBuf; 2],
    kubectl: PathBuf,
}

impl Lab {
    /// Starts the default versions, and fetches them first if it has to.
    pub fn start() -> Result<Self, Error> {
        Self::of(LabSpec::plain(None, None))
    }

    /// Starts a version of Kubernetes such as `"1.30.3"`.
    pub fn start_kubernetes(version: &str) -> Result<Self, Error> {
        Self::of(LabSpec::plain(Some(Program::KubeApiserver.parse_version(version).map_err(bad_input)?), None))
    }

    fn of(spec: LabSpec) -> Result<Self, Error> {
        let target = Target::Lab(spec, Arc::new(Store::new(Vec::new(), Box::new(|_| {}))));
        let (host, (kubeconfigs, kubectl)) = Host::start(async move |journal| {
            let stage = target.start(journal, None).await.map_err(could_not_run)?;
            let paths = ([stage.kubeconfig.clone(), stage.direct_kubeconfig.clone()], stage.kubectl());
            Ok((stage.proxy().control().clone(), paths, stage))
        })?;
        Ok(Self { host, kubeconfigs, kubectl })
    }

    /// An administrator's kubeconfig that leads through the proxy.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfigs[0]
    }

    /// One that goes around the kube link's faults, for a test's own assertions.
    pub fn direct_kubeconfig(&self) -> &Path {
        &self.kubeconfigs[1]
    }

    /// The lab's own `kubectl`, with `KUBECONFIG` set to [`Self::kubeconfig`].
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(&self.kubectl);
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    /// Puts a plan in force, given as YAML or JSON.
    pub fn apply(&self, plan: &str) -> Result<Faults<'_>, Error> {
        Faults::apply(&self.host, plan)
    }
}

/// A proxy in front of servers that run already. Dropping it closes every connection.
pub struct Proxy {
    host: Host,
    addresses: Vec<(Arc<str>, SocketAddr)>,
    kubeconfig: Option<PathBuf>,
}

impl Proxy {
    /// Stands in front of the cluster of a kubeconfig's current context, as `kubefault exec` does.
    pub fn for_kubeconfig(path: impl AsRef<Path>) -> Result<Self, Error> {
        let cluster = Cluster::new(kubeconfig::load(Some(path.as_ref()), None).map_err(bad_input)?);
        let cluster = cluster.map_err(|error| {
            if matches!(error, ClusterError::Kubeconfig(_)) { bad_input(error) } else { could_not_run(error) }
        })?;
        let (host, (addresses, kubeconfig)) = Host::start(async move |journal| {
            let target = Target::Cluster(Arc::new(cluster));
            let stage = target.start(journal, None).await.map_err(could_not_run)?;
            let found = (stage.proxy().addresses().to_vec(), Some(stage.kubeconfig.clone()));
            Ok((stage.proxy().control().clone(), found, (stage, target)))
        })?;
        Ok(Self { host, addresses, kubeconfig })
    }

    /// Stands in front of an etcd without TLS, such as `http://127.0.0.1:2379`, on a free loopback port.
    pub fn for_etcd(url: &str) -> Result<Self, Error> {
        let listener = ListenerConfig::new(
            "etcd-1".into(),
            Link::Etcd,
            "127.0.0.1:0".into(),
            vec![url.parse().map_err(Error::BadInput)?],
        );
        Self::of(ProxyConfig { listeners: vec![listener], ..ProxyConfig::default() })
    }

    /// Starts the listeners of a `kind: Proxy` file. One that has plans, a control API, a journal, guards or
    /// interception is refused.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let setup = Source::read(path).and_then(|source| Setup::from_source(&source, path)).map_err(bad_input)?;
        let intercepts = setup.proxy.listeners.iter().any(|listener| listener.intercept.is_some());
        if !setup.plans.is_empty()
            || setup.admin.is_some()
            || setup.journal.is_some()
            || !setup.guards.is_empty()
            || intercepts
        {
            return Err(bad_input(format!(
                "{}: `plans`, `admin`, `journal`, `guards` and `intercept` are only for `kubefault proxy`",
                path.display()
            )));
        }
        Self::of(setup.proxy)
    }

    fn of(config: ProxyConfig) -> Result<Self, Error> {
        let (host, addresses) = Host::start(async move |journal| {
            let proxy = proxy::Proxy::start(&config, journal)
                .map_err(|error| if error.is_bad_input() { bad_input(error) } else { could_not_run(error) })?;
            proxy.control().open().await;
            Ok((proxy.control().clone(), proxy.addresses().to_vec(), proxy))
        })?;
        Ok(Self { host, addresses, kubeconfig: None })
    }

    /// Where a listener is. Outside a Proxy file it is called `etcd-1` or `kube-1`.
    pub fn address(&self, listener: &str) -> Option<SocketAddr> {
        self.addresses.iter().find(|(name, _)| &**name == listener).map(|(_, address)| *address)
    }

    /// A kubeconfig that leads through the proxy, if that was made by [`Self::for_kubeconfig`].
    pub fn kubeconfig(&self) -> Option<&Path> {
        self.kubeconfig.as_deref()
    }

    /// Puts a plan in force, given as YAML or JSON.
    pub fn apply(&self, plan: &str) -> Result<Faults<'_>, Error> {
        Faults::apply(&self.host, plan)
    }

    /// As [`Self::apply`], and permits what `--allow-destructive` does: faults that lie about stored data, or leave
    /// lasting changes.
    pub fn apply_destructive(&self, plan: &str) -> Result<Faults<'_>, Error> {
        Faults::apply_destructive(&self.host, plan)
    }
}
