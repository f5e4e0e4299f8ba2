//! Sends one caller's requests over HTTP/1.1. It dials again only while the caller's first connection is taken.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONNECTION, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderValue, Request, StatusCode, Uri, Version};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio_util::task::AbortOnDropHandle;

use super::body::{self, Outgoing};
use super::{MAX_HEAD_BYTES, MAX_HEADERS};
use crate::inject::exchange::{Abort, Body, BodyFilter, Frame, Reply, Source, Upstream};
use crate::proxy::route::Route;
use crate::proxy::transport::Buffered;

const MAX_IDLE: usize = 8;

#[derive(Clone)]
pub struct Pool(Rc<Inner>);

struct Inner {
    route: Rc<Route>,
    /// How a call ends whose connection fails.
    failure: Abort,
    idle: RefCell<Vec<Connection>>,
    upgraded: Cell<Option<Connection>>,
    filter: Cell<Option<BodyFilter>>,
}

struct Connection {
    requests: SendRequest<Outgoing>,
    /// Gives the socket back when HTTP is over, with what was read beyond that.
    driver: AbortOnDropHandle<Option<(Buffered, Bytes)>>,
}

impl Pool {
    pub fn new(route: Rc<Route>, failure: Abort) -> Self {
        Self(Rc::new(Inner {
            route,
            failure,
            idle: RefCell::default(),
            upgraded: Cell::new(None),
            filter: Cell::new(None),
        }))
    }

    pub async fn adopt(&self, io: Buffered) {
        let connection = self.start(io).await;
        self.0.idle.borrow_mut().extend(connection);
    }

    async fn start(&self, io: Buffered) -> Option<Connection> {
        let mut builder = Builder::new();
        builder
            .preserve_header_case(true)
            .title_case_headers(true)
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_HEAD_BYTES);
        let (requests, mut connection) = builder.handshake(TokioIo::new(io)).await.ok()?;
        let faults = self.0.route.faults.clone();
        let driver = tokio::task::spawn_local(async move {
            faults.drive(poll_fn(|cx| connection.poll_without_shutdown(cx))).await.ok()?;
            let parts = connection.into_parts();
            Some((parts.io.into_inner(), parts.read_buf))
        });
        Some(Connection { requests, driver: AbortOnDropHandle::new(driver) })
    }

    async fn take(&self) -> Option<Connection> {
        let next_idle = || self.0.idle.borrow_mut().pop();
        while let Some(mut connection) = next_idle() {
            if connection.requests.ready().await.is_ok() {
                return Some(connection);
            }
        }
        let route = &self.0.route;
        let io = route.faults.drive(route.dial_again()).await.inspect_err(|problem| route.faults.note(problem));
        self.start(io.ok()?).await
    }

    /// Whether the upstream has closed a connection that had no request on it.
    pub fn poll_hung_up(&self, cx: &mut Context<'_>) -> bool {
        self.0.idle.borrow_mut().extract_if(.., |connection| connection.driver.poll_unpin(cx).is_ready()).count() > 0
    }

    /// The connection that answered 101, if one did.
    pub async fn take_upgraded(&self) -> Option<(Buffered, Bytes)> {
        self.0.upgraded.take()?.driver.await.ok()?
    }

    pub fn take_filter(&self) -> Option<BodyFilter> {
        self.0.filter.take()
    }
}

fn from_http2(request: &mut Request<Body>) {
    let host = request.uri().authority().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok());
    if let Some(host) = host {
        request.headers_mut().insert(HOST, host);
    }
    request.headers_mut().remove(TE);
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *request.version_mut() = Version::HTTP_11;
}

impl Upstream for Pool {
    async fn send(&self, mut request: Request<Body>) -> Reply {
        let Inner { route, failure, upgraded, .. } = &*self.0;
        let is_for_http2 = request.version() == Version::HTTP_2;
        if is_for_http2 {
            from_http2(&mut request);
        }
        let mut connection = self.take().await.ok_or(*failure)?;
        let (mut head, body) = request.into_parts();
        route.address(&mut head);
        let mut response = connection
            .requests
            .send_request(Request::from_parts(head, Outgoing::new(body)))
            .await
            .map_err(|_| *failure)?;
        if is_for_http2 {
            for forbidden in
                [CONNECTION.as_str(), TRANSFER_ENCODING.as_str(), UPGRADE.as_str(), "keep-alive", "proxy-connection"]
            {
                response.headers_mut().remove(forbidden);
            }
        }
        // Only this status opens a tunnel. One after any other would let requests past the check of their headers.
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            upgraded.set(Some(connection));
            return Ok(response.map(|_| Body::default()));
        }
        Ok(response.map(|incoming| {
            let mut answer =
                Answer { body: body::incoming(incoming, *failure), connection: Some(connection), pool: self.clone() };
            answer.release_if_over();
            if answer.is_over() { Body::default() } else { Body::streaming(answer) }
        }))
    }

    fn filter_upgraded(&self, filter: BodyFilter) {
        self.0.filter.set(Some(filter));
    }

    fn is_secure(&self) -> bool {
        self.0.route.client_is_secure
    }
}

/// Dropping it early closes the connection, which is how HTTP/1.1 cancels.
struct Answer {
    body: Body,
    connection: Option<Connection>,
    pool: Pool,
}

impl Answer {
    fn release_if_over(&mut self) {
        if let Some(connection) = self.connection.take_if(|_| self.body.is_over()) {
            let mut idle = self.pool.0.idle.borrow_mut();
            let has_room = idle.len() < MAX_IDLE;
            idle.extend(has_room.then_some(connection));
        }
    }
}

impl Source for Answer {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        let frame = ready!(self.body.poll_frame(cx));
        self.release_if_over();
        Poll::Ready(frame)
    }

    fn is_over(&self) -> bool {
        self.body.is_over()
    }
}
