//! Relays a connection between two etcd members as bytes, and finds out whose messages it carries.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use rustls::sign::CertifiedKey;
use tokio::sync::Notify;

use super::connection_faults::{ConnectionFaults, PeerEnds};
use super::flow::Flow;
use super::listener::{Listener, Upstream};
use super::tls::Connector;
use super::transport::{Alpn, Buffered, Socket, Transport};
use super::{dial, http_client, tcp_relay};
use crate::inject::peer::{Cluster, HeartbeatReader, Introduction, RequestReader};

const MAX_LIST_BYTES: usize = 1 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(5);
/// While a member at either end has no name yet.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A member that is removed opens no connection that would tell.
const REFRESH_PERIOD: Duration = Duration::from_secs(30);

pub struct PeerRelay<'a> {
    pub listener: &'a Listener,
    pub server: &'a Upstream,
    pub faults: &'a ConnectionFaults,
    pub connector: &'a Connector,
    /// What the upstream is shown in the dialer's name.
    pub certificate: Option<Arc<CertifiedKey>>,
    /// The dialer's address, and the fingerprint of its own certificate.
    pub origin: (IpAddr, [u8; 32]),
}

#[derive(Default)]
struct Progress {
    requests: RefCell<RequestReader>,
    heartbeats: RefCell<HeartbeatReader>,
    introduction: Cell<Option<Introduction>>,
    is_introduced: Notify,
}

impl PeerRelay<'_> {
    pub async fn relay(&self, client: Transport, upstream: Socket) -> Result<(), String> {
        let alpn = client.alpn().unwrap_or(Alpn::Http1);
        let mut client = Buffered::new(client, self.faults.unread.charge(Flow::Response));
        let upstream = tokio::select! {
            biased;
            upstream = self.connector.secure(upstream, &self.server.endpoint, alpn, self.certificate.clone()) => upstream?,
            () = poll_fn(|cx| client.poll_closed(cx)) => return Ok(()),
        };
        let upstream = Buffered::new(upstream, self.faults.unread.charge(Flow::Request));
        let progress = Progress::default();
        self.faults.wait_for_client(self.read_first_head(&mut client, &progress)).await?;
        let observe = |flow, bytes: &[u8]| self.observe(flow, bytes, &progress);
        tokio::select! {
            () = tcp_relay::relay_observed(self.faults, (client, Bytes::new()), (upstream, Bytes::new()), observe) => Ok(()),
            never = self.keep_names_known(&progress) => match never {},
        }
    }

    /// No byte passes before the rules have seen whose it is.
    async fn read_first_head(&self, client: &mut Buffered, progress: &Progress) {
        let mut known = 0;
        // Some may have come during the upstream's handshake.
        while !progress.requests.borrow().has_begun() && (known < client.input.bytes().len() || client.fill().await) {
            self.observe(Flow::Request, &client.input.bytes()[known..], progress);
            known = client.input.bytes().len();
        }
        if progress.introduction.get().is_none() {
            let member = self.server.member.lock().clone();
            self.faults.join(member.map(|(cluster, own)| PeerEnds {
                from: cluster.dialer_at(self.origin),
                to: Some(own),
                flow: Flow::Request,
                cluster,
            }));
        }
    }

    fn observe(&self, flow: Flow, bytes: &[u8], progress: &Progress) {
        match (flow, progress.introduction.get()) {
            (Flow::Request, None) => {
                if let Some(introduction) = progress.requests.borrow_mut().read(bytes) {
                    progress.introduction.set(Some(introduction));
                    progress.is_introduced.notify_one();
                    self.introduce(introduction);
                }
            }
            (Flow::Response, Some(Introduction { cluster, has_heartbeats: true, .. })) => {
                let Some(seen) = progress.heartbeats.borrow_mut().read(bytes) else { return };
                let cluster = self.listener.clusters.get(cluster);
                if cluster.learn_leader(seen) {
                    self.announce(&cluster);
                }
            }
            _ => {}
        }
    }

    fn introduce(&self, Introduction { cluster, dialer, stream_from, .. }: Introduction) {
        let cluster = self.listener.clusters.get(cluster);
        cluster.learn_dialer(self.origin, dialer);
        let mut member = self.server.member.lock();
        let ends = match stream_from {
            Some(own) => {
                *member = Some((cluster.clone(), own));
                PeerEnds { cluster, from: Some(own), to: Some(dialer), flow: Flow::Response }
            }
            None => {
                PeerEnds { cluster, from: Some(dialer), to: member.as_ref().map(|(_, own)| *own), flow: Flow::Request }
            }
        };
        drop(member);
        self.faults.join(Some(ends));
    }

    fn announce(&self, cluster: &Cluster) {
        if let Some(roles) = cluster.members(None, None).roles {
            self.listener.injector.journal().notice(&format!("{} leads etcd", roles.leader));
        }
        self.listener.injector.offer_again();
    }

    /// Messages carry only the members' ids.
    async fn keep_names_known(&self, progress: &Progress) -> Infallible {
        progress.is_introduced.notified().await;
        let Some(Introduction { cluster, dialer, stream_from, has_heartbeats: true }) = progress.introduction.get()
        else {
            return std::future::pending().await;
        };
        let cluster = self.listener.clusters.get(cluster);
        loop {
            let listed = tokio::time::timeout(LIST_TIMEOUT, self.list_members()).await;
            if listed.ok().flatten().is_some_and(|json| cluster.learn_members(&json)) {
                self.announce(&cluster);
            }
            let members = cluster.members(stream_from, Some(dialer));
            let has_names = members.from.is_some() && members.to.is_some();
            tokio::time::sleep(if has_names { REFRESH_PERIOD } else { RETRY_PAUSE }).await;
        }
    }

    /// As the dialer, who could ask the same. No fault acts on it.
    async fn list_members(&self) -> Option<Bytes> {
        let endpoint = &self.server.endpoint;
        let socket = dial::connect(endpoint, None).await.ok()?;
        let transport = self.connector.secure(socket, endpoint, Alpn::Http1, self.certificate.clone()).await.ok()?;
        let request = Request::get("/members").body(Full::default()).ok()?;
        let mut answer = http_client::exchange(transport, endpoint.authority.as_str(), request).await.ok()?;
        answer.read_to_end(MAX_LIST_BYTES).await.ok()
    }
}
