//! The proxy of one control plane, and the flags that put the real apiserver behind it.

use std::convert::Infallible;
use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::TcpStream;

use super::flags::Flags;
use super::stand_in::Registration;
use crate::lab::{Authority, Keys, LabError, Port};
use crate::proxy::{
    CertifiedKeyFiles, Endpoint, IdentityMode, ListenerConfig, Proxy, ProxyConfig, ServerTls, StartError,
    UpstreamConfig, UpstreamTls,
};
use crate::report::journal::Journal;
use crate::rules::model::Link;
use crate::rules::plan::{Deployment, ListenerShape};

const APISERVER: &str = "apiserver";
const ETCD: &str = "etcd";
const ETCD_SUFFIX: &str = ":etcd";
/// An apiserver refuses to advertise loopback, and does not start on a machine that has no other address.
const EXAMPLE_ADDRESS: &str = "192.0.2.1";
const PROBE_PAUSE: Duration = Duration::from_millis(25);

#[derive(Debug, thiserror::Error)]
pub enum ControlPlaneError {
    #[error("it was started without a usable --{0}")]
    Flag(&'static str),
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Pki(#[from] LabError),
    #[error(transparent)]
    Proxy(#[from] StartError),
}

pub struct ControlPlane {
    pub proxy: Proxy,
    /// Where the suite expects its apiserver.
    pub port: u16,
    pub flags: Flags,
    name: String,
    apiserver: SocketAddr,
    _reserved: Port,
    _files: TempDir,
}

pub fn deployment() -> Deployment {
    let shape = |(link, upstream): (Link, &str)| ListenerShape {
        name: ListenerShape::ANY_NAME.into(),
        link,
        upstreams: vec![upstream.into()],
        verifies_clients: link.is_kubernetes_api(),
    };
    let listeners = [(Link::Kube, APISERVER), (Link::Etcd, ETCD)].map(shape).into();
    Deployment { listeners, allow_destructive: true, ..Deployment::default() }
}

/// The control plane that a listener belongs to.
pub fn package_of(listener: &str) -> &str {
    listener.strip_suffix(ETCD_SUFFIX).unwrap_or(listener)
}

impl ControlPlane {
    pub fn start(
        name: &str,
        Registration { package, flags }: &Registration,
        scratch: &Path,
        journal: Arc<Journal>,
    ) -> Result<Self, ControlPlaneError> {
        let files = tempfile::tempdir_in(scratch)?;
        let port = flags.get("secure-port").and_then(|port| port.parse().ok()).filter(|port| *port != 0);
        let port = port.ok_or(ControlPlaneError::Flag("secure-port"))?;
        let host: IpAddr = flags
            .get("bind-address")
            .unwrap_or("0.0.0.0")
            .parse()
            .map_err(|_| ControlPlaneError::Flag("bind-address"))?;
        let reserved = Port::reserve()?;
        let apiserver =
            SocketAddr::new(if host.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { host }, reserved.number);
        let endpoint = format!("https://{apiserver}").parse().map_err(io::Error::other)?;
        let identity = serving_certificate(flags, package)?;
        let mut kube = ListenerConfig {
            upstreams: vec![UpstreamConfig { name: APISERVER.into(), endpoint }],
            // Its CA is only in the suite's memory.
            upstream_tls: UpstreamTls { ca: Some(identity.cert.clone()), is_pinned: true, ..UpstreamTls::default() },
            tls: Some(ServerTls { identity, client_ca: flags.get("client-ca-file").map(|file| package.join(file)) }),
            // It listens where the suite has told the apiserver to.
            exposes_upstream: true,
            ..ListenerConfig::new(name.into(), Link::Kube, SocketAddr::new(host, port).to_string(), Vec::new())
        };
        let mut flags = flags.clone();
        flags.set("secure-port", reserved.number);
        if flags.get("advertise-address").is_none() && host.is_loopback() {
            flags.set("advertise-address", EXAMPLE_ADDRESS);
        }
        reissue_clients(&mut kube, &mut flags, files.path())?;
        let listeners = [kube].into_iter().chain(etcd_listener(name, &flags)).collect();
        let proxy =
            Proxy::start(&ProxyConfig { listeners, allow_destructive: true, ..ProxyConfig::default() }, journal)?;
        if let Some((_, etcd)) = proxy.addresses().get(1) {
            flags.set("etcd-servers", format!("http://{etcd}"));
        }
        Ok(Self { proxy, port, flags, name: name.into(), apiserver, _reserved: reserved, _files: files })
    }

    /// Until the apiserver listens, envtest's probes wait, and leave no trail of failed connections.
    pub async fn open(&self) -> Infallible {
        self.proxy.control().open_listener(&format!("{}{ETCD_SUFFIX}", self.name));
        while TcpStream::connect(self.apiserver).await.is_err() {
            tokio::time::sleep(PROBE_PAUSE).await;
        }
        self.proxy.control().open().await;
        std::future::pending().await
    }
}

fn serving_certificate(flags: &Flags, package: &Path) -> Result<CertifiedKeyFiles, ControlPlaneError> {
    let file = |flag, default: &str| {
        let in_cert_dir = || flags.get("cert-dir").map(|folder| Path::new(folder).join(default));
        let path = flags.get(flag).map(PathBuf::from).or_else(in_cert_dir);
        path.map(|path| package.join(path)).ok_or(ControlPlaneError::Flag("cert-dir"))
    };
    Ok(CertifiedKeyFiles {
        cert: file("tls-cert-file", "apiserver.crt")?,
        key: file("tls-private-key-file", "apiserver.key")?,
    })
}

/// The key of the suite's client CA is only in its memory, so the apiserver is told to trust a second one.
fn reissue_clients(kube: &mut ListenerConfig, flags: &mut Flags, folder: &Path) -> Result<(), ControlPlaneError> {
    let Some(theirs) = kube.tls.as_ref().and_then(|tls| tls.client_ca.clone()) else { return Ok(()) };
    let theirs = fs::read(&theirs).map_err(|source| ControlPlaneError::File { path: theirs, source })?;
    let ours = Authority::new(folder, "envtest", &Keys::quick()?)?.files;
    let both = folder.join("client-cas.crt");
    fs::write(&both, [theirs, b"\n".into(), fs::read(&ours.cert)?].concat())?;
    flags.set("client-ca-file", both.display());
    kube.identity = Some(IdentityMode::Reissue(ours));
    Ok(())
}

/// `None` for an etcd with TLS, which only a suite that brings its own has.
fn etcd_listener(name: &str, flags: &Flags) -> Option<ListenerConfig> {
    let member = |url: &str| {
        let endpoint = url.parse::<Endpoint>().ok().filter(|endpoint| !endpoint.is_secure())?;
        Some(UpstreamConfig { name: ETCD.into(), endpoint })
    };
    let upstreams: Vec<_> =
        flags.all("etcd-servers").flat_map(|urls| urls.split(',')).map(member).collect::<Option<_>>()?;
    let etcd_prefix = flags.get("etcd-prefix").unwrap_or(ListenerConfig::DEFAULT_ETCD_PREFIX).into();
    let plain = ListenerConfig::new(format!("{name}{ETCD_SUFFIX}"), Link::Etcd, "127.0.0.1:0".into(), Vec::new());
    (!upstreams.is_empty()).then_some(ListenerConfig { upstreams, etcd_prefix, ..plain })
}
