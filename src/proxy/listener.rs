//! One listening socket, and what its connections share.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::config::{ListenerConfig, UpstreamConfig};
use super::historian::Samples;
use super::tls::{Acceptor, Connector};
use super::workers::Workers;
use super::{StartError, connection};
use crate::engine::{Offer, Seen};
use crate::etcd;
use crate::exchange::History;
use crate::exchange::watch::WatchMemory;
use crate::model::{Link, Peer, Subject};
use crate::plan::{Connections, Fault};
use crate::switchboard::{Signal, Switchboard, Window};

const BACKLOG: i32 = 4096;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Listener {
    pub name: Arc<str>,
    pub link: Link,
    pub board: Arc<Switchboard>,
    pub watches: Arc<WatchMemory>,
    pub history: Arc<History>,
    pub samples: Samples,
    pub service: etcd::Service,
    pub acceptor: Option<Acceptor>,
    pub connector: Connector,
    upstreams: Vec<UpstreamConfig>,
    next_upstream: AtomicUsize,
    /// The generation of the rules that the socket's state reflects.
    generation: watch::Sender<u64>,
}

/// A socket that has its address. While it does not listen, clients are refused and the port stays ours.
pub struct Bound {
    socket: Socket,
    pub address: SocketAddr,
}

impl Bound {
    fn new(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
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
    let resolved = config.listen.to_socket_addrs().and_then(|mut all| all.next().ok_or(io::ErrorKind::NotFound.into()));
    let listening = resolved.and_then(Bound::new).and_then(|bound| bound.socket.listen(BACKLOG).map(|()| bound));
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
    if same_port.flat_map(|endpoint| (endpoint.host(), endpoint.port()).to_socket_addrs()).flatten().any(is_itself) {
        return Err(StartError::Config {
            name: config.name.clone(),
            problem: "its upstream is its own address".into(),
        });
    }
    Ok(bound)
}

impl Listener {
    pub fn new(
        config: &ListenerConfig,
        board: Arc<Switchboard>,
        watches: Arc<WatchMemory>,
    ) -> Result<Self, StartError> {
        config.check().map_err(|problem| StartError::Config { name: config.name.clone(), problem: problem.into() })?;
        // Whoever gets through acts with the proxy's certificate, so then each caller must have one of its own.
        let lends_identity = config.upstream_tls.identity.is_some();
        Ok(Self {
            name: config.name.as_str().into(),
            link: config.link,
            board,
            watches,
            history: Arc::default(),
            samples: Samples::default(),
            service: etcd::Service::new(&config.etcd_prefix),
            acceptor: config.tls.as_ref().map(|tls| Acceptor::new(tls, lends_identity)).transpose()?,
            connector: Connector::new(&config.upstream_tls)?,
            upstreams: config.upstreams.clone(),
            next_upstream: AtomicUsize::new(0),
            generation: watch::Sender::new(0),
        })
    }

    /// All upstreams, starting with the one whose turn it is.
    pub fn upstreams_in_turn(&self) -> impl Iterator<Item = &UpstreamConfig> {
        let first = self.next_upstream.fetch_add(1, Ordering::Relaxed) % self.upstreams.len();
        self.upstreams[first..].iter().chain(&self.upstreams[..first])
    }

    pub fn upstreams(&self) -> &[UpstreamConfig] {
        &self.upstreams
    }

    pub async fn has_caught_up(&self, generation: u64) {
        self.generation.subscribe().wait_for(|seen| *seen >= generation).await.ok();
    }

    pub async fn accept(self: Arc<Self>, bound: Bound, workers: Arc<Workers>, opened: CancellationToken) {
        opened.cancelled().await;
        let peer = Peer::listener(self.link, self.name.clone());
        let address = bound.address;
        let (mut listening, mut reserved) = (bound.listen().ok(), None);
        let (mut signal, mut seen) = (Signal::new(&self.board), Seen::default());
        let mut refusals: Vec<Arc<Window>> = Vec::new();
        // Cancelling it resets the connections that were accepted so far.
        let mut severed = CancellationToken::new();
        let mut failing = false;
        loop {
            let generation = self.board.generation();
            for firing in self.board.decide(Offer::Listener, &Subject::connection(&peer), Some(&mut seen)) {
                firing.fired();
                refusals.push(firing.window.clone());
                if matches!(firing.fault(), Fault::Partition(partition) if partition.connections == Connections::All) {
                    std::mem::take(&mut severed).cancel();
                }
            }
            refusals.retain(|window| window.is_open());
            let mut outcome = Ok(());
            if !refusals.is_empty() && listening.take().is_some() {
                reserved = Bound::new(address).ok();
            } else if refusals.is_empty() && listening.is_none() {
                outcome = reserved
                    .take()
                    .map_or_else(|| Bound::new(address), Ok)
                    .and_then(Bound::listen)
                    .map(|it| listening = Some(it));
            }
            self.generation.send_replace(generation);
            if outcome.is_ok() {
                outcome = tokio::select! {
                    biased;
                    () = signal.changed() => continue,
                    outcome = self.accept_one(listening.as_ref(), &workers, &severed) => outcome,
                };
            }
            if let Err(error) = &outcome {
                if !failing {
                    self.board.note(&peer, None, &format!("cannot accept connections for now: {error}"));
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            failing = outcome.is_err();
        }
    }

    async fn accept_one(
        self: &Arc<Self>,
        socket: Option<&TcpListener>,
        workers: &Workers,
        severed: &CancellationToken,
    ) -> io::Result<()> {
        static CONNECTIONS: AtomicU64 = AtomicU64::new(1);
        let Some(socket) = socket else { return std::future::pending().await };
        let permit = workers.room.clone().acquire_owned().await.map_err(io::Error::other)?;
        let (stream, source) = socket.accept().await?;
        let connection = CONNECTIONS.fetch_add(1, Ordering::Relaxed);
        let peer = Peer { connection, source: Some(source), ..Peer::listener(self.link, self.name.clone()) };
        let accepted =
            connection::Accepted { stream: stream.into_std()?, peer, at: self.board.now(), severed: severed.clone() };
        let listener = self.clone();
        workers.run(Box::new(move || connection::serve(listener, accepted).map(|()| drop(permit)).boxed_local()));
        Ok(())
    }
}
