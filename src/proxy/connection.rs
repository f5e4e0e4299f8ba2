//! The life of one client connection, up to the relay for the protocol that it speaks.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::conditions::{Conditions, Flow};
use super::config::Endpoint;
use super::listener::Listener;
use super::transport::{Alpn, Buffered, Socket, Transport};
use super::{http1, http2};
use crate::exchange::Scope;
use crate::journal::Record;
use crate::model::{Peer, Stage};
use crate::switchboard::Signal;

/// For a client's TLS handshake, and again for its first bytes.
const OPENING_LIMIT: Duration = Duration::from_secs(30);
const DIAL_LIMIT: Duration = Duration::from_secs(30);

pub struct Accepted {
    pub stream: std::net::TcpStream,
    pub peer: Peer,
    pub at: Duration,
    /// Cancelled when the listener drops its connections.
    pub severed: CancellationToken,
}

/// What a relay knows of its connection.
pub struct Route {
    pub listener: Arc<Listener>,
    pub conditions: Rc<Conditions>,
    pub endpoint: Endpoint,
    pub client_is_secure: bool,
}

impl Route {
    pub fn scope(&self) -> Rc<Scope> {
        let Listener { board, watches, history, .. } = &*self.listener;
        Rc::new(Scope {
            board: board.clone(),
            watches: watches.clone(),
            history: history.clone(),
            peer: self.conditions.peer().clone(),
        })
    }
}

pub async fn serve(listener: Arc<Listener>, accepted: Accepted) {
    let Accepted { stream, peer, at, severed } = accepted;
    let board = listener.board.clone();
    let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let conditions = Rc::new(Conditions::new(board.clone(), peer, at, task));
    let mut signal = Signal::new(&board);
    board.journal.write(Record::Connection { peer: &conditions.peer(), open: true });
    let mut dropped = pin!(severed.cancelled());
    let mut awaits_drop = false;
    let mut relay = Box::pin(async {
        if let Err(problem) = open_and_relay(listener, conditions.clone(), stream).await {
            conditions.note(&problem);
        }
    });
    poll_fn(|cx| {
        if signal.poll_changed(cx) {
            conditions.refresh();
        }
        if (!std::mem::replace(&mut awaits_drop, true) || severed.is_cancelled())
            && dropped.as_mut().poll(cx).is_ready()
        {
            conditions.sever();
        }
        let is_over = conditions.is_severed() || relay.as_mut().poll(cx).is_ready() || conditions.is_severed();
        if is_over { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    board.journal.write(Record::Connection { peer: &conditions.peer(), open: false });
}

/// The error is worth a note in the journal. A client that merely leaves is none.
async fn open_and_relay(
    listener: Arc<Listener>,
    conditions: Rc<Conditions>,
    stream: std::net::TcpStream,
) -> Result<(), String> {
    let socket = Socket::accepted(stream, conditions.clone()).map_err(|error| error.to_string())?;
    // The upstream comes first, so that a client never gets further with the proxy than it would with a dead server.
    let (upstream, endpoint) = dial(&listener, &conditions).await.inspect_err(|_| conditions.sever())?;
    let (client, name) = match &listener.acceptor {
        Some(acceptor) => match opening(&conditions, acceptor.accept(socket)).await?? {
            Some(accepted) => accepted,
            None => return Ok(()),
        },
        None => (Transport::Plain(socket), None),
    };
    conditions.reach(Stage::Handshaken, |peer| peer.client = name);
    let route = Rc::new(Route { listener, conditions, endpoint, client_is_secure: client.is_secure() });
    let negotiated = client.alpn();
    let mut client = Buffered::new(client);
    let alpn = match negotiated {
        Some(alpn) => alpn,
        None => match opening(&route.conditions, http2::sniff(&mut client)).await? {
            Some(alpn) => alpn,
            None => return Ok(()),
        },
    };
    let upstream = tokio::select! {
        biased;
        upstream = route.listener.connector.secure(upstream, &route.endpoint, alpn) => Buffered::new(upstream?),
        () = poll_fn(|cx| client.poll_closed(cx)) => return Ok(()),
    };
    match alpn {
        Alpn::Http2 => http2::relay(route, client, upstream).await,
        Alpn::Http1 => http1::relay_bytes(&route, client, upstream).await,
    }
}

async fn dial(listener: &Listener, conditions: &Rc<Conditions>) -> Result<(Socket, Endpoint), String> {
    let mut failures = Vec::new();
    for upstream in listener.upstreams_in_turn() {
        conditions.reach(Stage::Accepted, |peer| peer.upstream = Some(upstream.name.as_str().into()));
        conditions.passable(Flow::Request).await;
        match tokio::time::timeout(DIAL_LIMIT, Socket::connect(&upstream.endpoint, Some(conditions.clone()))).await {
            Ok(Ok(socket)) => return Ok((socket, upstream.endpoint.clone())),
            Ok(Err(error)) => failures.push(format!("{}: {error}", upstream.endpoint)),
            Err(_) => failures.push(format!("{}: no answer", upstream.endpoint)),
        }
    }
    Err(format!("cannot reach the upstream ({})", failures.join("; ")))
}

/// Limits a step that waits for the client, unless a partition is what it waits for.
pub async fn opening<T>(conditions: &Conditions, step: impl Future<Output = T>) -> Result<T, String> {
    let mut step = pin!(step);
    let mut was_partitioned = conditions.is_partitioned();
    loop {
        if let Ok(done) = tokio::time::timeout(OPENING_LIMIT, &mut step).await {
            return Ok(done);
        }
        let is_partitioned = conditions.is_partitioned();
        if !std::mem::replace(&mut was_partitioned, is_partitioned) && !is_partitioned {
            return Err(format!("the client did not begin within {}s", OPENING_LIMIT.as_secs()));
        }
    }
}
