//! One stream of the client: hands its request to the link's service, and sends back what that answers.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::header::{CONNECTION, USER_AGENT};
use http::{HeaderMap, Request, Response, Version};

use super::incoming::Incoming;
use super::sender::Sender;
use super::stream::{Pump, Pumped};
use crate::inject::exchange::{Abort, Body, Scope, user_agent};
use crate::proxy::flow::Flow;
use crate::proxy::route::Route;
use crate::rules::model::Stage;

/// What the calls of a connection share.
pub struct Calls {
    route: Rc<Route>,
    scope: Rc<Scope>,
    sender: Sender,
    cut_off: Cell<bool>,
    wishes_to_close: Cell<bool>,
}

impl Calls {
    pub fn at_first_request(route: &Rc<Route>, sender: &Sender, headers: &HeaderMap) -> Rc<Self> {
        let named = headers.get(USER_AGENT).map(|value| user_agent(value.as_bytes()));
        route.faults.reach(Stage::Requested, |peer| peer.user_agent = named);
        Rc::new(Self {
            scope: route.scope(),
            route: route.clone(),
            sender: sender.clone(),
            cut_off: Default::default(),
            wishes_to_close: Default::default(),
        })
    }

    /// An answer said `Connection: close`, which Go's server turns into a graceful GOAWAY.
    pub fn take_wish_to_close(&self) -> bool {
        self.wishes_to_close.take()
    }

    /// A call has lost its upstream connection.
    pub fn is_cut_off(&self) -> bool {
        self.cut_off.get()
    }

    /// Keeps the caller's stream open until the connection is closed, since dropping it would reset it.
    async fn disconnect(&self) {
        self.cut_off.set(true);
        std::future::pending().await
    }
}

#[allow(clippy::manual_async_fn, reason = "an async fn keeps its arguments twice")]
pub fn serve(
    calls: Rc<Calls>,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> impl Future<Output = ()> {
    async move {
        // A call that came together with its cancellation is not sent on.
        if poll_fn(|cx| Poll::Ready(respond.poll_reset(cx))).await.is_ready() {
            return;
        }
        let begun = {
            let request = request.map(|body| Incoming::request_body(body, &calls.route));
            let mut serving = pin!(Some(calls.route.service.serve(&calls.scope, &calls.sender, request)));
            let mut is_first_poll = true;
            poll_fn(|cx| {
                if !std::mem::take(&mut is_first_poll)
                    && let Poll::Ready(reason) = respond.poll_reset(cx)
                {
                    calls.sender.cancel_with(reason.unwrap_or(Reason::CANCEL), || serving.set(None));
                }
                let Some(serving) = serving.as_mut().as_pin_mut() else { return Poll::Ready(Ok(None)) };
                serving.poll(cx).map_ok(|response| send_head(&calls, response, &mut respond))
            })
            .await
        };
        match begun {
            Ok(Some((body, stream))) => send_body(&calls, body, stream).await,
            Ok(None) => {}
            Err(Abort::Reset(code)) => respond.send_reset(code.into()),
            Err(Abort::Disconnected) => calls.disconnect().await,
        }
    }
}

/// Gives what is still to be sent, if anything is.
fn send_head(
    calls: &Calls,
    response: Response<Body>,
    respond: &mut SendResponse<Bytes>,
) -> Option<(Body, SendStream<Bytes>)> {
    let (mut head, body) = response.into_parts();
    if head.version != Version::HTTP_2 && head.headers.remove(CONNECTION).is_some() {
        calls.wishes_to_close.set(true);
    }
    let is_empty = body.is_over();
    let sent = respond.send_response(Response::from_parts(head, ()), is_empty);
    // Dropping the stream would say CANCEL, which invites a retry.
    let stream = sent.inspect_err(|_| respond.send_reset(Reason::INTERNAL_ERROR)).ok()?;
    (!is_empty).then_some((body, stream))
}

async fn send_body(calls: &Calls, body: Body, mut stream: SendStream<Bytes>) {
    let mut pump = Pump::new(body, calls.route.faults.unread.charge(Flow::Response));
    let pumped = poll_fn(|cx| match pump.poll(cx, &mut stream) {
        Poll::Pending => stream.poll_reset(cx).map(|_| Pumped::Refused),
        done => done,
    });
    match pumped.await {
        Pumped::Complete => {}
        Pumped::Refused => {
            let reason = poll_fn(|cx| Poll::Ready(stream.poll_reset(cx))).await;
            calls
                .sender
                .cancel_with(if let Poll::Ready(Ok(reason)) = reason { reason } else { Reason::CANCEL }, || drop(pump));
        }
        Pumped::Aborted(Abort::Reset(code)) => {
            // A reset discards what is queued, so that gets a turn to be written first.
            tokio::task::yield_now().await;
            stream.send_reset(code.into());
        }
        Pumped::Aborted(Abort::Disconnected) => {
            drop(pump);
            calls.disconnect().await;
        }
    }
}
