//! The cluster of a kubeconfig, and what a proxy needs to stand in for its server.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use http::Uri;

use crate::kubeconfig::{Context, Entry, KubeconfigError, plugin};
use crate::lab::{Authority, Keys, LabError, Scratch};
use crate::model::Link;
use crate::proxy::{
    self, CertifiedKeyFiles, Endpoint, IdentityMode, ListenerConfig, ProxyConfig, ServerTls, UpstreamTls, WithoutCa,
};

const AUTHORITY: &str = "certificate-authority";
const CERTIFICATE: &str = "client-certificate";
const KEY: &str = "client-key";

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    /// The file may be right, and its plugin does not work here and now.
    #[error(transparent)]
    Plugin(KubeconfigError),
    #[error(transparent)]
    Pki(#[from] LabError),
    #[error("cannot write the files for the proxy: {0}")]
    Io(#[from] io::Error),
}

pub struct Cluster {
    pub proxy: ProxyConfig,
    direct: Context,
    /// All but the server, which is known once a proxy listens.
    proxied: Context,
    files: Scratch,
}

impl Cluster {
    /// Blocks while a credential plugin runs.
    pub fn new(mut direct: Context) -> Result<Self, ClusterError> {
        refuse_unsupported(&direct)?;
        let (endpoint, base_path) = server(&direct)?;
        let files = Scratch::new(&std::env::temp_dir(), "kubefault-")?;
        let mut listener =
            ListenerConfig::new("kube-1".into(), Link::Kube, "127.0.0.1:0".into(), vec![endpoint.clone()]);
        listener.base_path = Some(base_path);
        let mut proxied = direct.clone();
        // Clients send no credentials without TLS, so there the proxy has none either.
        if endpoint.is_secure() {
            plugin::prepare(&mut direct).map_err(ClusterError::Plugin)?;
            listener.upstream_tls = upstream_tls(&direct, files.path())?;
            proxied = secure(&mut listener, &direct, files.path())?;
        }
        Ok(Self { proxy: ProxyConfig { listeners: vec![listener], ..ProxyConfig::default() }, direct, proxied, files })
    }

    pub fn context(&self) -> &str {
        &self.direct.name
    }

    pub fn summary(&self) -> String {
        format!("context {} at {}", self.direct.name, self.direct.cluster.text("server").unwrap_or_default())
    }

    pub async fn reach(&self) -> Result<(), String> {
        let failure = proxy::probe(&self.proxy.listeners[0]).await.err();
        failure.map_or(Ok(()), |cause| {
            Err(format!(
                "the cluster cannot be reached: {}: {}",
                self.summary(),
                in_own_words(&cause, self.files.path())
            ))
        })
    }

    pub fn write_kubeconfigs(&self, proxy: SocketAddr, proxied: &Path, direct: &Path) -> io::Result<()> {
        let (mut context, scheme) =
            (self.proxied.clone(), if self.proxy.listeners[0].tls.is_some() { "https" } else { "http" });
        context.cluster.set("server", format!("{scheme}://{proxy}"));
        context.write(proxied).and_then(|()| self.direct.write(direct))
    }
}

/// Each copy is named after its key in the kubeconfig, which is all that a message needs of its path.
fn in_own_words(message: &impl ToString, folder: &Path) -> String {
    message.to_string().replace(&format!("{}/", folder.display()), "the kubeconfig's ")
}

fn refuse_unsupported(Context { cluster, user, .. }: &Context) -> Result<(), KubeconfigError> {
    let refusals = [
        (cluster, "proxy-url", "kubefault cannot reach a cluster through another proxy"),
        (
            user,
            "auth-provider",
            "it would save its refreshed tokens in a copy, and yours would stop working; use an `exec` plugin",
        ),
    ];
    match refusals.into_iter().find(|(entry, key, _)| entry.settings.contains_key(*key)) {
        Some((entry, key, reason)) => Err(entry.problem(format!("`{key}` is not supported: {reason}"))),
        None => Ok(()),
    }
}

fn skips_verification(cluster: &Entry) -> bool {
    cluster.settings.get("insecure-skip-tls-verify").is_some_and(|skips| skips == true)
}

/// With the path that a gateway such as Rancher's puts before the API's own.
fn server(Context { cluster, user, .. }: &Context) -> Result<(Endpoint, String), KubeconfigError> {
    let server = cluster.text("server").ok_or_else(|| cluster.problem("`server` is missing"))?;
    let mut keys = cluster.settings.keys().chain(user.settings.keys());
    let has_tls =
        skips_verification(cluster) || keys.any(|key| key.starts_with(AUTHORITY) || key.starts_with(CERTIFICATE));
    let scheme = if server.contains("://") {
        ""
    } else if has_tls {
        "https://"
    } else {
        "http://"
    };
    let uri = format!("{scheme}{server}").parse::<Uri>().ok().filter(|uri| uri.query().is_none());
    let split = |uri: Uri| {
        let endpoint = format!("{}://{}", uri.scheme()?, uri.authority()?).parse().ok()?;
        Some((endpoint, uri.path().trim_end_matches('/').into()))
    };
    uri.and_then(split)
        .ok_or_else(|| cluster.problem("`server` is not an http or https URL without a password and a query"))
}

fn upstream_tls(Context { cluster, user, .. }: &Context, folder: &Path) -> Result<UpstreamTls, ClusterError> {
    let copy = |entry: &Entry, key: &str| -> Result<Option<PathBuf>, ClusterError> {
        let path = folder.join(key);
        Ok(entry.content(key)?.map(|content| std::fs::write(&path, content).map(|()| path)).transpose()?)
    };
    let ca = copy(cluster, AUTHORITY)?;
    if let Some(ca) = &ca {
        if skips_verification(cluster) {
            return Err(cluster.problem("`insecure-skip-tls-verify` cannot go with a `certificate-authority`").into());
        }
        proxy::authorities(ca).map_err(|error| cluster.problem(in_own_words(&error, folder)))?;
    }
    let identity = match (copy(user, CERTIFICATE)?, copy(user, KEY)?) {
        (Some(cert), Some(key)) => Some(CertifiedKeyFiles { cert, key }),
        (None, None) => None,
        _ => return Err(user.problem("`client-certificate` and `client-key` go together").into()),
    };
    let without_ca = if skips_verification(cluster) { WithoutCa::TrustAny } else { WithoutCa::TrustSystem };
    Ok(UpstreamTls { ca, identity, server_name: cluster.text("tls-server-name").map(String::from), without_ca })
}

/// Gives the listener certificates that exist for this run alone, and returns a context that goes with them.
fn secure(listener: &mut ListenerConfig, direct: &Context, folder: &Path) -> Result<Context, ClusterError> {
    let (authority, mut proxied) = (Authority::new(folder, "run", &Keys::quick()?)?, direct.clone());
    ["insecure-skip-tls-verify", "tls-server-name"].into_iter().for_each(|key| proxied.cluster.forget(key));
    proxied.cluster.embed(AUTHORITY, &authority.files.cert)?;
    if let Some(lent) = &listener.upstream_tls.identity {
        let lent = proxy::certified_key(lent).map_err(|error| direct.user.problem(in_own_words(&error, folder)))?;
        // With the user's own name, so that `client` matches as it would elsewhere.
        let name = lent.cert.first().and_then(|leaf| proxy::common_name(leaf));
        let own = authority.client(name.as_deref().unwrap_or("user"), None)?;
        proxied.user.embed(CERTIFICATE, &own.cert).and_then(|()| proxied.user.embed(KEY, &own.key))?;
        listener.identity = Some(IdentityMode::Lend);
    }
    let client_ca = listener.identity.is_some().then(|| authority.files.cert.clone());
    listener.tls = Some(ServerTls { identity: authority.server()?, client_ca });
    listener.check().map_err(|problem| direct.cluster.problem(problem.replace("--upstream-", "tls-")))?;
    Ok(proxied)
}
