//! The control API: its settings, and the limits on each connection.

mod access;
mod answer;
mod page;
mod plans;
mod query;
mod routes;
mod socket;
mod views;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use access::read_token;
use access::{Access, Reach};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket::{Listener, Stream};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use crate::Error;
use crate::control::health::ProxyHealth;
use crate::proxy::reloadable::{Reload, Reloadable};
use crate::proxy::{CertifiedKeyFiles, Control, ServerTls, Sockets, SpareFds, TlsError, http1_acceptor};

/// Past it the oldest is closed, so that idle or stalled clients cannot keep out the request that lifts a fault.
const MAX_CONNECTIONS: usize = 256;
const SPARE_DESCRIPTORS: usize = 4;
/// For the TLS handshake, for a request's headers, and again for its body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 32 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("--admin {0} reaches beyond loopback, so it needs --admin-token-file")]
    NeedsToken(String),
    #[error("--admin {0} reaches beyond loopback, so its token needs TLS: give --admin-tls-cert and --admin-tls-key")]
    NeedsTls(String),
    #[error("--admin {0} is neither HOST:PORT nor unix:PATH")]
    BadAddress(String),
    #[error("a unix socket has no use for --admin-tls-cert")]
    TlsOnUnix,
    #[error("{}: {cause}", file.display())]
    Token { file: PathBuf, cause: String },
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("this host does not tell a client's user ({0}); give the control API a token or a unix socket")]
    CannotTellUsers(io::Error),
    #[error("{server} cannot listen on {address}: {source}")]
    Listen { server: &'static str, address: String, source: io::Error },
}

impl From<AdminError> for Error {
    fn from(error: AdminError) -> Self {
        if matches!(error, AdminError::Listen { .. }) { Self::could_not_run(error) } else { Self::bad_input(error) }
    }
}

pub struct AdminConfig {
    pub address: String,
    pub token_file: Option<PathBuf>,
    pub tls: Option<CertifiedKeyFiles>,
}

impl AdminConfig {
    pub fn at(address: &str) -> Self {
        Self { address: address.into(), token_file: None, tls: None }
    }
}

pub struct Admin {
    listener: Listener,
    access: Arc<Access>,
    tls: Option<Arc<Reloadable<TlsAcceptor>>>,
    /// As `--admin` takes it, with the port that was really bound.
    pub address: String,
}

/// What requests are answered from.
#[derive(Clone)]
struct Service {
    access: Arc<Access>,
    control: Control,
    health: Arc<ProxyHealth>,
}

impl Admin {
    pub async fn bind(AdminConfig { address, token_file, tls }: &AdminConfig) -> Result<Self, AdminError> {
        let token = token_file.clone().map(|file| {
            Reloadable::new("the control API's token".into(), vec![file.clone()], move || read_token(&file))
        });
        let tls = tls.clone().map(|files| {
            let watched = files.both().into();
            let tls = ServerTls { identity: files, client_ca: None };
            Reloadable::new("the control API's certificate".into(), watched, move || http1_acceptor(&tls))
        });
        let token = token.transpose()?;
        let tls = tls.transpose()?;
        let failed = |source| AdminError::Listen { server: "the control API", address: address.clone(), source };
        let (listener, reach, address) = match address.strip_prefix("unix:") {
            Some(_) if tls.is_some() => return Err(AdminError::TlsOnUnix),
            Some(path) => (Listener::unix(Path::new(path)).map_err(failed)?, Reach::Private, address.clone()),
            None => {
                let resolved = tokio::net::lookup_host(address).await.ok().and_then(|mut all| all.next());
                let resolved = resolved.ok_or_else(|| AdminError::BadAddress(address.clone()))?;
                let reach = match (resolved.ip().to_canonical().is_loopback(), &token) {
                    (true, _) => Reach::Loopback { name: address.rsplit_once(':').unwrap_or_default().0.into() },
                    (false, Some(_)) if tls.is_none() => return Err(AdminError::NeedsTls(address.clone())),
                    (false, Some(_)) => Reach::Network,
                    (false, None) => return Err(AdminError::NeedsToken(address.clone())),
                };
                let listener = TcpListener::bind(resolved).await.map_err(failed)?;
                let bound = listener.local_addr().map_err(failed)?.to_string();
                (Listener::Tcp(listener), reach, bound)
            }
        };
        let goes_by_user = token.is_none() && matches!(reach, Reach::Loopback { .. });
        let sockets = goes_by_user.then(Sockets::open).transpose().map_err(AdminError::CannotTellUsers)?;
        let access = Access { token, reach, is_secure: tls.is_some(), sockets: sockets.map(Mutex::new) };
        Ok(Self { listener, access: Arc::new(access), tls, address })
    }

    pub async fn bind_for_metrics(address: &str) -> Result<Self, AdminError> {
        let failed = |source| AdminError::Listen { server: "the metrics server", address: address.into(), source };
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?.to_string();
        let access = Access { token: None, reach: Reach::MetricsOnly, is_secure: false, sockets: None };
        Ok(Self { listener: Listener::Tcp(listener), access: Arc::new(access), tls: None, address })
    }

    pub fn secrets(&self) -> impl Iterator<Item = Arc<dyn Reload>> {
        let token = self.access.token.clone().map(|token| token as Arc<dyn Reload>);
        token.into_iter().chain(self.tls.clone().map(|tls| tls as Arc<dyn Reload>))
    }

    /// Calls are measured from now on, and not only from its first poll.
    pub fn serve(self, control: Control, health: Arc<ProxyHealth>) -> impl Future<Output = Infallible> {
        control.injector.metrics.begin_measuring_calls();
        let service = Service { access: self.access.clone(), control, health };
        let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
        let mut spare = SpareFds::new(SPARE_DESCRIPTORS);
        async move {
            loop {
                let accepted = spare.accept(|cx| self.listener.poll_accept(cx)).await;
                connections.retain(|connection| !connection.is_finished());
                if accepted.is_err() || connections.len() >= MAX_CONNECTIONS {
                    connections.pop_front();
                }
                match accepted {
                    Ok((stream, _)) => {
                        let talk = serve_connection(stream, self.tls.as_ref().map(|tls| tls.get()), service.clone());
                        connections.push_back(AbortOnDropHandle::new(tokio::spawn(talk)));
                        tokio::task::yield_now().await;
                    }
                    Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                }
            }
        }
    }
}

async fn serve_connection(stream: Stream, tls: Option<Arc<TlsAcceptor>>, service: Service) -> Option<()> {
    let user = service.access.check_user(&stream).await;
    let stream = match tls {
        Some(tls) => Either::Left(tokio::time::timeout(READ_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?),
        None => Either::Right(stream),
    };
    let answer = service_fn(|request| async { Ok::<_, Infallible>(routes::answer(&service, &user, request).await) });
    let mut server = hyper::server::conn::http1::Builder::new();
    // With `half_close`, a lift is carried out even if its sender does not wait for the answer.
    server.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(MAX_HEAD_BYTES).half_close(true);
    server.serve_connection(TokioIo::new(stream), answer).await.ok()
}
