//! A client that speaks HTTP/2, in front of an apiserver or balancer that speaks only HTTP/1.1.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::call::{self, Calls};
use super::frames::Settings;
use super::sender::Sender;
use super::server_builder;
use crate::inject::exchange::Abort;
use crate::proxy::http1::Pool;
use crate::proxy::route::Route;
use crate::proxy::transport::Buffered;
use crate::rules::model::Http2Code;
use crate::rules::plan::{Fault, GoAway};

/// Each open call takes an upstream connection. This is Go's default for a server.
const MAX_STREAMS: u32 = 250;

pub async fn bridge(route: Rc<Route>, client: Buffered, upstream: Buffered) -> Result<(), String> {
    let pool = Pool::new(route.clone(), Abort::Reset(Http2Code::InternalError.number()));
    pool.adopt(upstream).await;
    let sender = Sender::over_http1(pool, route.clone());
    let handshake =
        server_builder(Settings { max_streams: Some(MAX_STREAMS), max_header_bytes: None }).handshake(client);
    let broken = |error: h2::Error| {
        if error.is_library() { Err(format!("the client broke the rules of HTTP/2: {error}")) } else { Ok(()) }
    };
    let mut connection = match route.faults.wait_for_client(handshake).await? {
        Ok(connection) => connection,
        Err(error) => return broken(error),
    };
    let mut shared = None::<Rc<Calls>>;
    let mut calls = FuturesUnordered::new();
    poll_fn(|cx| {
        loop {
            while let Poll::Ready(Some(())) = calls.poll_next_unpin(cx) {}
            route.faults.unread.sweep_if_due();
            let fault = route.faults.take_goaway().inspect(|firing| firing.fired());
            if let Some(Fault::GoAway(GoAway { code: Some(code) })) = fault.as_ref().map(|firing| firing.fault()) {
                connection.abrupt_shutdown(code.number().into());
            } else if fault.is_some()
                || route.faults.take_drain()
                || shared.as_ref().is_some_and(|shared| shared.take_wish_to_close())
            {
                connection.graceful_shutdown();
            }
            match std::task::ready!(connection.poll_accept(cx)) {
                Some(Ok((request, respond))) => {
                    let shared =
                        shared.get_or_insert_with(|| Calls::at_first_request(&route, &sender, request.headers()));
                    calls.push(call::serve(shared.clone(), request, respond));
                }
                Some(Err(error)) => return Poll::Ready(broken(error)),
                None => return Poll::Ready(Ok(())),
            }
        }
    })
    .await
}
