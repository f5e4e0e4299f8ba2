//! The flags of `kubefault proxy` that describe its listeners.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::Error;
use crate::cli::one_of;
use crate::proxy::{
    Balance, CertifiedKeyFiles, Endpoint, IdentityMode, ListenerConfig, ServerTls, UpstreamTls, host_and_port,
};
use crate::rules::model::{Link, Word};

#[derive(clap::Args)]
#[group(id = "listener-flags", multiple = true)]
pub struct Listeners {
    /// Listen on HOST:PORT and relay to this etcd member; repeat it for each member. Several URLs are balanced
    #[arg(long, value_name = "LISTEN=URL[,URL..]", value_parser = |text: &str| route(Link::Etcd, text))]
    etcd: Vec<Route>,
    /// Listen on HOST:PORT and relay to these apiservers (repeatable)
    #[arg(long, value_name = "LISTEN=URL[,URL..]", value_parser = |text: &str| route(Link::Kube, text))]
    kube: Vec<Route>,
    /// Listen on HOST:PORT and relay the other members' traffic to this etcd member's peer URL (repeatable)
    #[arg(long, value_name = "LISTEN=URL", value_parser = |text: &str| route(Link::Peer, text))]
    peer: Vec<Route>,
    /// Listen on HOST:PORT and relay an apiserver's calls to this admission or conversion webhook (repeatable)
    #[arg(long, value_name = "LISTEN=URL[,URL..]", value_parser = |text: &str| route(Link::Webhook, text))]
    webhook: Vec<Route>,
    /// Listen on HOST:PORT and relay an apiserver's calls to this extension API server (repeatable)
    #[arg(long, value_name = "LISTEN=URL[,URL..]", value_parser = |text: &str| route(Link::Aggregated, text))]
    aggregated: Vec<Route>,
    /// Listen on HOST:PORT and relay bytes, without ending TLS (repeatable)
    #[arg(long, value_name = "LISTEN=HOST:PORT[,..]", value_parser = |text: &str| route(Link::Tcp, text))]
    tcp: Vec<Route>,
    /// How a listener picks one of several upstreams for a connection [default: round-robin]
    #[arg(long, value_name = "HOW", value_parser = one_of::<Balance>())]
    balance: Option<Balance>,
    /// The apiserver's --etcd-prefix [default: /registry]
    #[arg(long, value_name = "PREFIX", requires = "etcd")]
    etcd_prefix: Option<String>,
    /// Put the proxy's addresses into etcd's member list, for clients that sync their endpoints from it
    #[arg(long, requires = "etcd")]
    rewrite_members: bool,
    /// Steer traffic for each listener's upstream, or for these addresses, into the proxy. It needs CAP_NET_ADMIN
    #[arg(long, value_name = "IP:PORT", num_args = 0.., value_delimiter = ',', value_parser = ListenerConfig::target)]
    intercept: Option<Vec<SocketAddr>>,
    /// Admit clients that a firewall, or a server's loopback address, keeps away from the upstream
    #[arg(long)]
    expose_upstream: bool,

    /// The certificate that clients are shown
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "TLS")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "TLS")]
    tls_key: Option<PathBuf>,
    /// The CA that clients' certificates are checked against
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "TLS")]
    client_ca: Option<PathBuf>,
    /// The CA that an https upstream's certificate is checked against
    #[arg(long, value_name = "FILE", help_heading = "TLS")]
    upstream_ca: Option<PathBuf>,
    /// The name that the upstream's certificate must have, in place of its host
    #[arg(long, value_name = "NAME", help_heading = "TLS")]
    upstream_server_name: Option<String>,

    /// How a caller with a certificate arrives upstream as itself
    #[arg(long, value_name = "MODE", help_heading = "Identity")]
    identity: Option<Mode>,
    /// The CA that signs callers' certificates anew
    #[arg(long, value_name = "FILE", requires = "issuer_key", help_heading = "Identity")]
    issuer_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "issuer_cert", help_heading = "Identity")]
    issuer_key: Option<PathBuf>,
    /// The front proxy's certificate. On other links than kube, the client's own certificate: only callers that show it are admitted
    #[arg(long, value_name = "FILE", requires = "upstream_key", help_heading = "Identity")]
    upstream_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "upstream_cert", help_heading = "Identity")]
    upstream_key: Option<PathBuf>,
    /// Another certificate whose holder may act with --upstream-cert (repeatable)
    #[arg(long, value_name = "FILE", requires = "upstream_cert", help_heading = "Identity")]
    allow_client_cert: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    /// Sign a certificate with the caller's subject, using --issuer-cert
    Reissue,
    /// Show --upstream-cert, and name the caller in X-Remote-* headers
    FrontProxy,
}

#[derive(Clone)]
struct Route {
    listen: String,
    upstreams: Vec<Endpoint>,
}

