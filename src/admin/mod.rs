//! The control API: its socket, and the limits on each connection.

mod access;
mod routes;

use std::convert::Infallible;
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use access::{Access, Reach};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;

use crate::proxy::Control;

const MOST_CONNECTIONS: usize = 256;
/// For a request's headers, and again for its body.
const READ_LIMIT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("--admin {0} reaches beyond loopback, so it needs --admin-token-file")]
    NeedsToken(String),
    #[error("--admin {0} is neither HOST:PORT nor unix:PATH")]
    BadAddress(String),
    #[error("{}: {cause}", file.display())]
    Token { file: PathBuf, cause: String },
    #[error("the control API cannot listen on {address}: {source}")]
    Listen { address: String, source: io::Error },
}

enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

pub struct Admin {
    listener: Listener,
    access: Arc<Access>,
    /// As `--admin` takes it, with the port that was really bound.
    pub address: String,
}

impl Admin {
    pub async fn bind(address: &str, token_file: Option<&Path>) -> Result<Self, AdminError> {
        let token = token_file.map(access::read_token).transpose()?;
        let failed = |source| AdminError::Listen { address: address.into(), source };
        if let Some(path) = address.strip_prefix("unix:") {
            let listener = Listener::Unix(bind_private(Path::new(path)).map_err(failed)?, path.into());
            return Ok(Self {
                listener,
                access: Arc::new(Access { token, reach: Reach::Private }),
                address: address.into(),
            });
        }
        let resolved = tokio::net::lookup_host(address).await.ok().and_then(|mut all| all.next());
        let resolved = resolved.ok_or_else(|| AdminError::BadAddress(address.into()))?;
        let reach = match (resolved.ip().to_canonical().is_loopback(), &token) {
            (true, _) => Reach::Loopback { name: address.rsplit_once(':').unwrap_or_default().0.into() },
            (false, Some(_)) => Reach::Network,
            (false, None) => return Err(AdminError::NeedsToken(address.into())),
        };
        let listener = TcpListener::bind(resolved).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?.to_string();
        Ok(Self { listener: Listener::Tcp(listener), access: Arc::new(Access { token, reach }), address })
    }

    pub async fn serve(self, control: Control) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= MOST_CONNECTIONS {
                connections.join_next().await;
            }
            let (access, control) = (self.access.clone(), control.clone());
            let accepted = match &self.listener {
                Listener::Tcp(tcp) => {
                    tcp.accept().await.map(|(stream, _)| connections.spawn(converse(stream, access, control)))
                }
                Listener::Unix(unix, _) => {
                    unix.accept().await.map(|(stream, _)| connections.spawn(converse(stream, access, control)))
                }
            };
            if accepted.is_err() {
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

impl Drop for Admin {
    fn drop(&mut self) {
        if let Listener::Unix(_, path) = &self.listener {
            std::fs::remove_file(path).ok();
        }
    }
}

/// The socket is its owner's alone before anyone can connect. One that a dead process left is replaced.
fn bind_private(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
    if is_socket
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        std::fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600))?;
    socket.listen(128)?;
    socket.set_nonblocking(true)?;
    UnixListener::from_std(socket.into())
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, access: Arc<Access>, control: Control) {
    let service = service_fn(|request| async { Ok::<_, Infallible>(routes::answer(&access, &control, request).await) });
    let mut server = hyper::server::conn::http1::Builder::new();
    // With `half_close`, a lift is carried out even if its sender does not wait for the answer.
    server.timer(TokioTimer::new()).header_read_timeout(READ_LIMIT).half_close(true);
    server.serve_connection(TokioIo::new(stream), service).await.ok();
}
