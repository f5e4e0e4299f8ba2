//! Asks etcd for its revision while a rule may need to know what it was, since not every write passes the proxy.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::http2::Sender;
use super::listener::Listener;
use super::transport::{Alpn, Socket};
use crate::inject::etcd::{Client, Revision};
use crate::inject::exchange::History;
use crate::inject::switchboard::Signal;
use crate::rules::plan::{Fault, Past, Rewind, Rule, Stale};

const ANSWER_LIMIT: Duration = Duration::from_secs(2);

pub fn is_needed_for(rule: &Rule) -> bool {
    let (Fault::Stale(Stale(past)) | Fault::Rewind(Rewind(past))) = rule.fault else { return false };
    rule.matcher.link.has_keys() && matches!(past, Past::Frozen | Past::Age(_))
}

#[derive(Default)]
pub struct Samples {
    wanted: Notify,
    /// When the last finished attempt began.
    attempted: watch::Sender<Option<Instant>>,
}

impl Samples {
    /// Returns once an attempt that began after this call has finished.
    pub async fn take_one(&self) {
        let asked = Some(Instant::now());
        self.wanted.notify_one();
        self.attempted.subscribe().wait_for(|began| *began >= asked).await.ok();
    }
}

type Connection = (Sender, AbortOnDropHandle<()>);

pub async fn follow(listener: Arc<Listener>) {
    let mut signal = Signal::new(&listener.board);
    let mut connection = None;
    let mut turn = 0;
    let mut next_sample = Instant::now();
    loop {
        let needed = listener.board.with_engine(|engine, _| engine.active_rules().any(is_needed_for));
        tokio::select! {
            () = listener.samples.wanted.notified() => {}
            () = tokio::time::sleep_until(next_sample), if needed => {}
            () = tokio::time::sleep(ANSWER_LIMIT), if !needed && connection.is_some() => {
                connection = None;
                continue;
            }
            // A window may just have opened, which is the moment that `frozen` asks about.
            () = signal.changed() => if !needed { continue },
        }
        let began = Instant::now();
        for _ in listener.upstreams() {
            if let Ok(Some(())) = tokio::time::timeout(ANSWER_LIMIT, sample(&listener, &mut connection, turn)).await {
                break;
            }
            (connection, turn) = (None, turn + 1);
        }
        listener.samples.attempted.send_replace(Some(began));
        next_sample = Instant::now() + History::GRAIN;
    }
}

async fn sample(listener: &Listener, connection: &mut Option<Connection>, turn: usize) -> Option<()> {
    let endpoint = &listener.upstreams()[turn % listener.upstreams().len()].endpoint;
    if connection.is_none() {
        let socket = Socket::connect(endpoint, None).await.ok()?;
        let credentials = listener.credentials.get();
        let transport = credentials
            .connector
            .secure(socket, endpoint, Alpn::Http2, credentials.identity.own_certificate())
            .await
            .ok()?;
        let (requests, driver) = h2::client::handshake(transport).await.ok()?;
        let driver = AbortOnDropHandle::new(tokio::task::spawn_local(async { drop(driver.await) }));
        *connection = Some((Sender::standalone(requests, endpoint.clone()), driver));
    }
    let (sender, _) = connection.as_ref()?;
    let asked = Instant::now();
    match Client::of_proxy(sender, endpoint.complete(http::Uri::default())).current_revision().await? {
        Revision::OfCluster(revision) => listener.history.confirm(revision, asked, Instant::now()),
        Revision::OfMember(revision) => listener.history.observe(revision, Instant::now()),
    }
    Some(())
}