fn route(link: Link, text: &str) -> Result<Route, String> {
    let (listen, upstreams) = text.split_once('=').ok_or(match link {
        Link::Etcd => "expected LISTEN=URL, such as 127.0.0.1:12379=http://127.0.0.1:2379",
        Link::Kube => "expected LISTEN=URL, such as 127.0.0.1:16443=https://127.0.0.1:6443",
        Link::Peer => "expected LISTEN=URL, such as 127.0.0.1:12380=http://127.0.0.1:2380",
        Link::Webhook | Link::Aggregated => "expected LISTEN=URL, such as 127.0.0.1:19443=https://127.0.0.1:9443",
        Link::Tcp => "expected LISTEN=HOST:PORT, such as 127.0.0.1:16443=127.0.0.1:6443",
    })?;
    let upstreams = upstreams.split(',').map(|upstream| Endpoint::on(link, upstream));
    Ok(Route { listen: host_and_port(listen)?, upstreams: upstreams.collect::<Result<_, _>>()? })
}

fn pair(cert: &Option<PathBuf>, key: &Option<PathBuf>) -> Option<CertifiedKeyFiles> {
    Some(CertifiedKeyFiles { cert: cert.clone()?, key: key.clone()? })
}

impl Listeners {
    fn routes(&self, link: Link) -> &[Route] {
        match link {
            Link::Etcd => &self.etcd,
            Link::Kube => &self.kube,
            Link::Peer => &self.peer,
            Link::Webhook => &self.webhook,
            Link::Aggregated => &self.aggregated,
            Link::Tcp => &self.tcp,
        }
    }

    pub fn configs(&self) -> Result<Vec<ListenerConfig>, Error> {
        let identity = match (self.identity, pair(&self.issuer_cert, &self.issuer_key)) {
            (Some(Mode::Reissue), Some(issuer)) => Some(IdentityMode::Reissue(issuer)),
            (Some(Mode::Reissue), None) => {
                return Err(Error::bad_input("--identity reissue needs --issuer-cert and --issuer-key"));
            }
            (_, Some(_)) => return Err(Error::bad_input("--issuer-cert goes only with --identity reissue")),
            (mode, None) => mode.map(|_| IdentityMode::FrontProxy),
        };
        let tls = pair(&self.tls_cert, &self.tls_key)
            .map(|identity| ServerTls { identity, client_ca: self.client_ca.clone() });
        let upstream_tls = UpstreamTls {
            without_ca: Default::default(),
            ca: self.upstream_ca.clone(),
            identity: pair(&self.upstream_cert, &self.upstream_key),
            server_name: self.upstream_server_name.clone(),
            is_pinned: false,
        };
        let has_tls_flags = tls.is_some()
            || identity.is_some()
            || !upstream_tls.files().is_empty()
            || upstream_tls.server_name.is_some();
        let given = Link::ALL.iter().filter(|link| !self.routes(**link).is_empty());
        let with_tls: Vec<&Link> = given.clone().filter(|link| link.ends_tls()).collect();
        match with_tls[..] {
            [] if given.count() == 0 => Err(format!("give --{}, or --config", Link::names().join(", --"))),
            [] if has_tls_flags => Err("--tcp does not end TLS, so it takes no TLS flags".into()),
            [first, second, ..] if has_tls_flags => Err(format!(
                "TLS flags cannot serve both --{first} and --{second}, since their CAs differ; use --config"
            )),
            _ => Ok(()),
        }
        .map_err(Error::bad_input)?;
        let mut listeners = Vec::new();
        for link in Link::ALL.iter().copied() {
            for (number, Route { listen, upstreams }) in (1..).zip(self.routes(link).iter().cloned()) {
                let mut listener = ListenerConfig::new(format!("{link}-{number}"), link, listen, upstreams);
                listener.balance = self.balance.unwrap_or_default();
                listener.etcd_prefix = self.etcd_prefix.clone().unwrap_or(listener.etcd_prefix);
                listener.intercept = self.intercept.clone();
                listener.exposes_upstream = self.expose_upstream;
                listener.rewrite_members = self.rewrite_members.then(Vec::new);
                if link.ends_tls() {
                    (listener.tls, listener.upstream_tls, listener.identity) =
                        (tls.clone(), upstream_tls.clone(), identity.clone());
                    listener.allowed_client_certs = self.allow_client_cert.clone();
                }
                listeners.push(listener);
            }
        }
        if listeners.len() > 1 && self.intercept.as_ref().is_some_and(|named| !named.is_empty()) {
            return Err(Error::bad_input(
                "--intercept takes addresses only with one listener; use --config for several",
            ));
        }
        if self.balance.is_some() && listeners.iter().all(|listener| listener.upstreams.len() == 1) {
            return Err(Error::bad_input("--balance needs a listener with several upstreams"));
        }
        if self.expose_upstream && !listeners.iter().any(ListenerConfig::could_expose_upstream) {
            return Err(Error::bad_input(
                "--expose-upstream has no effect: it is for --intercept, or a listener beyond loopback whose upstream is on it",
            ));
        }
        Ok(listeners)
    }
}
