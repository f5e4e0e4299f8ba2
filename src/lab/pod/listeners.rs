//! Puts the proxy in front of the webhooks and aggregated APIs that programs in pods serve.
//!
//! A listener shows the pod's own certificate, so that an apiserver trusts it just as far as it trusts the pod.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::endpoints::PodPort;
use crate::lab::listeners::name_for_pods;
use crate::lab::topology::{Trust, to_service};
use crate::proxy::{
    CertifiedKeyFiles, Endpoint, ListenerConfig, ListenerOpener, UpstreamConfig, UpstreamTls, certificates,
    certified_key, serving_certificate,
};
use crate::rules::model::Link;

const MAX_LISTENERS: usize = 256;
const MAX_FILES: usize = 1024;

pub struct PodListeners {
    opener: ListenerOpener,
    front_proxy: Trust,
    /// The forward proxy that leads to a pod's address.
    service_proxy_url: String,
    /// By the program, and its address and port.
    open: RefCell<HashMap<(String, SocketAddr, Link), PodListener>>,
}

struct PodListener {
    leaf: CertificateDer<'static>,
    certificate: PathBuf,
    address: SocketAddr,
    _accepting: DropGuard,
}

impl PodListeners {
    pub fn new(opener: ListenerOpener, front_proxy: Trust, service_proxy_url: String) -> Self {
        Self { opener, front_proxy, service_proxy_url, open: RefCell::default() }
    }

    /// `probe` is a new connection to the port, which `host` names. The error says why the proxy has to stay out of the way.
    pub async fn in_front_of(
        &self,
        pod_port: &PodPort,
        link: Link,
        host: &str,
        probe: TcpStream,
    ) -> io::Result<SocketAddr> {
        let (pod, port) = pod_port;
        let named: Endpoint = format!("https://{host}").parse().map_err(io::Error::other)?;
        let shown =
            serving_certificate(probe, &named).await.ok_or(io::Error::other("it completes no TLS handshake"))?;
        if shown.asks_for_client_certificate && !link.comes_from_front_proxy() {
            return Err(io::Error::other("it asks for a client certificate"));
        }
        let address = SocketAddr::from((pod.manifest.address, *port));
        let key = (pod.program.clone(), address, link);
        let is_current = |open: &&PodListener| open.leaf == shown.leaf && open.certificate.starts_with(&pod.volumes);
        if let Some(open) = self.open.borrow().get(&key).filter(is_current) {
            return Ok(open.address);
        }
        let files = find_key_pair(&pod.volumes, &shown.leaf);
        let files = files.ok_or(io::Error::other("none of its volumes has its certificate and key"))?;
        let endpoint: Endpoint = format!("https://{address}").parse().map_err(io::Error::other)?;
        let endpoint = endpoint.through(&self.service_proxy_url, UpstreamTls::default()).map_err(io::Error::other)?;
        let plain = ListenerConfig {
            upstreams: vec![UpstreamConfig { name: pod.program.clone(), endpoint }],
            own_user_only: true,
            ..ListenerConfig::new(name_for_pods(link), link, "127.0.0.1:0".into(), Vec::new())
        };
        let mut config = to_service(plain, files.clone(), &self.front_proxy);
        config.upstream_tls.server_name = Some(host.into());
        let (address, accept) = self.opener.open(&config).map_err(io::Error::other)?;
        let until_replaced = CancellationToken::new();
        tokio::task::spawn_local(until_replaced.clone().run_until_cancelled_owned(accept));
        let mut open = self.open.borrow_mut();
        if open.len() >= MAX_LISTENERS {
            open.clear();
        }
        let _accepting = until_replaced.drop_guard();
        open.insert(key, PodListener { leaf: shown.leaf, certificate: files.cert, address, _accepting });
        Ok(address)
    }

    pub fn explain_absence(&self, pod_port: &PodPort, link: Link, cause: &io::Error) {
        let (pod, port) = pod_port;
        self.opener.notice(&format!("port {port} of {} is not on the {link} link: {cause}", pod.program));
    }
}

fn entries_of(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).take(MAX_FILES)
}

/// At the top of any volume, under whatever names.
fn find_key_pair(volumes: &Path, leaf: &CertificateDer) -> Option<CertifiedKeyFiles> {
    entries_of(volumes).find_map(|volume| {
        let files: Vec<PathBuf> = entries_of(&volume).filter(|file| file.is_file()).collect();
        let cert = files.iter().find(|file| certificates(file).is_ok_and(|chain| chain.first() == Some(leaf)))?;
        let mut pairs = files.iter().map(|key| CertifiedKeyFiles { cert: cert.clone(), key: key.clone() });
        pairs.find(|pair| certified_key(pair).is_ok())
    })
}
