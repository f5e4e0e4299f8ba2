//! One stream of the client: hands its request to the link's service, and sends back what that answers.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{Request, Response};

use super::sender::Sender;
use super::stream::{Incoming, Pump, Pumped};
use crate::exchange::{Abort, Body, Scope};
use crate::proxy::connection::Route;

/// What the calls of a connection share.
pub struct Calls {
    route: Rc<Route>,
    scope: Rc<Scope>,
    sender: Sender,
    cut_off: Cell<bool>,
}

impl Calls {
    pub fn new(route: Rc<Route>, sender: Sender) -> Self {
        Self { scope: route.scope(), route, sender, cut_off: Cell::new(false) }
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

pub async fn serve(calls: Rc<Calls>, request: Request<RecvStream>, mut respond: SendResponse<Bytes>) {
    let reply = {
        let request = request.map(|body| Body::streaming(Incoming(body)));
        let mut serving = pin!(Some(calls.route.listener.service.serve(&calls.scope, &calls.sender, request)));
        poll_fn(|cx| match respond.poll_reset(cx) {
            Poll::Ready(reason) => {
                calls.sender.cancel_with(reason.unwrap_or(Reason::CANCEL), || serving.set(None));
                Poll::Ready(None)
            }
            Poll::Pending => {
                serving.as_mut().as_pin_mut().map_or(Poll::Ready(None), |serving| serving.poll(cx).map(Some))
            }
        })
        .await
    };
    match reply {
        Some(Ok(response)) => answer(&calls, response, respond).await,
        Some(Err(Abort::Reset(code))) => respond.send_reset(code.into()),
        Some(Err(Abort::Disconnected)) => calls.disconnect().await,
        None => {}
    }
}

async fn answer(calls: &Calls, response: Response<Body>, mut respond: SendResponse<Bytes>) {
    let (head, body) = response.into_parts();
    let is_empty = body.is_over();
    let mut stream = match respond.send_response(Response::from_parts(head, ()), is_empty) {
        Ok(stream) if !is_empty => stream,
        Ok(_) => return,
        // Dropping the stream would say CANCEL, which invites a retry.
        Err(_) => return respond.send_reset(Reason::INTERNAL_ERROR),
    };
    drop(respond);
    let mut pump = Pump::new(body);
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
