//! Sends requests over an upstream HTTP/2 connection.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures_util::future::Either;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, SendStream};
use http::{HeaderMap, Request};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::incoming::Incoming;
use super::stream::{Pump, Pumped, abort_for};
use crate::inject::etcd::is_grpc;
use crate::inject::exchange::{Abort, Body, Frame, Reply, Source, Upstream};
use crate::proxy::flow::Flow;
use crate::proxy::http1::Pool;
use crate::proxy::route::Route;

#[derive(Clone)]
pub struct Sender(Rc<Inner>);

struct Inner {
    /// `None` if the upstream has no HTTP/2.
    requests: Option<SendRequest<Bytes>>,
    /// Takes the requests that cannot go over HTTP/2.
    http1: Pool,
    route: Rc<Route>,
    open_streams: Cell<usize>,
    /// The code with which a call that is dropped now is reset.
    cancel_code: Cell<Reason>,
    _until_released: Option<oneshot::Sender<()>>,
}

impl Sender {
    /// The receiver ends when the last clone is gone.
    pub(super) fn for_client(requests: SendRequest<Bytes>, route: Rc<Route>) -> (Self, oneshot::Receiver<()>) {
        let (held, released) = oneshot::channel();
        let http1 = Pool::new(route.clone(), Abort::Reset(Reason::INTERNAL_ERROR.into()));
        let inner = Inner { _until_released: Some(held), ..Inner::new(Some(requests), http1, route) };
        (Self(Rc::new(inner)), released)
    }

    pub(super) fn over_http1(pool: Pool, route: Rc<Route>) -> Self {
        Self(Rc::new(Inner::new(None, pool, route)))
    }

    fn needs_http1(&self, headers: &HeaderMap) -> bool {
        let Inner { requests: Some(requests), route, .. } = &*self.0 else { return true };
        if route.listener.link.is_grpc() {
            // etcd in plain text takes every HTTP/2 connection for gRPC.
            return !route.endpoint.secure && !is_grpc(headers);
        }
        // The apiserver sends GOAWAY after any anonymous request, and that may have been one of the proxy's own.
        let ready = requests.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        matches!(ready, Poll::Ready(Err(error)) if error.is_go_away() && error.reason() == Some(Reason::NO_ERROR))
    }

    fn start(&self, request: Request<Body>) -> Result<(ResponseFuture, OpenCall), h2::Error> {
        let Inner { requests, open_streams, route, .. } = &*self.0;
        let (mut head, body) = request.into_parts();
        route.address(&mut head);
        let mut requests = requests.clone().ok_or(Reason::INTERNAL_ERROR)?;
        let is_empty = body.is_over();
        let (response, stream) = requests.send_request(Request::from_parts(head, ()), is_empty)?;
        open_streams.set(open_streams.get() + 1);
        let mut call =
            OpenCall { sender: self.clone(), stream: Rc::new(RefCell::new(stream)), upload: None, is_answered: false };
        if !is_empty {
            call.upload(body);
        }
        Ok((response, call))
    }

    /// The calls that were sent on, and whose answers are not yet read to the end.
    pub(super) fn open_streams(&self) -> usize {
        self.0.open_streams.get()
    }

    /// Passes on the code with which the client reset the call that `drop_call` drops.
    pub(super) fn cancel_with(&self, code: Reason, drop_call: impl FnOnce()) {
        self.0.cancel_code.set(code);
        drop_call();
        self.0.cancel_code.set(Reason::CANCEL);
    }
}

impl Inner {
    fn new(requests: Option<SendRequest<Bytes>>, http1: Pool, route: Rc<Route>) -> Self {
        Self {
            requests,
            http1,
            route,
            open_streams: Cell::new(0),
            cancel_code: Cell::new(Reason::CANCEL),
            _until_released: None,
        }
    }
}

/// Before any answer, a GOAWAY from the upstream means that it never took the call, and the client may send it again.
fn unanswered(error: h2::Error) -> Abort {
    match error.reason() {
        Some(_) if error.is_go_away() && error.is_remote() => Abort::Reset(Reason::REFUSED_STREAM.into()),
        None if !error.is_io() => Abort::Reset(Reason::INTERNAL_ERROR.into()),
        _ => abort_for(&error),
    }
}

impl Upstream for Sender {
    // Not `async`: that would keep a copy of the request in every call's future, and cache misses are the main cost.
    fn send(&self, mut request: Request<Body>) -> impl Future<Output = Reply> {
        let Inner { route, http1, .. } = &*self.0;
        if request.uri().authority().is_none() {
            *request.uri_mut() = route.endpoint.complete(std::mem::take(request.uri_mut()));
        }
        if self.needs_http1(request.headers()) {
            return Either::Left(Box::pin(http1.send(request)));
        }
        let started = self.start(request).map_err(unanswered);
        Either::Right(async {
            let (response, mut call) = started?;
            Ok(response.await.map_err(unanswered)?.map(|body| {
                call.is_answered = body.is_end_stream();
                if call.is_answered {
                    return Body::default();
                }
                let body = Incoming::new(body, &call.sender.0.route, Flow::Response);
                Body::streaming(Answer { call, body })
            }))
        })
    }

    fn is_secure(&self) -> bool {
        self.0.route.client_is_secure
    }
}

/// Resets its stream if it is dropped before the answer is complete.
struct OpenCall {
    sender: Sender,
    stream: Rc<RefCell<SendStream<Bytes>>>,
    upload: Option<AbortOnDropHandle<()>>,
    is_answered: bool,
}

impl OpenCall {
    /// Most bodies are here whole. The others get a task, so that they flow whether or not the answer is being read.
    fn upload(&mut self, body: Body) {
        let charge = self.sender.0.route.faults.unread.charge(Flow::Request);
        let mut pump = Pump::new(body, charge);
        let stream = self.stream.clone();
        let mut step = move |cx: &mut Context<'_>| {
            let stream = &mut *stream.borrow_mut();
            if let Pumped::Aborted(abort) = ready!(pump.poll(cx, stream)) {
                stream.send_reset(if let Abort::Reset(code) = abort { code.into() } else { Reason::CANCEL });
            }
            Poll::Ready(())
        };
        if step(&mut Context::from_waker(Waker::noop())).is_pending() {
            self.upload = Some(AbortOnDropHandle::new(tokio::task::spawn_local(poll_fn(step))));
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let Inner { open_streams, cancel_code, .. } = &*self.sender.0;
        open_streams.set(open_streams.get() - 1);
        if !self.is_answered {
            self.stream.borrow_mut().send_reset(cancel_code.get());
        }
    }
}

struct Answer {
    call: OpenCall,
    body: Incoming,
}

impl Source for Answer {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        let frame = ready!(self.body.poll_frame(cx));
        self.call.is_answered = !matches!(frame, Frame::Data(_));
        Poll::Ready(frame)
    }

    fn is_over(&self) -> bool {
        self.body.is_over()
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.call.is_answered |= self.body.is_over();
    }
}
