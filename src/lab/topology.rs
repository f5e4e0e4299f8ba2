//! The lab's certificates and ports, and the proxy that joins its components.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::api::Api;
use super::environment::lab_kubeconfig;
use super::pki::{Authority, Keys};
use super::ports::Port;
use super::shell::Shell;
use super::stubs::Stubs;
use super::{Component, LabError, LabSpec, Role, client_config};
use crate::proxy::{
    CertifiedKeyFiles, IdentityMode, ListenerConfig, Proxy, ProxyConfig, ServerTls, UpstreamConfig, UpstreamTls,
    WithoutCa, authorities, certified_key, crypto_provider,
};
use crate::proxy::{Destination, HttpClient};
use crate::report::journal::Journal;
use crate::rules::model::Link;
use crate::rules::plan::ListenerShape;

const FRONT_PROXY_CLIENT: &str = "front-proxy-client";
pub const ADMINISTRATORS: &str = "system:masters";

/// One link's CA, the certificate of its servers, and that of the lab's own client.
#[derive(Clone)]
pub struct Trust {
    pub authority: Authority,
    pub server: CertifiedKeyFiles,
    pub client: CertifiedKeyFiles,
}

impl Trust {
    /// An administrator's, which bypasses the proxy.
    pub fn http_client(&self, server: &Port) -> io::Result<HttpClient> {
        let endpoint = format!("https://{server}").parse().map_err(io::Error::other)?;
        let tls =
            UpstreamTls { ca: Some(self.ca().into()), identity: Some(self.client.clone()), ..UpstreamTls::default() };
        HttpClient::new(Destination::Network(endpoint), &tls).map_err(io::Error::other)
    }

    fn new(root: &Path, keys: &Keys, name: &str, client: &str, group: Option<&str>) -> Result<Self, LabError> {
        let authority = Authority::new(&root.join("pki"), name, keys)?;
        Ok(Self { server: authority.server()?, client: authority.client(client, group)?, authority })
    }

    pub fn ca(&self) -> &Path {
        &self.authority.files.cert
    }

    fn reissuing(&self, plain: ListenerConfig) -> ListenerConfig {
        ListenerConfig {
            tls: Some(ServerTls { identity: self.server.clone(), client_ca: Some(self.ca().into()) }),
            upstream_tls: UpstreamTls { ca: Some(self.ca().into()), ..UpstreamTls::default() },
            identity: Some(IdentityMode::Reissue(self.authority.files.clone())),
            ..plain
        }
    }

    fn lending(&self, plain: ListenerConfig) -> ListenerConfig {
        let mut listener = ListenerConfig { identity: Some(IdentityMode::Lend), ..self.reissuing(plain) };
        listener.upstream_tls.identity = Some(self.client.clone());
        listener
    }
}

/// A listener for a webhook or an aggregated API, which shows that server's own certificate. The apiserver checks it.
pub fn to_service(plain: ListenerConfig, certificate: CertifiedKeyFiles, front_proxy: &Trust) -> ListenerConfig {
    let front_proxy = plain.link.comes_from_front_proxy().then_some(front_proxy);
    ListenerConfig {
        tls: Some(ServerTls { identity: certificate, client_ca: front_proxy.map(|trust| trust.ca().into()) }),
        upstream_tls: UpstreamTls {
            without_ca: WithoutCa::TrustAny,
            identity: front_proxy.map(|trust| trust.client.clone()),
            ..UpstreamTls::default()
        },
        ..plain
    }
}

pub struct Topology {
    pub proxy: Proxy,
    pub etcd: Trust,
    pub kubernetes: Trust,
    /// Signs serving certificates for the cluster's own workloads. None of those opens a door in the lab.
    pub webhooks: Authority,
    /// Its client is an apiserver that calls an aggregated API.
    pub front_proxy: Trust,
    _stubs: Stubs,
    pub token_key: CertifiedKeyFiles,
    /// Each server's own, and one for etcd's peers.
    ports: HashMap<String, [Port; 2]>,
}

