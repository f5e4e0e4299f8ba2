//! The proxy: listeners, TLS, the relays and their threads.
//!
//! Connections live on worker threads, each on one. Listeners and timers have a thread of their own, so
//! that a busy data path cannot keep a fault from being lifted.

mod accept;
pub mod address;
mod admission;
mod auth_config_watch;
mod config;
mod connection;
mod connection_faults;
mod control;
mod credentials;
mod dial;
mod endpoint;
mod flow;
mod gate;
mod health;
mod http1;
mod http2;
mod http_client;
mod identity;
mod listener;
mod loopback_client;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", expect(dead_code, reason = "only its parser is tested here"))]
mod lsof;
#[cfg(target_os = "linux")]
pub mod netlink;
mod peer_relay;
mod probe;
pub mod reloadable;
mod revision_poller;
mod revision_samples;
mod route;
mod self_test;
mod service;
mod spare_fds;
mod tcp_relay;
mod tls;
mod tls_config;
mod transport;
mod unread;
mod workers;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use config::{Balance, IdentityMode, ListenerConfig, ProxyConfig, UpstreamConfig};
pub use control::Control;
pub use endpoint::{Endpoint, host_and_port};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
pub use http_client::{Answer, Connection, Destination, HttpClient};
#[cfg(any(test, fuzzing))]
pub use http2::fuzz::fuzz_frames;
pub use http2::with_any_authority;
use listener::{Listener, Shared};
#[cfg(not(target_os = "linux"))]
pub use lsof::Sockets;
#[cfg(target_os = "linux")]
pub use netlink::sockets::Sockets;
pub use probe::{probe, serving_certificate};
use self_test::SelfTestError;
use service::Service;
pub use spare_fds::SpareFds;
pub use tls::{
    TlsError, authorities, certificates, certified_key, common_name, http1_acceptor, provider as crypto_provider,
};
pub use tls_config::{CertifiedKeyFiles, ServerTls, UpstreamTls, WithoutCa};
#[cfg(target_os = "linux")]
pub use transport::{OWN_MARK, mark_own_connections};
pub use workers::Thread;
use workers::Workers;

use crate::Error;
use crate::inject::exchange::watch::WatchMemory;
use crate::inject::injector::{Injector, MemoryBudget};
use crate::proxy::reloadable::Reload;
use crate::report::journal::Journal;
use crate::rules::engine::Engine;

const SWEEP_PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("listener {name}: {problem}")]
    Config { name: String, problem: String },
    #[error("cannot listen on {address}: {source}")]
    Listen { address: String, source: io::Error },
    #[error("listener {name} fails its self-test, so nothing is intercepted: {source}")]
    SelfTest { name: String, source: SelfTestError },
    #[error("cannot start the proxy's threads: {0}")]
    Threads(#[from] io::Error),
}

impl From<StartError> for Error {
    fn from(error: StartError) -> Self {
        if error.is_bad_input() { Self::bad_input(error) } else { Self::could_not_run(error) }
    }
}

impl StartError {
    /// The settings are at fault, and not the machine.
    pub fn is_bad_input(&self) -> bool {
        matches!(
            self,
            Self::Tls(_) | Self::Config { .. } | Self::SelfTest { source: SelfTestError::Misconfigured(_), .. }
        )
    }
}

/// Dropping it closes every listener and connection.
pub struct Proxy {
    control: Control,
    listener_thread: Thread,
    pub opener: ListenerOpener,
}

/// Opens listeners for servers that come and go, under the rules and the journal of a running proxy.
#[derive(Clone)]
pub struct ListenerOpener {
    shared: Shared,
    workers: Arc<Workers>,
}

impl ListenerOpener {
    /// Gives its address. It accepts clients for as long as the future runs.
    pub fn open(&self, config: &ListenerConfig) -> Result<(SocketAddr, impl Future<Output = ()> + use<>), StartError> {
        let credentials = credentials::load(config)?;
        let socket = accept::bind(config)?;
        let service = Service::new(config, &[]);
        let listener = Arc::new(Listener::new(config, socket.address, service, credentials, self.shared.clone())?);
        listener.opened.cancel();
        Ok((socket.address, listener.accept(socket, self.workers.clone())))
    }

