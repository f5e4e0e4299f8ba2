//! Asks etcd for its revision while a rule may need to know what it was, since not every write passes the proxy.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::dial;
use super::listener::Listener;
use super::transport::Alpn;
use crate::inject::etcd::GrpcClient;
use crate::inject::exchange::History;
use crate::inject::injector::Signal;
use crate::rules::plan::{Fault, Past, Rewind, Rule, Stale};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const PIPE_BYTES: usize = 16 << 10;

pub fn is_needed_for(rule: &Rule) -> bool {
    let (Fault::Stale(Stale(past)) | Fault::Rewind(Rewind(past))) = rule.fault else { return false };
    rule.matcher.link.has_keys() && matches!(past, Past::Frozen | Past::Age(_))
}

/// The task carries the client's bytes, since a [`super::transport::Transport`] cannot leave its thread.
type Connection = (GrpcClient, AbortOnDropHandle<()>);

pub async fn follow(listener: Arc<Listener>) {
    let mut signal = Signal::new(&listener.injector);
    let mut connection = None;
    let mut turn = 0;
    let mut next_sample = Instant::now();
    loop {
        let needed = listener.injector.with_engine(|engine, _| engine.active_rules().any(is_needed_for));
        tokio::select! {
            () = listener.samples.wanted.notified() => {}
            () = tokio::time::sleep_until(next_sample), if needed => {}
            () = tokio::time::sleep(ANSWER_TIMEOUT), if !needed && connection.is_some() => {
                connection = None;
                continue;
            }
            // A window may just have opened, which is the moment that `frozen` asks about.
            () = signal.changed() => if !needed { continue },
        }
        let began = Instant::now();
        for _ in listener.upstreams() {
            if let Ok(Some(())) = tokio::time::timeout(ANSWER_TIMEOUT, sample(&listener, &mut connection, turn)).await {
                break;
            }
            (connection, turn) = (None, turn + 1);
        }
        listener.samples.attempted.send_replace(Some(began));
        next_sample = Instant::now() + History::GRAIN;
    }
}

async fn connect(listener: &Listener, turn: usize) -> Option<Connection> {
    let endpoint = &listener.upstreams()[turn % listener.upstreams().len()].endpoint;
    let socket = dial::connect(endpoint, None).await.ok()?;
    let credentials = listener.credentials.get();
    let certificate = credentials.identity.own_certificate();
    let mut transport = credentials.connector.secure(socket, endpoint, Alpn::Http2, certificate).await.ok()?;
    let (near, mut far) = tokio::io::duplex(PIPE_BYTES);
    let relay = async move { drop(tokio::io::copy_bidirectional(&mut transport, &mut far).await) };
    let relay = AbortOnDropHandle::new(tokio::task::spawn_local(relay));
    Some((GrpcClient::over(near, endpoint.complete(http::Uri::default())).await.ok()?, relay))
}

async fn sample(listener: &Listener, connection: &mut Option<Connection>, turn: usize) -> Option<()> {
    if connection.is_none() {
        *connection = connect(listener, turn).await;
    }
    let (client, _) = connection.as_ref()?;
    let asked = Instant::now();
    match client.cluster_revision().await {
        Ok(revision) => listener.history.confirm(revision, asked, Instant::now()),
        Err(_) => listener.history.observe(client.member_revision().await.ok()?, Instant::now()),
    }
    Some(())
}
