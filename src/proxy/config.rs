//! What a proxy is told to do.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use rustls::pki_types::ServerName;

use super::endpoint::Endpoint;
use super::tls_config::{CertifiedKeyFiles, ServerTls, UpstreamTls, WithoutCa};
use crate::proxy::address::canonical;
use crate::rules::model::{Link, words};
use crate::rules::plan::{Deployment, Limits, ListenerShape};

#[derive(Clone, Debug, Default)]
pub struct ProxyConfig {
    pub listeners: Vec<ListenerConfig>,
    /// Beats the seed of every plan.
    pub seed: Option<u64>,
    pub allow_destructive: bool,
    pub limits: Limits,
    /// Faults are counted and journaled, and not carried out.
    pub dry_run: bool,
    /// What faults may hold in all, in bytes.
    pub max_held: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct ListenerConfig {
    pub name: String,
    pub link: Link,
    /// `host:port`
    pub listen: String,
    pub upstreams: Vec<UpstreamConfig>,
    pub tls: Option<ServerTls>,
    pub upstream_tls: UpstreamTls,
    pub identity: Option<IdentityMode>,
    pub balance: Balance,
    pub etcd_prefix: String,
    /// With it, requests are addressed to the upstream's own host and to below this path, as its clients would do.
    pub base_path: Option<String>,
    /// The addresses whose traffic is steered to this listener. An empty list stands for its upstream's.
    pub intercept: Option<Vec<SocketAddr>>,
    /// Has etcd's member list lead to the proxy. These URLs get a replacement of the user's.
    pub rewrite_members: Option<Vec<(String, String)>>,
    /// Files with the certificates that may act with the upstream certificate, beside that certificate itself.
    pub allowed_client_certs: Vec<PathBuf>,
    /// Admits clients that the network keeps away from the upstream.
    pub exposes_upstream: bool,
    /// Admits only root and the proxy's own user on this host.
    pub own_user_only: bool,
    /// What rules and the journal call the clients at these addresses. It has no say in whom the upstream takes them for.
    pub client_names: Vec<(IpAddr, String)>,
}

#[derive(Clone, Debug)]
pub enum IdentityMode {
    /// With the issuer's files.
    Reissue(CertifiedKeyFiles),
    FrontProxy,
    /// Callers must have a certificate, and act with the proxy's. Only for a CA that has signed for nobody else.
    Lend,
}

words! {
    #[derive(Default)]
    pub enum Balance { #[default] RoundRobin = "round-robin", SourceHash = "source-hash" }
}

#[derive(Clone, Debug)]
pub struct UpstreamConfig {
    pub name: String,
    pub endpoint: Endpoint,
}

impl ProxyConfig {
    pub fn deployment(&self) -> Deployment {
        let shape = |listener: &ListenerConfig| ListenerShape {
            name: listener.name.clone(),
            link: listener.link,
            upstreams: listener.upstreams.iter().map(|upstream| upstream.name.clone()).collect(),
            verifies_clients: listener.client_ca().is_some(),
        };
        Deployment {
            listeners: self.listeners.iter().map(shape).collect(),
            allow_destructive: self.allow_destructive,
            limits: self.limits.clone(),
            ..Deployment::default()
        }
    }
}

impl ListenerConfig {
    pub const DEFAULT_ETCD_PREFIX: &str = "/registry";

    /// A listener in plain text, whose upstreams are named by their addresses.
    pub fn new(name: String, link: Link, listen: String, endpoints: Vec<Endpoint>) -> Self {
        let upstreams =
            endpoints.into_iter().map(|endpoint| UpstreamConfig { name: endpoint.to_string(), endpoint }).collect();
        Self {
            name,
            link,
            listen,
            upstreams,
            tls: None,
            upstream_tls: UpstreamTls::default(),
            identity: None,
            balance: Balance::default(),
            etcd_prefix: Self::DEFAULT_ETCD_PREFIX.into(),
            base_path: None,
            intercept: None,
            rewrite_members: None,
            allowed_client_certs: Vec::new(),
            exposes_upstream: false,
            own_user_only: false,
            client_names: Vec::new(),
        }
    }

    pub(super) fn client_ca(&self) -> Option<&PathBuf> {
        self.tls.as_ref()?.client_ca.as_ref()
    }

    pub(super) fn issuer(&self) -> Option<&CertifiedKeyFiles> {
        if let Some(IdentityMode::Reissue(issuer)) = &self.identity { Some(issuer) } else { None }
    }

    /// The addresses that it intercepts, each once.
    pub fn targets(&self) -> Result<Vec<SocketAddr>, String> {
        let targets = match (&self.intercept, self.upstreams.first()) {
            (Some(named), Some(UpstreamConfig { endpoint, .. })) if named.is_empty() => {
                endpoint.resolve().map_err(|error| format!("{endpoint}: {error}"))?
            }
            (named, _) => named.clone().unwrap_or_default(),
        };
        Ok(targets.into_iter().map(canonical).collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub fn listen_address(&self) -> io::Result<SocketAddr> {
        self.listen.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound.into())
    }

    pub fn could_expose_upstream(&self) -> bool {
        self.intercept.is_some() || self.opens_loopback_to_all()
    }

    pub(super) fn opens_loopback_to_all(&self) -> bool {
        // A connection to 0.0.0.0 goes to loopback too.
        let is_local = |address: SocketAddr| address.ip().is_loopback() || address.ip().is_unspecified();
        self.listen_address().is_ok_and(|own| !own.ip().to_canonical().is_loopback())
            && self
                .upstreams
                .iter()
                .flat_map(|upstream| upstream.endpoint.resolve())
                .flatten()
                .map(canonical)
                .any(is_local)
    }

    pub(super) fn tls_files(&self) -> Vec<PathBuf> {
        let pairs = self.tls.iter().map(|tls| &tls.identity).chain(self.issuer()).flat_map(CertifiedKeyFiles::both);
        let of_clients = self.client_ca().into_iter().chain(&self.allowed_client_certs).cloned();
        pairs.chain(of_clients).chain(self.upstream_tls.files()).collect()
    }

    /// Refuses settings that cannot work, or that would give a caller more than it has by itself.
    pub fn check(&self) -> Result<(), &'static str> {
        let UpstreamTls { ca, identity: own, server_name, without_ca, .. } = &self.upstream_tls;
        let secure = |upstream: &UpstreamConfig| upstream.endpoint.secure;
        let any_secure = self.upstreams.iter().any(secure);
        let all_secure = self.upstreams.iter().all(secure);
        let on_kube = self.link.is_kubernetes_api();
        let has_own = own.is_some();
        let checks_clients = self.client_ca().is_some();
        let has_mode = self.identity.is_some();
        let is_front_proxy = matches!(self.identity, Some(IdentityMode::FrontProxy));
        let lends = matches!(self.identity, Some(IdentityMode::Lend));
        let is_bad_name = server_name.as_deref().is_some_and(|name| ServerName::try_from(name).is_err());
        let mistakes = [
            (self.upstreams.is_empty(), "it has no upstream"),
            (
                self.link.comes_from_front_proxy() && (!has_own || has_mode),
                "on the aggregated link a caller is named by the apiserver, so give no --identity, and give its \
                 --proxy-client-cert-file as --upstream-cert",
            ),
            (
                self.link.is_between_members() && has_own,
                "on the peer link --upstream-cert would hide a member's address from etcd's check; use --identity reissue",
            ),
            (
                self.link.is_between_members() && self.upstreams.len() > 1,
                "a peer URL leads to one member; give each a listener",
            ),
            (
                has_own && !checks_clients,
                "--upstream-cert needs --client-ca; otherwise anyone who can connect would act with that certificate",
            ),
            (has_mode && !checks_clients, "--identity needs --client-ca, to know who a caller is"),
            (
                on_kube && has_own && !is_front_proxy && !lends,
                "on the kube link --upstream-cert goes only with --identity front-proxy; otherwise every caller would act as its owner",
            ),
            (
                on_kube && checks_clients && !has_mode,
                "on the kube link --client-ca needs --identity, reissue or front-proxy; otherwise a caller would lose its name",
            ),
            (
                is_front_proxy && !on_kube,
                "only an apiserver takes a caller's name from a header; use --identity reissue",
            ),
            (is_front_proxy && !has_own, "--identity front-proxy needs --upstream-cert, the front proxy's certificate"),
            (
                self.issuer().is_some() && has_own,
                "--identity reissue makes each caller's certificate, so --upstream-cert has no use",
            ),
            (has_mode && !all_secure, "--identity needs https upstreams"),
            (
                any_secure && ca.is_none() && *without_ca == WithoutCa::Refuse,
                "an https upstream needs --upstream-ca, the CA that signed its certificate",
            ),
            (
                !any_secure && (ca.is_some() || has_own || server_name.is_some()),
                "--upstream-ca, --upstream-cert and --upstream-server-name have no effect on an http upstream; did you mean https?",
            ),
            (
                self.upstreams.len() > 1 && self.intercept.as_ref().is_some_and(Vec::is_empty),
                "--intercept would balance what is meant for one upstream over all; give each a listener, or name the balancer's address",
            ),
            (
                !self.allowed_client_certs.is_empty() && (!has_own || has_mode),
                "--allow-client-cert goes only with --upstream-cert alone, and not on the kube link",
            ),
            (is_bad_name, "--upstream-server-name is neither a DNS name nor an IP address"),
        ];
        mistakes.iter().find(|(is_made, _)| *is_made).map_or(Ok(()), |(_, mistake)| Err(mistake))
    }

    /// An address to intercept.
    pub fn target(text: &str) -> Result<SocketAddr, String> {
        let target =
            text.parse().ok().filter(|target: &SocketAddr| target.port() != 0 && !target.ip().is_unspecified());
        target.ok_or_else(|| {
            format!("`{text}` is not an IP address and port that clients dial, such as 10.0.0.1:6443 or [::1]:2379")
        })
    }
}