    pub fn notice(&self, message: &str) {
        self.shared.injector.journal().notice(message);
    }
}

impl Proxy {
    /// Clients can connect once this returns, and are served after [`Control::open`].
    pub fn start(config: &ProxyConfig, journal: Arc<Journal>) -> Result<Self, StartError> {
        let engine = Engine::new(config.dry_run, config.limits.clone());
        let injector = Injector::new(journal, engine, MemoryBudget::new(config.max_held));
        let watches = Arc::new(WatchMemory::default());
        let unread = unread::Budget::new(config.max_held);
        let shared = Shared { injector: injector.clone(), watches: watches.clone(), unread, clusters: Arc::default() };
        let credentials = config.listeners.iter().map(credentials::load).collect::<Result<Vec<_>, _>>()?;
        let sockets = config.listeners.iter().map(accept::bind).collect::<Result<Vec<_>, _>>()?;
        let placed: Vec<_> = config.listeners.iter().zip(sockets.iter().map(|socket| socket.address)).collect();
        let prepare = |(&(config, address), credentials)| {
            let service = Service::new(config, &placed);
            Listener::new(config, address, service, credentials, shared.clone()).map(Arc::new)
        };
        let listeners: Vec<_> = placed.iter().zip(credentials).map(prepare).collect::<Result<_, _>>()?;
        let workers = Arc::new(Workers::start()?);
        let control = Control::new(injector.clone(), config, listeners.clone());
        let pool = workers.clone();
        let thread = Thread::spawn("listeners", move || async move {
            for (listener, socket) in listeners.into_iter().zip(sockets) {
                if listener.link.has_keys() {
                    tokio::task::spawn_local(revision_poller::follow(listener.clone()));
                }
                for upstream in listener.upstreams().iter().filter(|_| listener.is_front_proxy()) {
                    let known = upstream.trusted_headers.clone();
                    tokio::task::spawn_local(auth_config_watch::follow(
                        listener.clone(),
                        upstream.endpoint.clone(),
                        known,
                    ));
                }
                tokio::task::spawn_local(listener.accept(socket, pool.clone()));
            }
            tokio::task::spawn_local(injector.keep_time());
            loop {
                tokio::time::sleep(SWEEP_PERIOD).await;
                watches.sweep();
            }
        })?;
        Ok(Self { control, listener_thread: thread, opener: ListenerOpener { shared, workers } })
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Each listener's name and address, in the order of the config.
    pub fn addresses(&self) -> &[(Arc<str>, SocketAddr)] {
        &self.control.addresses
    }

    /// Opens the listeners that intercept, and proves each end to end. It comes before any plan.
    pub async fn self_test(&self) -> Result<(), StartError> {
        for listener in self.intercepting() {
            listener.opened.cancel();
            let failed = |source| StartError::SelfTest { name: listener.name.to_string(), source };
            self_test::test_upstreams(listener).await.map_err(failed)?;
            self_test::test_through(listener).await.map_err(failed)?;
        }
        Ok(())
    }

    /// Returns with the cause once a listener that intercepts is itself its clients' outage.
    pub async fn until_outage(&self) -> String {
        let mut outages: FuturesUnordered<_> = self.intercepting().cloned().map(self_test::until_outage).collect();
        match outages.next().await {
            Some(cause) => cause,
            None => std::future::pending().await,
        }
    }

    /// Returns once each thread that serves clients has had a turn.
    pub async fn wait_for_threads(&self) {
        self.listener_thread.wait_for_turn().await;
        self.opener.workers.wait_for_turns().await;
    }

    fn intercepting(&self) -> impl Iterator<Item = &Arc<Listener>> {
        self.control.listeners.iter().filter(|listener| !listener.targets.is_empty())
    }

    pub fn certificates(&self) -> impl Iterator<Item = Arc<dyn Reload>> {
        self.control.listeners.iter().map(|listener| listener.credentials.clone() as Arc<dyn Reload>)
    }
}