impl Topology {
    pub fn new(spec: &LabSpec, root: &Path, journal: Arc<Journal>, seed: Option<u64>) -> Result<Self, LabError> {
        let keys = Keys::generate()?;
        let etcd = Trust::new(root, &keys, "etcd", "etcdctl", None)?;
        let kubernetes = Trust::new(root, &keys, "kubernetes", "admin", Some(ADMINISTRATORS))?;
        let front_proxy = Trust::new(root, &keys, "front-proxy", FRONT_PROXY_CLIENT, None)?;
        let webhooks = Authority::new(&root.join("pki"), "webhooks", &Keys::quick()?)?;
        let stubs = Stubs::start(spec, &webhooks, front_proxy.ca())?;
        let ports = spec.servers().map(|component| Ok((component.name.clone(), [Port::reserve()?, Port::reserve()?])));
        let ports: HashMap<_, _> = ports.collect::<io::Result<_>>()?;
        let listener = |ListenerShape { name, link, upstreams, .. }| {
            let plain = ListenerConfig::new(name, link, "127.0.0.1:0".into(), Vec::new());
            let to_stub = |plain| to_service(plain, stubs.certificate.clone(), &front_proxy);
            let (listener, port) = match link {
                // The lab's etcd has no users, and a shared certificate spares it much work on hundreds of connections.
                Link::Etcd => (etcd.lending(plain), Some(0)),
                Link::Kube => {
                    (kubernetes.reissuing(ListenerConfig { client_names: spec.program_names(), ..plain }), Some(0))
                }
                Link::Peer => (etcd.reissuing(plain), Some(1)),
                Link::Webhook | Link::Aggregated => (to_stub(plain), None),
                Link::Tcp => return Err(io::Error::other("a lab has no tcp link")),
            };
            let upstream = |name: String| {
                let address =
                    port.map_or_else(|| stubs.addresses[&name].to_string(), |it: usize| ports[&name][it].to_string());
                Ok(UpstreamConfig { endpoint: format!("https://{address}").parse().map_err(io::Error::other)?, name })
            };
            let upstreams = upstreams.into_iter().map(upstream).collect::<io::Result<_>>()?;
            Ok(ListenerConfig { upstreams, balance: spec.balance, ..listener })
        };
        let listeners = spec.listeners().into_iter().map(listener).collect::<io::Result<_>>()?;
        let config = ProxyConfig { listeners, seed, allow_destructive: true, ..ProxyConfig::default() };
        let proxy = Proxy::start(&config, journal)?;
        let token_key = kubernetes.authority.signing_key()?;
        Ok(Self { proxy, webhooks, front_proxy, _stubs: stubs, token_key, etcd, kubernetes, ports })
    }

    /// The address of the listener for just this upstream.
    pub fn listener_of(&self, link: Link, upstream: &str) -> Option<SocketAddr> {
        let shapes = &self.proxy.control().deployment.listeners;
        let index = shapes.iter().position(|shape| shape.link == link && shape.upstreams == [upstream])?;
        Some(self.proxy.addresses()[index].1)
    }

    pub fn port(&self, server: &str) -> &Port {
        &self.ports[server][0]
    }

    pub fn own_peer_url(&self, member: &str) -> String {
        format!("https://{}", self.ports[member][1])
    }

    /// Where the other members reach it.
    pub fn advertised_peer_url(&self, member: &str) -> String {
        self.listener_of(Link::Peer, member).map_or_else(|| self.own_peer_url(member), |it| format!("https://{it}"))
    }

    /// The value of `--initial-cluster`.
    pub fn initial_cluster(&self, spec: &LabSpec) -> String {
        let peers =
            spec.all(Role::Etcd).map(|member| format!("{}={}", member.name, self.advertised_peer_url(&member.name)));
        peers.collect::<Vec<_>>().join(",")
    }

    /// The proxy's address for a client of this apiserver, or of whichever.
    pub fn entrance(&self, spec: &LabSpec, apiserver: Option<&str>) -> Option<SocketAddr> {
        let wanted = spec.listener_for(apiserver);
        self.proxy.addresses().iter().find(|(name, _)| **name == wanted).map(|(_, address)| *address)
    }

