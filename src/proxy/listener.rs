//! What a listener's connections share.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::StartError;
use super::admission::Admission;
use super::config::{Balance, ListenerConfig, UpstreamConfig};
use super::credentials::Credentials;
use super::endpoint::Endpoint;
use super::gate::Gate;
use super::health::Health;
use super::identity::trusted_headers::TrustedHeaders;
use super::revision_samples::Samples;
use super::service::Service;
use super::unread::Budget;
use crate::inject::exchange::History;
use crate::inject::exchange::watch::WatchMemory;
use crate::inject::injector::Injector;
use crate::inject::peer::{Cluster, Clusters, MemberId};
use crate::proxy::reloadable::Reloadable;
use crate::rules::model::{Link, Peer};

/// What all of a proxy's listeners have in common.
#[derive(Clone)]
pub struct Shared {
    pub injector: Arc<Injector>,
    pub watches: Arc<WatchMemory>,
    pub unread: Arc<Budget>,
    pub clusters: Arc<Clusters>,
}

pub struct Listener {
    pub name: Arc<str>,
    pub link: Link,
    pub injector: Arc<Injector>,
    pub watches: Arc<WatchMemory>,
    pub unread: Arc<Budget>,
    pub clusters: Arc<Clusters>,
    pub history: Arc<History>,
    pub gate: Arc<Gate>,
    pub samples: Samples,
    pub service: Option<Service>,
    pub credentials: Arc<Reloadable<Credentials>>,
    pub address: SocketAddr,
    /// The addresses that it intercepts.
    pub targets: Vec<SocketAddr>,
    pub admission: Admission,
    pub health: Health,
    /// Cancelled once it is to serve clients.
    pub opened: CancellationToken,
    pub base_path: Option<String>,
    client_names: Mutex<Vec<(IpAddr, String)>>,
    upstreams: Vec<Upstream>,
    balance: Balance,
    next_upstream: AtomicUsize,
    /// The generation of the rules that the socket's state reflects.
    pub generation: watch::Sender<u64>,
}

pub struct Upstream {
    pub name: Arc<str>,
    pub endpoint: Endpoint,
    /// Learnt only for `front-proxy`.
    pub trusted_headers: watch::Sender<TrustedHeaders>,
    /// Learnt only on the peer link, from the streams that others ask it for.
    pub member: Mutex<Option<(Arc<Cluster>, MemberId)>>,
}

impl Listener {
    pub fn new(
        config: &ListenerConfig,
        address: SocketAddr,
        service: Option<Service>,
        credentials: Arc<Reloadable<Credentials>>,
        Shared { injector, watches, unread, clusters }: Shared,
    ) -> Result<Self, StartError> {
        let targets = config.targets().map_err(|problem| StartError::Config { name: config.name.clone(), problem })?;
        let upstream = |UpstreamConfig { name, endpoint }: &UpstreamConfig| Upstream {
            name: name.as_str().into(),
            endpoint: endpoint.clone(),
            trusted_headers: watch::Sender::default(),
            member: Mutex::default(),
        };
        injector.metrics.add_listener(&config.name.as_str().into());
        Ok(Self {
            name: config.name.as_str().into(),
            link: config.link,
            gate: Arc::new(Gate::new(injector.clone(), Peer::listener(config.link, config.name.as_str().into()))),
            injector,
            watches,
            unread,
            clusters,
            history: Arc::default(),
            samples: Samples::default(),
            service,
            credentials,
            address,
            admission: Admission::new(config, &targets),
            targets,
            base_path: config.base_path.clone(),
            client_names: config.client_names.clone().into(),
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

    pub fn name_of_client(&self, source: SocketAddr) -> Option<Arc<str>> {
        let names = self.client_names.lock();
        names.iter().find(|(address, _)| *address == source.ip()).map(|(_, name)| name.as_str().into())
    }

    /// Forgets its earlier clients, and what their calls have shown.
    pub fn reset(&self, client_names: &[(IpAddr, String)]) {
        self.forget_history();
        self.watches.clear();
        self.next_upstream.store(0, Ordering::Relaxed);
        if self.link.is_kubernetes_api() {
            *self.client_names.lock() = client_names.into();
        }
    }

    pub fn forget_history(&self) {
        self.history.clear();
        if let Some(Service::Kube(service)) = &self.service {
            service.reset();
        }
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
}
