//! The public Rust API, for tests. All of it stays supported, so it is small.

mod faults;
mod host;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

pub use faults::{Counters, Faults};
use host::Host;
use tokio::sync::oneshot;

use crate::Error;
use crate::control::config::DaemonConfig;
use crate::control::daemon::Daemon;
use crate::lab::LabSpec;
use crate::lab::binaries::{Program, Store};
use crate::lab::kubeconfig;
use crate::proxy::{self, ListenerConfig, ProxyConfig};
use crate::rules::document::Source;
use crate::rules::model::Link;
use crate::runner::command::{Cluster, RunningTarget};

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
        Self::of(LabSpec::plain(Some(Program::KubeApiserver.parse_version(version).map_err(Error::bad_input)?), None))
    }

    fn of(spec: LabSpec) -> Result<Self, Error> {
        let store = Arc::new(Store::new(Vec::new(), Box::new(|_| {})));
        let (host, (kubeconfigs, kubectl)) = Host::start(async move |journal| {
            let running = RunningTarget::lab(&spec, &store, journal, None, None).await.map_err(Error::could_not_run)?;
            let paths = ([running.kubeconfig.clone(), running.direct_kubeconfig.clone()], running.kubectl());
            Ok((running.proxy().control().clone(), paths, running))
        })?;
        Ok(Self { host, kubeconfigs, kubectl })
    }

    /// An administrator's kubeconfig that leads through the proxy.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfigs[0]
    }

    /// One that bypasses the kube link's faults, for a test's own assertions.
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
    admin_address: Option<String>,
    kubeconfig: Option<PathBuf>,
}

impl Proxy {
    /// Stands in front of the cluster of a kubeconfig's current context, as `kubefault exec` does.
    pub fn for_kubeconfig(path: impl AsRef<Path>) -> Result<Self, Error> {
        let cluster = Cluster::new(kubeconfig::load(Some(path.as_ref()), None).map_err(Error::bad_input)?)?;
        let (host, kubeconfig) = Host::start(async move |journal| {
            let running = RunningTarget::cluster(&cluster, journal).await.map_err(Error::could_not_run)?;
            Ok((running.proxy().control().clone(), running.kubeconfig.clone(), (running, cluster)))
        })?;
        Ok(Self { host, admin_address: None, kubeconfig: Some(kubeconfig) })
    }

    /// Stands in front of an etcd without TLS, such as `http://127.0.0.1:2379`, on a free loopback port.
    pub fn for_etcd(url: &str) -> Result<Self, Error> {
        let listener = ListenerConfig::new(
            "etcd-1".into(),
            Link::Etcd,
            "127.0.0.1:0".into(),
            vec![url.parse().map_err(Error::BadInput)?],
        );
        let config = ProxyConfig { listeners: vec![listener], ..ProxyConfig::default() };
        let (host, ()) = Host::start(async move |journal| {
            let proxy = proxy::Proxy::start(&config, journal)?;
            proxy.control().open().await;
            Ok((proxy.control().clone(), (), proxy))
        })?;
        Ok(Self { host, admin_address: None, kubeconfig: None })
    }

    /// Runs a `kind: Proxy` file as `kubefault proxy --config` does, with its plans, guards, journal, interception and
    /// control API, and reloads its files when they change. Its log goes to stderr.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let config =
            Source::read(path).and_then(|source| DaemonConfig::from_source(&source, path)).map_err(Error::bad_input)?;
        let (host, admin_address) = Host::start(async move |_| {
            let daemon = Daemon::start(config, false).await?;
            let control = daemon.control().clone();
            let admin_address = daemon.admin_address().map(String::from);
            let (tell_ready, is_ready) = oneshot::channel();
            let running =
                tokio::task::spawn_local(daemon.run(|| _ = tell_ready.send(()), async || std::future::pending().await));
            if is_ready.await.is_err() {
                running.await.map_err(Error::could_not_run)??;
            }
            Ok((control, admin_address, ()))
        })?;
        Ok(Self { host, admin_address, kubeconfig: None })
    }

    /// The address of the control API, if a Proxy file asks for one. Port 0 has been replaced by the real port.
    pub fn admin_address(&self) -> Option<&str> {
        self.admin_address.as_deref()
    }

    /// Where a listener is. Outside a Proxy file it is called `etcd-1` or `kube-1`.
    pub fn address(&self, listener: &str) -> Option<SocketAddr> {
        self.host.control.addresses.iter().find(|(name, _)| &**name == listener).map(|(_, address)| *address)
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
