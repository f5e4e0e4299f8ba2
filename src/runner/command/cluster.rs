//! The cluster of a kubeconfig, and what a proxy needs to stand in for its server.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{Request, StatusCode, Uri};

use super::ClusterError;
use super::credentials::{self, Renewal};
use crate::lab::kubeconfig::{Context, KubeconfigError, NamedSection};
use crate::lab::{Authority, Keys, TempFolder};
use crate::proxy::{
    self, CertifiedKeyFiles, Destination, Endpoint, HttpClient, IdentityMode, ListenerConfig, ProxyConfig, ServerTls,
    UpstreamTls, WithoutCa,
};
use crate::rules::model::Link;

const AUTHORITY: &str = "certificate-authority";
const CERTIFICATE: &str = "client-certificate";
const KEY: &str = "client-key";
const PROXY_URL: &str = "proxy-url";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Cluster {
    pub proxy: ProxyConfig,
    direct: Context,
    /// All but the server, which is known once a proxy listens.
    proxied: Context,
    renewal: Option<Renewal>,
    files: TempFolder,
}

impl Cluster {
    /// Blocks while a credential plugin runs, or a token is refreshed.
    pub fn new(mut direct: Context) -> Result<Self, ClusterError> {
        let (endpoint, base_path) = server(&direct)?;
        let files = TempFolder::in_temp_dir()?;
        let mut listener =
            ListenerConfig::new("kube-1".into(), Link::Kube, "127.0.0.1:0".into(), vec![endpoint.clone()]);
        listener.base_path = Some(base_path);
        let mut proxied = direct.clone();
        proxied.cluster.forget(PROXY_URL);
        let mut tls = UpstreamTls { without_ca: WithoutCa::TrustSystem, ..UpstreamTls::default() };
        let mut renewal = None;
        // Clients send no credentials without TLS, so there the proxy has none either.
        if endpoint.is_secure() {
            tls = upstream_tls(&direct, files.path())?;
            let credentials = credentials::obtain(&mut direct, &mut proxied, files.path())?;
            renewal = credentials.renewal;
            tls.identity = tls.identity.or(credentials.certificate);
            listener.upstream_tls = tls.clone();
            secure(&mut listener, &mut proxied, files.path())?;
        }
        let named_proxy = direct.cluster.text(PROXY_URL).map(|url| (PROXY_URL, url.to_owned()));
        if let Some((source, url)) = named_proxy.or_else(|| endpoint.proxy_in_environment()) {
            listener.upstreams[0].endpoint = endpoint
                .through(&url, tls)
                .map_err(|problem| direct.cluster.problem(format!("`{source}` {problem}")))?;
            // The port would lend the user's way into that network to everyone on this host.
            listener.own_user_only = true;
        }
        let proxy = ProxyConfig { listeners: vec![listener], ..ProxyConfig::default() };
        Ok(Self { proxy, direct, proxied, renewal, files })
    }

    pub fn context(&self) -> &str {
        &self.direct.name
    }

    pub fn summary(&self) -> String {
        format!("context {} at {}", self.direct.name, self.direct.cluster.text("server").unwrap_or_default())
    }

    pub async fn reach(&self) -> Result<(), String> {
        self.renewal.iter().try_for_each(Renewal::check)?;
        let failure = proxy::probe(&self.proxy.listeners[0]).await.err();
        failure.map_or(Ok(()), |cause| {
            Err(format!(
                "the cluster cannot be reached: {}: {}",
                self.summary(),
                in_own_words(&cause, self.files.path())
            ))
        })
    }

    /// After a failed run: a credential that has expired or been revoked is no finding about the command.
    pub async fn accepts_user(&self) -> Result<(), String> {
        self.reach().await?;
        match tokio::time::timeout(ANSWER_TIMEOUT, self.status_for_user()).await {
            Ok(Some(StatusCode::UNAUTHORIZED)) => {
                Err(format!("the cluster does not accept the kubeconfig's credential: {}", self.summary()))
            }
            _ => Ok(()),
        }
    }

    /// `None` if there is no answer, or if only the command's own clients have the credential.
    async fn status_for_user(&self) -> Option<StatusCode> {
        let listener = self.proxy.listeners.first().filter(|listener| listener.tls.is_some())?;
        let user = &self.proxied.user;
        let from_file = user.content("tokenFile").ok()?.and_then(|token| String::from_utf8(token).ok());
        let token = from_file.as_deref().or(user.text("token")).map(str::trim);
        let mut request = Request::get(format!("{}/version", listener.base_path.as_deref().unwrap_or_default()));
        match token {
            Some(token) => request = request.header(AUTHORIZATION, format!("Bearer {token}")),
            None if listener.upstream_tls.identity.is_none() => return None,
            None => {}
        }
        let destination = Destination::Network(listener.upstreams.first()?.endpoint.clone());
        let client = HttpClient::new(destination, &listener.upstream_tls).ok()?;
        Some(client.send(request.body(Default::default()).ok()?).await.ok()?.status)
    }

    pub fn write_kubeconfigs(&self, proxy: SocketAddr, proxied: &Path, direct: &Path) -> io::Result<()> {
        let mut context = self.proxied.clone();
        let scheme = if self.proxy.listeners[0].tls.is_some() { "https" } else { "http" };
        context.cluster.set("server", format!("{scheme}://{proxy}"));
        context.write(proxied).and_then(|()| self.write_direct_kubeconfig(direct))
    }

    pub fn write_direct_kubeconfig(&self, path: &Path) -> io::Result<()> {
        self.direct.write(path)
    }
}

/// Each copy is named after its key in the kubeconfig, which is all that a message needs of its path.
fn in_own_words(message: &impl ToString, folder: &Path) -> String {
    message.to_string().replace(&format!("{}/", folder.display()), "the kubeconfig's ")
}

fn skips_verification(cluster: &NamedSection) -> bool {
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
    let copy = |entry: &NamedSection, key: &str| -> Result<Option<PathBuf>, ClusterError> {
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
    Ok(UpstreamTls {
        ca,
        identity,
        server_name: cluster.text("tls-server-name").map(String::from),
        without_ca,
        is_pinned: false,
    })
}

/// Gives the listener certificates that exist for this run alone, and makes the context go with them.
fn secure(listener: &mut ListenerConfig, proxied: &mut Context, folder: &Path) -> Result<(), ClusterError> {
    let authority = Authority::new(folder, "run", &Keys::quick()?)?;
    ["insecure-skip-tls-verify", "tls-server-name"].into_iter().for_each(|key| proxied.cluster.forget(key));
    proxied.cluster.embed(AUTHORITY, &authority.files.cert)?;
    if let Some(lent) = &listener.upstream_tls.identity {
        let lent = proxy::certified_key(lent).map_err(|error| proxied.user.problem(in_own_words(&error, folder)))?;
        // With the user's own name, so that `client` matches as it would elsewhere.
        let name = lent.cert.first().and_then(|leaf| proxy::common_name(leaf));
        let own = authority.client(name.as_deref().unwrap_or("user"), None)?;
        proxied.user.embed(CERTIFICATE, &own.cert).and_then(|()| proxied.user.embed(KEY, &own.key))?;
        listener.identity = Some(IdentityMode::Lend);
    }
    let client_ca = listener.identity.is_some().then(|| authority.files.cert.clone());
    listener.tls = Some(ServerTls { identity: authority.server()?, client_ca });
    listener.check().map_err(|problem| proxied.cluster.problem(problem.replace("--upstream-", "tls-")))?;
    Ok(())
}
