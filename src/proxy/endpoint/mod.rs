//! Where an upstream is.

mod environment;
mod tunnel;

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;

use http::Uri;
use http::uri::{Authority, Scheme};
pub use tunnel::Tunnel;

use super::tls_config::UpstreamTls;
use crate::rules::model::Link;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub(super) secure: bool,
    pub(super) authority: Authority,
    pub(super) tunnel: Option<Arc<Tunnel>>,
}

impl Endpoint {
    /// A URL, or `host:port` on the tcp link.
    pub fn on(link: Link, text: &str) -> Result<Self, String> {
        match link {
            Link::Tcp => format!("http://{}", host_and_port(text)?).parse(),
            Link::Etcd | Link::Kube | Link::Peer | Link::Webhook | Link::Aggregated => text.parse(),
        }
    }

    /// Reaches it through a forward proxy.
    pub fn through(self, url: &str, tls: UpstreamTls) -> Result<Self, &'static str> {
        Ok(Self { tunnel: Some(Arc::new(Tunnel::new(url, tls)?)), ..self })
    }

    /// What is sent there leaves this host in plain text.
    pub fn is_open_to_eavesdroppers(&self) -> bool {
        !self.secure && self.resolve().is_ok_and(|all| all.iter().any(|it| !it.ip().to_canonical().is_loopback()))
    }

    /// The server of a URL, and its path with the query.
    pub fn split_url(url: &str) -> Result<(Self, String), String> {
        let malformed = || format!("`{url}` is not a URL like https://127.0.0.1:6443/readyz");
        let uri: http::Uri = url.trim().parse().map_err(|_| malformed())?;
        let (scheme, authority) = uri.scheme_str().zip(uri.authority()).ok_or_else(malformed)?;
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok((format!("{scheme}://{authority}").parse()?, format!("{}{query}", uri.path())))
    }

    pub fn is_secure(&self) -> bool {
        self.secure
    }

    pub fn url(&self) -> String {
        format!("{}://{self}", if self.secure { "https" } else { "http" })
    }

    pub fn resolve(&self) -> std::io::Result<Vec<SocketAddr>> {
        std::net::ToSocketAddrs::to_socket_addrs(&(self.host(), self.port())).map(Iterator::collect)
    }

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
        Ok(Self { secure, authority, tunnel: None })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.authority.host(), self.port())
    }
}

/// Refuses what is not `host:port`.
pub fn host_and_port(text: &str) -> Result<String, String> {
    let is_host = |host: &str| !host.is_empty() && !host.contains('/');
    match text.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok()) {
        true => Ok(text.into()),
        false => Err(format!("`{text}` is not HOST:PORT, such as 127.0.0.1:12379")),
    }
}
