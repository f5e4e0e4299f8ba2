//! One listening socket, and what its connections share.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::admission::Admission;
use super::config::{Balance, ListenerConfig, UpstreamConfig};
use super::credentials::Credentials;
use super::endpoint::Endpoint;
use super::gate::{Gate, Position};
use super::health::Health;
use super::historian::Samples;
use super::identity::trusted_headers::TrustedHeaders;
use super::service::Service;
use super::spare::Spare;
use super::unread::Budget;
use super::workers::Workers;
use super::{StartError, connection};
use crate::inject::exchange::History;
use crate::inject::exchange::watch::WatchMemory;
use crate::inject::switchboard::{Signal, Switchboard};
use crate::proxy::renewable::Renewable;
use crate::rules::model::{Link, Peer};

const BACKLOG: i32 = 4096;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Listener {
    pub name: Arc<str>,
    pub link: Link,
    pub board: Arc<Switchboard>,
    pub watches: Arc<WatchMemory>,
    pub unread: Arc<Budget>,
    pub history: Arc<History>,
    pub gate: Arc<Gate>,
    pub samples: Samples,
    pub service: Option<Service>,
    pub credentials: Arc<Renewable<Credentials>>,
    pub address: SocketAddr,
    /// The addresses that it intercepts.
    pub targets: Vec<SocketAddr>,
    pub admission: Admission,
    pub health: Health,
    /// Cancelled once it is to serve clients.
    pub opened: CancellationToken,
    pub base_path: Option<String>,
    upstreams: Vec<Upstream>,
    balance: Balance,
    next_upstream: AtomicUsize,
    /// The generation of the rules that the socket's state reflects.
    generation: watch::Sender<u64>,
}

pub struct Upstream {
    pub name: Arc<str>,
    pub endpoint: Endpoint,
    /// Learnt only for `front-proxy`.
    pub trusted_headers: watch::Sender<TrustedHeaders>,
}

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
    pub fn new(
        config: &ListenerConfig,
        address: SocketAddr,
        service: Option<Service>,
        credentials: Arc<Renewable<Credentials>>,
        board: Arc<Switchboard>,
        watches: Arc<WatchMemory>,
        unread: Arc<Budget>,
    ) -> Result<Self, StartError> {
        let targets = config.targets().map_err(|problem| StartError::Config { name: config.name.clone(), problem })?;
        let upstream = |UpstreamConfig { name, endpoint }: &UpstreamConfig| Upstream {
            name: name.as_str().into(),
            endpoint: endpoint.clone(),
            trusted_headers: watch::Sender::default(),
        };
        board.metrics.add_listener(&config.name.as_str().into());
        Ok(Self {
            name: config.name.as_str().into(),
            link: config.link,
            gate: Arc::new(Gate::new(board.clone(), Peer::listener(config.link, config.name.as_str().into()))),
            board,
            watches,
            unread,
            history: Arc::default(),
            samples: Samples::default(),
            service,
            credentials,
            address,
            admission: Admission::new(config, &targets),
            targets,
            base_path: config.base_path.clone(),
            balance: config.balance,
            upstreams: config.upstreams.iter().map(upstream).collect(),
            health: Health::default(),
            opened: CancellationToken::new(),
            next_upstream: AtomicUsize::new(0),
            generation: watch::Sender::new(0),
        })
    }

    /// All upstreams, starting with the one that this client is meant for.
    pub fn upstreams_for(&self, source: Option<SocketAddr>) -> impl Iterator<Item = &Upstream> {
        // A plain sum, so that neighbouring addresses get different upstreams and a test can tell which.
        let sum = |octets: &[u8]| octets.iter().map(|octet| usize::from(*octet)).sum();
        let turn: usize = match (self.balance, source.map(|source| source.ip().to_canonical())) {
            (Balance::SourceHash, Some(IpAddr::V4(address))) => sum(&address.octets()),
            (Balance::SourceHash, Some(IpAddr::V6(address))) => sum(&address.octets()),
            _ => self.next_upstream.fetch_add(1, Ordering::Relaxed),
        };
        let first = turn % self.upstreams.len();
        self.upstreams[first..].iter().chain(&self.upstreams[..first])
    }

    pub fn upstreams(&self) -> &[Upstream] {
        &self.upstreams
    }

    pub fn is_front_proxy(&self) -> bool {
        self.credentials.get().identity.is_front_proxy()
    }

    /// Returns once each upstream has been asked which headers it trusts, where that matters.
    pub async fn has_asked_for_trusted_headers(&self) {
        for upstream in self.upstreams.iter().filter(|_| self.is_front_proxy()) {
            let mut known = upstream.trusted_headers.subscribe();
            known.wait_for(|known| !matches!(known, TrustedHeaders::NotAsked)).await.ok();
        }
    }

    pub async fn has_caught_up(&self, generation: u64) {
        self.generation.subscribe().wait_for(|seen| *seen >= generation).await.ok();
    }

    pub async fn accept(self: Arc<Self>, bound: Bound, workers: Arc<Workers>) {
        self.opened.cancelled().await;
        let address = bound.address;
        let bind_again = || Bound::new(address, !self.targets.is_empty());
        let (mut listening, mut reserved) = (bound.listen().ok(), None);
        let (mut signal, mut failing) = (Signal::new(&self.board), false);
        let mut spare = Spare::new(1);
        while !self.board.is_draining() {
            let generation = self.board.generation();
            let Position { is_closed, resets } = self.gate.position();
            let mut outcome = Ok(());
            if is_closed && listening.take().is_some() {
                reserved = bind_again().ok();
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
                    self.board.note(&self.gate.peer, None, &format!("cannot accept connections for now: {error}"));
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
        spare: &mut Spare,
        resets: u64,
    ) -> io::Result<()> {
        static CONNECTIONS: AtomicU64 = AtomicU64::new(1);
        let Some(socket) = socket else { return std::future::pending().await };
        let ((stream, source), took_spare) = spare.accept(|cx| socket.poll_accept(cx)).await?;
        let Some(permit) = workers.room.clone().try_acquire_owned().ok().filter(|_| !took_spare) else {
            // A reset, so that the client can turn to another server at once.
            SockRef::from(&stream).set_linger(Some(Duration::ZERO)).ok();
            self.board.metrics.count_refusal(&self.name);
            let cause = "the limit on connections or file descriptors is reached";
            self.health.note_turned_away(cause);
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, cause));
        };
        let connection = CONNECTIONS.fetch_add(1, Ordering::Relaxed);
        let peer = Peer { connection, source: Some(source), ..self.gate.peer.clone() };
        let accepted = connection::Accepted { stream: stream.into_std()?, peer, at: self.board.now(), resets };
        let (listener, counted) = (self.clone(), self.board.metrics.open_connection(&self.name));
        workers.run(Box::new(move || {
            connection::serve(listener, accepted).map(|()| drop((permit, counted))).boxed_local()
        }));
        Ok(())
    }
}
