//! The HTTP/1.1 relay.

mod body;
mod pool;
mod upgraded;

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use body::Outgoing;
use bytes::Bytes;
use futures_util::FutureExt;
use http::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
pub use pool::Pool;
use tokio::time::Instant;

use super::route::Route;
use super::tcp_relay;
use super::transport::Buffered;
use crate::inject::exchange::watch::Deadline;
use crate::inject::exchange::{Abort, user_agent};
use crate::rules::model::Stage;

/// Go's limit, with its slack.
const MAX_HEAD_BYTES: usize = (1 << 20) + 4096;
const MAX_HEADERS: usize = 1000;
/// From one answer to the end of the next request's headers. The apiserver's own 90 s come first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn relay(route: Rc<Route>, mut client: Buffered, upstream: Buffered) -> Result<(), String> {
    let named = route.faults.wait_for_client(first_user_agent(&mut client)).await?;
    route.faults.reach(Stage::Requested, |peer| peer.user_agent = named);
    if route.listener.link.is_grpc() {
        // No rule looks into etcd's plain HTTP, so chunking, upgrades and mistakes stay the two sides' own.
        tcp_relay::relay(&route.faults, (client, Bytes::new()), (upstream, Bytes::new())).await;
        return Ok(());
    }
    let pool = Pool::new(route.clone(), Abort::Disconnected);
    pool.adopt(upstream).await;
    let (served, mut client) = serve_requests(&route, &pool, client).await;
    match pool.take_upgraded().await.filter(|_| served.is_ok()) {
        Some(upstream) if let Some(filter) = pool.take_filter() => {
            upgraded::relay(&route.faults, client, upstream, filter).await
        }
        Some(upstream) => tcp_relay::relay(&route.faults, client, upstream).await,
        None => {
            drop(pool);
            client.0.close().await;
        }
    }
    served
}

/// Until the connection ends or is upgraded. Gives it back, with what was read beyond the last request.
async fn serve_requests(route: &Rc<Route>, pool: &Pool, client: Buffered) -> (Result<(), String>, (Buffered, Bytes)) {
    let scope = route.scope();
    let idle_since = Rc::new(Cell::new(Some(Instant::now())));
    let service = service_fn(|request: Request<Incoming>| {
        let scope = &scope;
        let busy = Busy::start(&idle_since);
        async move {
            let request = request.map(|incoming| body::incoming(incoming, Abort::Disconnected));
            let reply = route.service.serve(scope, pool, request).await;
            reply
                .map(|response| response.map(|body| Outgoing::holding(body, busy)))
                .map_err(|_| io::Error::other("reset"))
        }
        .boxed_local()
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true).auto_date_header(false);
    builder.max_headers(MAX_HEADERS).max_buf_size(MAX_HEAD_BYTES).header_read_timeout(None);
    let mut server = builder.serve_connection(TokioIo::new(client), service);
    let mut alarm = Deadline::default();
    let served = poll_fn(|cx| {
        route.faults.skip_goaway();
        loop {
            match server.poll_without_shutdown(cx) {
                Poll::Ready(Err(error)) if error.is_parse() => {
                    return Poll::Ready(Err(format!("the client broke the rules of HTTP/1.1: {error}")));
                }
                Poll::Ready(_) => return Poll::Ready(Ok(())),
                Poll::Pending if pool.poll_hung_up(cx) || route.faults.take_drain() => {
                    Pin::new(&mut server).graceful_shutdown()
                }
                Poll::Pending if !alarm.has_passed(idle_since.get().map(|since| since + IDLE_TIMEOUT), cx) => {
                    return Poll::Pending;
                }
                Poll::Pending if route.faults.is_partitioned() => idle_since.set(Some(Instant::now())),
                Poll::Pending => return Poll::Ready(Ok(())),
            }
        }
    })
    .await;
    let parts = server.into_parts();
    (served, (parts.io.into_inner(), parts.read_buf))
}

/// Lives from a request's headers to the end of its answer.
struct Busy(Rc<Cell<Option<Instant>>>);

impl Busy {
    fn start(idle_since: &Rc<Cell<Option<Instant>>>) -> Self {
        idle_since.set(None);
        Self(idle_since.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.set(Some(Instant::now()));
    }
}

async fn first_user_agent(client: &mut Buffered) -> Option<Arc<str>> {
    loop {
        let mut headers = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(client.input.bytes()).ok()?.is_complete() {
            let named = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("user-agent"));
            return named.map(|header| user_agent(header.value));
        }
        client.fill().await.then_some(())?;
    }
}
