//! A listener's socket, and the loop that hands its connections to the workers.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::TcpListener;

use super::config::ListenerConfig;
use super::gate::GateState;
use super::listener::Listener;
use super::spare_fds::SpareFds;
use super::workers::Workers;
use super::{StartError, connection};
use crate::inject::injector::Signal;
use crate::rules::model::Peer;

const BACKLOG: i32 = 4096;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A socket that has its address. While it does not listen, clients are refused and the port stays ours.
pub struct Bound {
    socket: Socket,
    pub address: SocketAddr,
}

impl Bound {
    /// TPROXY hands connections only to a socket that is transparent.
    fn new(address: SocketAddr, is_transparent: bool) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if is_transparent {
            #[cfg(target_os = "linux")]
            socket.set_ip_transparent_v4(true)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        Ok(Self { address: socket.local_addr()?.as_socket().unwrap_or(address), socket })
    }

    fn listen(self) -> io::Result<TcpListener> {
        self.socket.listen(BACKLOG)?;
        TcpListener::from_std(self.socket.into())
    }
}

pub fn bind(config: &ListenerConfig) -> Result<Bound, StartError> {
    if !config.exposes_upstream && config.opens_loopback_to_all() {
        let problem = format!(
            "it would let anybody who can reach {} through to a server that is on loopback; listen on loopback, or say \
             that this is meant with --expose-upstream (`exposeUpstream` in a Proxy file)",
            config.listen
        );
        return Err(StartError::Config { name: config.name.clone(), problem });
    }
    let listening = config
        .listen_address()
        .and_then(|address| Bound::new(address, config.intercept.is_some()))
        .and_then(|bound| bound.socket.listen(BACKLOG).map(|()| bound));
    let bound = listening.map_err(|source| StartError::Listen { address: config.listen.clone(), source })?;
    let is_itself = |address: SocketAddr| {
        let same_host =
            address.ip() == bound.address.ip() || (bound.address.ip().is_unspecified() && address.ip().is_loopback());
        same_host && address.port() == bound.address.port()
    };
    let same_port = config
        .upstreams
        .iter()
        .map(|upstream| &upstream.endpoint)
        .filter(|endpoint| endpoint.port() == bound.address.port());
    if same_port.flat_map(|endpoint| endpoint.resolve()).flatten().any(is_itself) {
        return Err(StartError::Config {
            name: config.name.clone(),
            problem: "its upstream is its own address".into(),
        });
    }
    Ok(bound)
}

impl Listener {
    pub async fn accept(self: Arc<Self>, bound: Bound, workers: Arc<Workers>) {
        self.opened.cancelled().await;
        let address = bound.address;
        let bind_again = || Bound::new(address, !self.targets.is_empty());
        let mut listening = bound.listen().ok();
        let mut reserved = None;
        let mut signal = Signal::new(&self.injector);
        let mut failing = false;
        let mut spare = SpareFds::new(1);
        while !self.injector.is_draining() {
            let generation = self.injector.generation();
            let GateState { is_closed, resets } = self.gate.position();
            let mut outcome = Ok(());
            if is_closed && listening.take().is_some() {
                // On macOS, a client of a port that is only bound is not refused, and waits.
                reserved = if cfg!(target_os = "linux") { bind_again().ok() } else { None };
            } else if !is_closed && listening.is_none() {
                outcome =
                    reserved.take().map_or_else(bind_again, Ok).and_then(Bound::listen).map(|it| listening = Some(it));
            }
            self.generation.send_replace(generation);
            if outcome.is_ok() {
                outcome = tokio::select! {
                    biased;
                    () = signal.changed() => continue,
                    outcome = self.accept_one(listening.as_ref(), &workers, &mut spare, resets) => outcome,
                };
            }
            if let Err(error) = &outcome {
                if !failing {
                    self.injector.note(&self.gate.peer, None, &format!("cannot accept connections for now: {error}"));
                }
                if error.kind() != io::ErrorKind::QuotaExceeded {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
            failing = outcome.is_err();
        }
        drop(listening);
        self.generation.send_replace(u64::MAX);
    }

    async fn accept_one(
        self: &Arc<Self>,
        socket: Option<&TcpListener>,
        workers: &Workers,
        spare: &mut SpareFds,
        resets: u64,
    ) -> io::Result<()> {
        static CONNECTIONS: AtomicU64 = AtomicU64::new(1);
        let Some(socket) = socket else { return std::future::pending().await };
        let ((stream, source), took_spare) = spare.accept(|cx| socket.poll_accept(cx)).await?;
        let Some(permit) = workers.room.clone().try_acquire_owned().ok().filter(|_| !took_spare) else {
            // A reset, so that the client can turn to another server at once.
            SockRef::from(&stream).set_linger(Some(Duration::ZERO)).ok();
            self.injector.metrics.count_refusal(&self.name);
            let cause = "the limit on connections or file descriptors is reached";
            self.health.note_turned_away(cause);
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, cause));
        };
        let connection = CONNECTIONS.fetch_add(1, Ordering::Relaxed);
        let peer = Peer { connection, source: Some(source), ..self.gate.peer.clone() };
        let accepted = connection::Accepted { stream: stream.into_std()?, peer, at: self.injector.now(), resets };
        let listener = self.clone();
        let counted = self.injector.metrics.open_connection(&self.name);
        workers.run(Box::new(move || {
            connection::serve(listener, accepted).map(|()| drop((permit, counted))).boxed_local()
        }));
        Ok(())
    }
}
