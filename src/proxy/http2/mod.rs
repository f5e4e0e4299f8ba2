//! The HTTP/2 relay: one upstream connection for each client connection, and one task for both and all their calls.

mod any_authority;
mod bridge;
mod call;
mod frames;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod inbound;
mod incoming;
mod leg;
mod pair;
mod pings;
mod repair;
mod sender;
mod stream;
mod wakeups;

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

pub use any_authority::with_any_authority;
pub use bridge::bridge;
pub use frames::HEAD as FRAME_HEAD;
use frames::Settings;
use leg::Leg;
use pair::Pair;

use super::route::Route;
use super::transport::{Alpn, Buffered};

/// What a stream may have in the proxy before its sender has to wait.
const STREAM_WINDOW: u32 = 4 << 20;
/// Room for 64 stalled streams, so that a held call does not hold its neighbours.
const CONNECTION_WINDOW: u32 = 64 * STREAM_WINDOW;
/// What h2 may spend on keeping track of small frames. A stalled watch has many.
const FRAME_BUDGET: usize = 256 << 20;
/// Per connection, where the upstream allows more. etcd has no limit.
const MAX_STREAMS: u32 = 16_384;
/// Go's limit for a request's headers.
const MAX_HEADERS_BYTES: u32 = 1 << 20;

/// A client's first bytes, to which a server answers with its SETTINGS.
pub fn greeting() -> Vec<u8> {
    let mut bytes = frames::PREFACE.to_vec();
    frames::write(&mut bytes, frames::SETTINGS, 0, 0, &[]);
    bytes
}

pub fn is_settings(head: &[u8]) -> bool {
    frames::Head::read(head).is_some_and(|head| head.kind == frames::SETTINGS && head.stream == 0)
}

/// Tells the protocol from a client's first bytes. `None` if it left without sending any.
pub async fn sniff(client: &mut Buffered) -> Option<Alpn> {
    loop {
        let seen = client.input.bytes();
        if seen.starts_with(frames::PREFACE) {
            return Some(Alpn::Http2);
        } else if !frames::PREFACE.starts_with(seen) {
            return Some(Alpn::Http1);
        } else if !client.fill().await {
            return None;
        }
    }
}

pub async fn relay(route: Rc<Route>, client: Buffered, upstream: Buffered) -> Result<(), String> {
    let client = Leg::to_client(client, route.endpoint.authority.clone());
    let upstream = Leg::to_upstream(upstream);
    let refused =
        |error: h2::Error| route.credentials.connector.explain(&route.endpoint, &error.to_string(), error.get_io());
    let (requests, mut up) = h2::client::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .data_frame_budget(FRAME_BUDGET)
        .max_local_error_reset_streams(None)
        .max_header_list_size(MAX_HEADERS_BYTES)
        .max_send_buffer_size(stream::SEND_BUFFER)
        .enable_push(false)
        .handshake(upstream.clone())
        .await
        .map_err(refused)?;
    // A client takes the server's SETTINGS as a sign of life, so it gets ours only once we have the upstream's.
    let settings = poll_fn(|cx| {
        let ended = Pin::new(&mut up).poll(cx);
        let _ = upstream.poll_send(cx);
        match (upstream.settings(), ended) {
            (_, Poll::Ready(Err(error))) => Poll::Ready(Err(refused(error))),
            (_, Poll::Ready(Ok(()))) => {
                Poll::Ready(Err(format!("{} closed the connection without speaking HTTP/2", route.endpoint)))
            }
            (Some(settings), _) => Poll::Ready(Ok(Some(settings))),
            (None, _) => client.poll_left(cx).map(|()| Ok(None)),
        }
    });
    let Some(settings) = settings.await? else { return Ok(()) };
    let mut handshake = server_builder(settings).handshake(client.clone());
    let handshake = poll_fn(|cx| {
        let done = Pin::new(&mut handshake).poll(cx);
        let _ = client.poll_send(cx);
        done
    });
    match route.faults.wait_for_client(handshake).await? {
        Ok(down) => Pair::run(route, (client, down), (upstream, up), requests).await,
        Err(error) if error.is_io() => Ok(()),
        Err(error) => Err(format!("the client does not speak HTTP/2: {error}")),
    }
}

/// The client gets the upstream's limits.
fn server_builder(upstream: Settings) -> h2::server::Builder {
    let mut builder = h2::server::Builder::new();
    builder
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .data_frame_budget(FRAME_BUDGET)
        .max_local_error_reset_streams(None)
        .max_send_buffer_size(stream::SEND_BUFFER)
        // After a pause, a real apiserver's calls arrive together with their cancellations.
        .max_pending_accept_reset_streams(4 * MAX_STREAMS as usize)
        .max_concurrent_streams(upstream.max_streams.unwrap_or(u32::MAX).min(MAX_STREAMS))
        .max_header_list_size(upstream.max_header_bytes.unwrap_or(MAX_HEADERS_BYTES).min(2 * MAX_HEADERS_BYTES));
    builder
}