    /// Of one member, or of all.
    pub fn proxied_etcd_urls(&self, spec: &LabSpec, only: Option<&str>) -> String {
        let members = spec.all(Role::Etcd).filter(|member| only.is_none_or(|only| member.name == only));
        let listeners = members.filter_map(|member| self.listener_of(Link::Etcd, &member.name));
        listeners.map(|address| format!("https://{address}")).collect::<Vec<_>>().join(",")
    }

    pub async fn connect_to_etcd(&self, member: &str) -> io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities(self.etcd.ca()).map_err(io::Error::other)?);
        let identity = SingleCertAndKey::from(certified_key(&self.etcd.client).map_err(io::Error::other)?);
        let builder = ClientConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions();
        let mut config = builder
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_client_cert_resolver(Arc::new(identity));
        config.alpn_protocols = vec!["h2".into()];
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port(member).number)).await?;
        socket.set_nodelay(true)?;
        TlsConnector::from(Arc::new(config)).connect(std::net::IpAddr::from(Ipv4Addr::LOCALHOST).into(), socket).await
    }

    pub fn api(&self, spec: &LabSpec) -> io::Result<Api> {
        self.api_of(spec.all(Role::Apiserver))
    }

    pub fn api_of<'a>(&self, apiservers: impl IntoIterator<Item = &'a Component>) -> io::Result<Api> {
        let servers = apiservers.into_iter().map(|server| self.kubernetes.http_client(self.port(&server.name)));
        Ok(Api::new(servers.collect::<io::Result<_>>()?))
    }

    /// Points the shell's `kubectl` and `etcdctl` at this lab.
    pub fn apply_environment(&self, spec: &LabSpec, shell: &mut Shell) -> io::Result<()> {
        let [proxied, direct] = shell.kubeconfigs();
        let ca = self.kubernetes.ca();
        let admin = &self.kubernetes.client;
        for (index, server) in spec.all(Role::Apiserver).enumerate() {
            let own = shell.folder.join(format!("{}.kubeconfig", server.name));
            [Some(&own), (index == 0).then_some(&direct)]
                .into_iter()
                .flatten()
                .try_for_each(|path| client_config::write(path, self.port(&server.name), ca, admin))?;
        }
        match self.entrance(spec, None) {
            Some(address) => client_config::write(&proxied, address, ca, admin)?,
            None => [&proxied, &direct].into_iter().try_for_each(|path| self.write_unusable_kubeconfig(path))?,
        }
        let members: Vec<_> =
            spec.all(Role::Etcd).map(|member| format!("https://{}", self.port(&member.name))).collect();
        for (member, url) in spec.all(Role::Etcd).zip(&members) {
            std::fs::write(shell.folder.join(format!("{}.endpoint", member.name)), url)?;
        }
        shell.variables.extend(lab_kubeconfig(&direct));
        shell.variables.extend([
            ("KUBEFAULT_DIRECT_KUBECONFIG", direct.into()),
            ("KUBEFAULT_ETCD_PROXY", self.proxied_etcd_urls(spec, None).into()),
            ("ETCDCTL_API", "3".into()),
            ("ETCDCTL_ENDPOINTS", members.join(",").into()),
            ("ETCDCTL_CACERT", self.etcd.ca().into()),
            ("ETCDCTL_CERT", self.etcd.client.cert.clone().into()),
            ("ETCDCTL_KEY", self.etcd.client.key.clone().into()),
        ]);
        shell.proxied = lab_kubeconfig(&proxied);
        shell.proxied.push(("ETCDCTL_ENDPOINTS", self.proxied_etcd_urls(spec, None).into()));
        Ok(())
    }

    /// For a lab without an apiserver. A client that finds no kubeconfig looks for a cluster on its own, such as one
    /// on localhost:8080.
    pub fn write_unusable_kubeconfig(&self, path: &Path) -> io::Result<()> {
        client_config::write(path, "127.0.0.1:0", self.kubernetes.ca(), &self.kubernetes.client)
    }
}
