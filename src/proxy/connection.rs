//! The life of one client connection, up to the relay for the protocol that it speaks.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use ::bytes::Bytes;

use super::conditions::Conditions;
use super::flow::Flow;
use super::listener::{Listener, Upstream};
use super::route::{Route, connect_upstream};
use super::tls::Caller;
use super::transport::{Alpn, Buffered, Socket, Transport};
use super::{bytes, http1, http2, loopback_client};
use crate::inject::exchange::watch::Alarm;
use crate::inject::switchboard::Signal;
use crate::report::journal::Record;
use crate::rules::model::{Peer, Stage, fingerprint};

pub struct Accepted {
    pub stream: std::net::TcpStream,
    pub peer: Peer,
    pub at: Duration,
    /// The listener's count of resets at that time.
    pub resets: u64,
}

pub async fn serve(listener: Arc<Listener>, accepted: Accepted) {
    let Accepted { stream, peer, at, resets } = accepted;
    let board = listener.board.clone();
    let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let conditions = Rc::new(Conditions::new(listener.gate.clone(), listener.unread.clone(), resets, peer, at, task));
    let mut signal = Signal::new(&board);
    board.journal.write(Record::Connection { peer: &conditions.peer(), open: true });
    let mut relay = Box::pin(async {
        if let Err(problem) = open_and_relay(listener.clone(), conditions.clone(), stream).await {
            listener.health.note_failure();
            conditions.note(&problem);
        }
    });
    let mut alarm = Alarm::default();
    poll_fn(|cx| {
        if let Poll::Ready(reason) = conditions.unread.poll_overdue(&mut alarm, || conditions.is_partitioned(), cx) {
            conditions.note(&reason);
            conditions.sever();
        }
        if signal.poll_changed(cx) {
            conditions.refresh();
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
    let credentials = listener.credentials.get();
    let local = stream.local_addr().unwrap_or(listener.address);
    let source = conditions.peer().source;
    source.map_or(Ok(()), |source| listener.admission.check(source, local))?;
    let local = local.ip();
    let stream = tokio::net::TcpStream::from_std(stream).map_err(|error| error.to_string())?;
    if !listener.targets.is_empty()
        && listener.link.is_kubernetes_api()
        && conditions.wait_for_client(loopback_client::is_on(&stream)).await?
    {
        return loopback_client::pass_by(stream, &listener.upstreams()[0].endpoint).await;
    }
    let socket = Socket::accepted(stream, Some(conditions.clone()));
    // The upstream comes first, so that a client never gets further with the proxy than it would with a dead server.
    let (upstream, server) = dial(&listener, &conditions).await.inspect_err(|_| conditions.sever())?;
    let Some(service) = listener.service.clone() else {
        conditions.reach(Stage::Handshaken, |_| {});
        let [client, upstream] = [(socket, Flow::Response), (upstream, Flow::Request)].map(|(socket, written)| {
            (Buffered::new(Transport::Plain(socket), conditions.unread.charge(written)), Bytes::new())
        });
        bytes::relay(&conditions, client, upstream).await;
        return Ok(());
    };
    let (client, caller) = match &credentials.acceptor {
        Some(acceptor) => match conditions.wait_for_client(acceptor.accept(socket)).await?? {
            Some(accepted) => accepted,
            None => return Ok(()),
        },
        None => (Transport::Plain(socket), Caller::Anonymous),
    };
    let shown = match &caller {
        Caller::Verified(shown) => Some(shown),
        Caller::Anonymous => None,
        Caller::Untrusted(cause) => {
            listener.health.note_failure();
            conditions.note(&format!("the client is not taken for whom its certificate names: {cause}"));
            None
        }
    };
    credentials.identity.admit(&caller).inspect_err(|cause| listener.health.note_turned_away(cause))?;
    conditions.reach(Stage::Handshaken, |peer| peer.client = shown.and_then(|shown| shown.name.clone()));
    let passport = credentials.identity.passport(&caller, &server.trusted_headers);
    let certificate = fingerprint(shown.map(|shown| &shown.leaf[..]));
    let endpoint = server.endpoint.clone();
    let client_is_secure = client.is_secure();
    let route =
        Route { listener, service, credentials, conditions, endpoint, passport, client_is_secure, certificate, local };
    relay_http(Rc::new(route), client, upstream).await
}

async fn relay_http(route: Rc<Route>, client: Transport, upstream: Socket) -> Result<(), String> {
    let negotiated = client.alpn();
    let mut client = Buffered::new(client, route.conditions.unread.charge(Flow::Response));
    let alpn = match negotiated {
        Some(alpn) => alpn,
        None => match route.conditions.wait_for_client(http2::sniff(&mut client)).await? {
            Some(alpn) => alpn,
            None => return Ok(()),
        },
    };
    let upstream = tokio::select! {
        biased;
        upstream = route.secure(upstream, alpn) => upstream?,
        () = poll_fn(|cx| client.poll_closed(cx)) => return Ok(()),
    };
    // Without TLS there is no asking, so an apiserver gets HTTP/2 only from a client that insists on it.
    let has_http2 = match route.endpoint.secure {
        _ if route.listener.link.is_grpc() => true,
        true => upstream.transport.alpn() == Some(Alpn::Http2),
        false => !route.client_is_secure,
    };
    match alpn {
        Alpn::Http2 if has_http2 => http2::relay(route, client, upstream).await,
        Alpn::Http2 => http2::bridge(route, client, upstream).await,
        Alpn::Http1 => http1::relay(route, client, upstream).await,
    }
}

async fn dial<'a>(listener: &'a Listener, conditions: &Rc<Conditions>) -> Result<(Socket, &'a Upstream), String> {
    let mut failures = Vec::new();
    let source = conditions.peer().source;
    for upstream in listener.upstreams_for(source) {
        conditions.reach(Stage::Accepted, |peer| peer.upstream = Some(upstream.name.clone()));
        match connect_upstream(&upstream.endpoint, conditions).await {
            Ok(socket) => return Ok((socket, upstream)),
            Err(failure) => failures.push(failure),
        }
    }
    Err(format!("cannot reach the upstream ({})", failures.join("; ")))
}
