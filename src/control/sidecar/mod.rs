//! The proxy as a sidecar, between one container and its cluster's apiserver.
//!
//! A client in a pod takes the apiserver's address from two variables, and its CA and token from one folder. The
//! variables are pointed at the sidecar. The folder is replaced by one that the sidecar fills: a CA that also vouches
//! for the sidecar, and links to the token, which the kubelet goes on rotating.

mod files;
mod manifests;
mod pod;
mod yaml;

use std::net::Ipv6Addr;
use std::path::Path;

pub use manifests::{Change, Edited, Manifests, Selection};
pub use pod::Sidecar;

use super::config::DaemonConfig;
use crate::Error;
use crate::proxy::{Endpoint, ListenerConfig, ProxyConfig, ServerTls};
use crate::rules::document::{Field, Source};
use crate::rules::model::Link;
use crate::rules::plan::{Deployment, ListenerShape, read_limits};

pub const COMMAND: &str = "sidecar";
const LISTENER: &str = "kube-1";
const UPSTREAM: &str = "apiserver";
/// A quarter of the container's limit.
const MAX_HELD: u64 = 64 << 20;
const HOST_VARIABLE: &str = "KUBERNETES_SERVICE_HOST";
const PORT_VARIABLE: &str = "KUBERNETES_SERVICE_PORT";

/// Where clients look for their account. In the sidecar it holds only the cluster's CA.
const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// In the controller: the account's files, as the kubelet keeps them.
const REAL_ACCOUNT_FOLDER: &str = "/var/run/kubefault/serviceaccount";
/// In the sidecar: what the controller sees as its account's folder.
const SHARED_FOLDER: &str = "/var/run/kubefault/shared";
/// In the sidecar: its key, which has to outlast a restart, since the controller reads its CA only once.
const PRIVATE_FOLDER: &str = "/var/run/kubefault/private";
const PLANS_FOLDER: &str = "/var/run/kubefault/plans";

/// What `inject` tells the sidecar, in its arguments.
#[derive(Clone, Debug)]
pub struct Settings {
    pub port: u16,
    pub admin_port: u16,
    pub metrics_port: Option<u16>,
    pub allow_destructive: bool,
    /// In YAML, as `limits` in a Proxy file.
    pub limits: Option<String>,
}

impl Settings {
    /// What a plan is checked against. `limits_name` is what a mistake in the limits is said to be in.
    pub fn deployment(&self, limits_name: &str) -> Result<Deployment, Error> {
        let listener = ListenerShape {
            name: LISTENER.into(),
            link: Link::Kube,
            upstreams: vec![UPSTREAM.into()],
            verifies_clients: false,
        };
        let advice = Some("A sidecar has only the kube link");
        let unlimited = Deployment {
            listeners: vec![listener],
            allow_destructive: self.allow_destructive,
            advice,
            ..Deployment::default()
        };
        let Some(text) = &self.limits else { return Ok(unlimited) };
        let limits = Source::from_bytes(limits_name, text.as_bytes()).and_then(|source| {
            source.interpret(|problems| {
                let root = Field::root(source.documents().first()?);
                // As it was cut from a Proxy file, or only what stands below that key.
                problems.keep(read_limits(&root.peek("limits").unwrap_or(root), &unlimited))
            })
        });
        Ok(Deployment { limits: limits.map_err(Error::bad_input)?, ..unlimited })
    }

    /// Inside the pod: writes the controller's files, and says what to run.
    pub fn prepare(&self) -> Result<DaemonConfig, Error> {
        let limits = self.deployment("--limits")?.limits;
        let variable =
            |name| std::env::var(name).map_err(|_| Error::bad_input(format!("{name} is not set; this runs in a pod")));
        let (host, port) = (variable(HOST_VARIABLE)?, variable(PORT_VARIABLE)?);
        let is_ipv6 = host.parse::<Ipv6Addr>().is_ok();
        let url = if is_ipv6 { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") };
        let endpoint: Endpoint = url.parse().map_err(Error::bad_input)?;
        let cluster_ca = Path::new(ACCOUNT_FOLDER).join("ca.crt");
        let identity = files::write(&cluster_ca)
            .map_err(|error| Error::could_not_run(format!("cannot write the pod's files: {error}")))?;

        let mut listener =
            ListenerConfig::new(LISTENER.into(), Link::Kube, format!("127.0.0.1:{}", self.port), vec![endpoint]);
        listener.upstreams[0].name = UPSTREAM.into();
        listener.tls = Some(ServerTls { identity, client_ca: None });
        listener.upstream_tls.ca = Some(cluster_ca);
        // A gateway in front of a managed apiserver may go by the host that a request names.
        listener.base_path = Some(String::new());
        let proxy = ProxyConfig {
            listeners: vec![listener],
            allow_destructive: self.allow_destructive,
            limits,
            max_held: Some(MAX_HELD),
            ..ProxyConfig::default()
        };
        Ok(DaemonConfig {
            name: std::env::var("HOSTNAME").ok(),
            proxy,
            plans: vec![PLANS_FOLDER.into()],
            // Otherwise a typo in the ConfigMap would keep the controller from starting.
            starts_despite_bad_plans: true,
            admin: Some(format!("127.0.0.1:{}", self.admin_port)),
            metrics: self.metrics_port.map(|port| format!("{}:{port}", if is_ipv6 { "[::]" } else { "0.0.0.0" })),
            ..DaemonConfig::default()
        })
    }
}
