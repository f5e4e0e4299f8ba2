//! What a proxy is told to do.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use http::Uri;
use http::uri::{Authority, Scheme};

use crate::model::Link;
use crate::plan::{Deployment, ListenerShape};

#[derive(Clone, Debug, Default)]
pub struct ProxyConfig {
    pub listeners: Vec<ListenerConfig>,
    /// Beats the seed of every plan.
    pub seed: Option<u64>,
    pub allow_destructive: bool,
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
    pub etcd_prefix: String,
}

#[derive(Clone, Debug)]
pub struct UpstreamConfig {
    pub name: String,
    pub endpoint: Endpoint,
}

#[derive(Clone, Debug)]
pub struct CertifiedKeyFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug)]
pub struct ServerTls {
    pub identity: CertifiedKeyFiles,
    pub client_ca: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub struct UpstreamTls {
    pub ca: Option<PathBuf>,
    pub identity: Option<CertifiedKeyFiles>,
}

impl ProxyConfig {
    pub fn deployment(&self) -> Deployment {
        let shape = |listener: &ListenerConfig| ListenerShape {
            name: listener.name.clone(),
            link: listener.link,
            upstreams: listener.upstreams.iter().map(|upstream| upstream.name.clone()).collect(),
            verifies_clients: listener.client_ca().is_some(),
        };
        Deployment { listeners: self.listeners.iter().map(shape).collect(), allow_destructive: self.allow_destructive }
    }
}

impl ListenerConfig {
    pub const DEFAULT_ETCD_PREFIX: &str = "/registry";

    /// A listener in plain text, whose upstreams are named by their addresses.
    pub fn new(name: String, link: Link, listen: String, endpoints: Vec<Endpoint>) -> Self {
        let upstreams =
            endpoints.into_iter().map(|endpoint| UpstreamConfig { name: endpoint.to_string(), endpoint }).collect();
        let etcd_prefix = Self::DEFAULT_ETCD_PREFIX.into();
        Self { name, link, listen, upstreams, tls: None, upstream_tls: UpstreamTls::default(), etcd_prefix }
    }

    pub(super) fn client_ca(&self) -> Option<&PathBuf> {
        self.tls.as_ref()?.client_ca.as_ref()
    }

    /// Refuses settings that cannot work, or that would give a caller more than it has by itself.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let UpstreamTls { ca, identity } = &self.upstream_tls;
        let any_secure = self.upstreams.iter().any(|upstream| upstream.endpoint.secure);
        if self.upstreams.is_empty() {
            Err("it has no upstream")
        } else if identity.is_some() && self.client_ca().is_none() {
            Err("--upstream-cert needs --client-ca; otherwise anyone who can connect would act with that certificate")
        } else if any_secure && ca.is_none() {
            Err("an https upstream needs --upstream-ca, the CA that signed its certificate")
        } else if !any_secure && (ca.is_some() || identity.is_some()) {
            Err("--upstream-ca and --upstream-cert have no effect on an http upstream; did you mean https?")
        } else {
            Ok(())
        }
    }
}

/// Where an upstream is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub(super) secure: bool,
    pub(super) authority: Authority,
}

impl Endpoint {
    /// Without the brackets of an IPv6 address.
    pub(super) fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub(super) fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.secure { 443 } else { 80 })
    }

    /// Fills in the scheme and authority that a request lacks.
    pub(super) fn complete(&self, uri: Uri) -> Uri {
        let mut parts = uri.into_parts();
        parts.scheme.get_or_insert(if self.secure { Scheme::HTTPS } else { Scheme::HTTP });
        parts.authority.get_or_insert_with(|| self.authority.clone());
        parts.path_and_query.get_or_insert_with(|| http::uri::PathAndQuery::from_static("/"));
        Uri::from_parts(parts).unwrap_or_default()
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let malformed = || format!("`{url}` is not a URL like http://127.0.0.1:2379 or https://etcd:2379");
        let uri: Uri = url.trim().parse().map_err(|_| malformed())?;
        let secure = match uri.scheme_str() {
            Some("https") => true,
            Some("http") => false,
            _ => return Err(malformed()),
        };
        let authority = uri.authority().filter(|authority| !authority.host().is_empty()).ok_or_else(malformed)?.clone();
        let has_bad_port = authority.port_u16().map_or(authority.as_str() != authority.host(), |port| port == 0);
        if has_bad_port || authority.as_str().contains('@') || uri.path_and_query().is_some_and(|path| path != "/") {
            return Err(format!("`{url}` must be a scheme, a host and a port from 1 to 65535, and no more"));
        }
        Ok(Self { secure, authority })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.authority.host(), self.port())
    }
}
