//! The life of one client connection, up to the relay for the protocol that it speaks.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;

use super::connection_faults::ConnectionFaults;
use super::flow::Flow;
use super::listener::{Listener, Upstream};
use super::peer_relay::PeerRelay;
use super::route::{Route, connect_upstream, forwarded_for};
use super::tls::Caller;
use super::transport::{Alpn, Buffered, Socket, Transport};
use super::{http1, http2, loopback_client, tcp_relay};
use crate::inject::exchange::watch::Deadline;
use crate::inject::injector::Signal;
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
    let injector = listener.injector.clone();
    let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let faults = Rc::new(ConnectionFaults::new(listener.gate.clone(), listener.unread.clone(), resets, peer, at, task));
    let mut signal = Signal::new(&injector);
    injector.journal().write(Record::Connection { peer: &faults.peer(), open: true });
    let mut relay = Box::pin(async {
        if let Err(problem) = open_and_relay(listener.clone(), faults.clone(), stream).await {
            listener.health.note_failure();
            faults.note(&problem);
        }
    });
    let mut alarm = Deadline::default();
    poll_fn(|cx| {
        if let Poll::Ready(reason) = faults.unread.poll_overdue(&mut alarm, || faults.is_partitioned(), cx) {
            faults.note(&reason);
            faults.sever();
        }
        if signal.poll_changed(cx) {
            faults.refresh();
        }
        let is_over = faults.is_severed() || relay.as_mut().poll(cx).is_ready() || faults.is_severed();
        if is_over { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    injector.journal().write(Record::Connection { peer: &faults.peer(), open: false });
}

/// The error is worth a note in the journal. A client that merely leaves is none.
async fn open_and_relay(
    listener: Arc<Listener>,
    faults: Rc<ConnectionFaults>,
    stream: std::net::TcpStream,
) -> Result<(), String> {
    let credentials = listener.credentials.get();
    let local = stream.local_addr().unwrap_or(listener.address);
    let source = faults.peer().source;
    if let Some(source) = source {
        listener.admission.check(source, local).await?;
    }
    let local = local.ip();
    let stream = tokio::net::TcpStream::from_std(stream).map_err(|error| error.to_string())?;
    if !listener.targets.is_empty()
        && listener.link.is_kubernetes_api()
        && faults.wait_for_client(loopback_client::is_on(&stream)).await?
    {
        return loopback_client::pass_by(stream, &listener.upstreams()[0].endpoint).await;
    }
    let socket = Socket::accepted(stream, Some(faults.clone()));
    // The upstream comes first, so that a client never gets further with the proxy than it would with a dead server.
    let (upstream, server) = dial(&listener, &faults).await.inspect_err(|_| faults.sever())?;
    if !listener.link.ends_tls() {
        faults.reach(Stage::Handshaken, |_| {});
        let [client, upstream] = [(socket, Flow::Response), (upstream, Flow::Request)].map(|(socket, written)| {
            (Buffered::new(Transport::Plain(socket), faults.unread.charge(written)), Bytes::new())
        });
        tcp_relay::relay(&faults, client, upstream).await;
        return Ok(());
    }
    let (client, caller) = match &credentials.acceptor {
        Some(acceptor) => match faults.wait_for_client(acceptor.accept(socket)).await?? {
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
            faults.note(&format!("the client is not taken for whom its certificate names: {cause}"));
            None
        }
    };
    credentials.identity.admit(&caller).inspect_err(|cause| listener.health.note_turned_away(cause))?;
    let name = source.and_then(|source| listener.name_of_client(source)).or_else(|| shown?.name.clone());
    faults.reach(Stage::Handshaken, |peer| peer.client = name);
    let certificate = fingerprint(shown.map(|shown| &shown.leaf[..]));
    let Some(service) = listener.service.clone() else {
        let source = source.map_or(local, |source| source.ip()).to_canonical();
        let relay = PeerRelay {
            listener: &listener,
            server,
            faults: &faults,
            connector: &credentials.connector,
            certificate: Box::pin(credentials.identity.of_member(&caller, source, upstream.local_ip())).await,
            origin: (source, certificate),
        };
        return Box::pin(relay.relay(client, upstream)).await;
    };
    let upstream_identity = credentials.identity.upstream_identity(&caller, &server.trusted_headers);
    let endpoint = server.endpoint.clone();
    let client_is_secure = client.is_secure();
    let route = Route {
        forwarded_for: forwarded_for(listener.link, source, upstream.local_ip()),
        listener,
        service,
        credentials,
        faults,
        endpoint,
        upstream_identity,
        client_is_secure,
        certificate,
        local,
    };
    relay_http(Rc::new(route), client, upstream).await
}

async fn relay_http(route: Rc<Route>, client: Transport, upstream: Socket) -> Result<(), String> {
    let negotiated = client.alpn();
    let mut client = Buffered::new(client, route.faults.unread.charge(Flow::Response));
    let alpn = match negotiated {
        Some(alpn) => alpn,
        None => match route.faults.wait_for_client(http2::sniff(&mut client)).await? {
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

async fn dial<'a>(listener: &'a Listener, faults: &Rc<ConnectionFaults>) -> Result<(Socket, &'a Upstream), String> {
    let mut failures = Vec::new();
    let source = faults.peer().source;
    for upstream in listener.upstreams_for(source) {
        faults.reach(Stage::Accepted, |peer| peer.upstream = Some(upstream.name.clone()));
        match connect_upstream(&upstream.endpoint, faults).await {
            Ok(socket) => return Ok((socket, upstream)),
            Err(failure) => failures.push(failure),
        }
    }
    Err(format!("cannot reach the upstream ({})", failures.join("; ")))
}
