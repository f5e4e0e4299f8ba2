//! Drives a client's connection, its upstream connection and their calls, and passes on how either ends.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::{LocalBoxFuture, join};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use h2::client::SendRequest;

use super::call::{self, Calls};
use super::frames::{GOAWAY, GoAway};
use super::leg::Leg;
use super::pings::{self, Probe};
use super::sender::Sender;
use super::wakeups::{Part, Wakeups};
use crate::proxy::route::Route;
use crate::proxy::transport::CLOSING_TIMEOUT;
use crate::rules::plan::Fault;

/// After this many, the thread's other connections get their turn.
const MAX_TURNS: usize = 16;

type Down = h2::server::Connection<Leg, Bytes>;
type Up = h2::client::Connection<Leg, Bytes>;

pub struct Pair {
    route: Rc<Route>,
    client: Leg,
    upstream: Leg,
    down: Down,
    /// `None` once it has ended.
    up: Option<Up>,
    sender: Sender,
    /// Known from the first request on.
    shared: Option<Rc<Calls>>,
    calls: FuturesUnordered<LocalBoxFuture<'static, ()>>,
    probe: Probe,
    generation: u64,
    client_is_done: bool,
    upstream_is_draining: bool,
    problem: Option<String>,
}

impl Pair {
    pub async fn run(
        route: Rc<Route>,
        (client, down): (Leg, Down),
        (upstream, up): (Leg, Up),
        requests: SendRequest<Bytes>,
    ) -> Result<(), String> {
        let (sender, released) = Sender::for_client(requests, route.clone());
        let mut pair = Self {
            route,
            client: client.clone(),
            upstream: upstream.clone(),
            down,
            up: Some(up),
            sender,
            shared: None,
            calls: FuturesUnordered::new(),
            probe: Probe::default(),
            generation: 0,
            client_is_done: false,
            upstream_is_draining: false,
            problem: None,
        };
        let wakeups = Wakeups::new();
        poll_fn(|cx| pair.poll(&wakeups, cx)).await;
        let mut up = pair.up.take();
        let problem = pair.problem.take();
        // The client's h2 is not polled again, so open calls end with the connection and not with RST_STREAM(CANCEL),
        // which would make an etcd client send a write a second time.
        drop(pair);
        let drain = poll_fn(|cx| {
            let ended = up.as_mut().map_or(Poll::Ready(()), |up| Pin::new(up).poll(cx).map(drop));
            let _ = upstream.poll_send(cx);
            ended
        });
        // h2 ends by itself once the last late commit has been answered.
        let patience = released.then(|_| tokio::time::sleep(CLOSING_TIMEOUT));
        let close_upstream = async {
            tokio::select! {
                () = drain => upstream.close().await,
                () = patience => {}
            }
        };
        join(client.close(), close_upstream).await;
        problem.map_or(Ok(()), Err)
    }

    fn poll(&mut self, wakeups: &Wakeups, task: &mut Context<'_>) -> Poll<()> {
        let generation = self.route.listener.injector.generation();
        // A partition that has healed wakes no part by itself.
        wakeups.enter(task.waker(), std::mem::replace(&mut self.generation, generation) != generation);
        let [mut client, mut calls, mut upstream] =
            [Part::Client, Part::Calls, Part::Upstream].map(|part| Context::from_waker(wakeups.waker(part)));
        for _ in 0..MAX_TURNS {
            if wakeups.take(Part::Client) && !self.client_is_done {
                self.accept(&mut client, &calls);
            }
            if wakeups.take(Part::Upstream) {
                self.poll_upstream(&mut upstream);
            }
            // A client that has left must not have its held calls sent on.
            if wakeups.take(Part::Calls) && !self.client_is_done {
                while let Poll::Ready(Some(())) = self.calls.poll_next_unpin(&mut calls) {}
            }
            self.route.faults.unread.sweep_if_due();
            self.pass_on_control_frames(&client);
            if wakeups.is_quiet() {
                break;
            }
        }
        // A failed write shows in the next read too, which is where it is dealt with.
        let _ = self.upstream.poll_send(&mut upstream);
        self.client_is_done |= matches!(self.client.poll_send(&mut client), Poll::Ready(Err(_)));
        let upstream_is_gone = (self.up.is_none() && !self.upstream_is_draining)
            || self.shared.as_ref().is_some_and(|shared| shared.is_cut_off());
        if self.client_is_done || (upstream_is_gone && wakeups.is_quiet()) {
            return Poll::Ready(());
        }
        wakeups.leave();
        Poll::Pending
    }

    fn accept(&mut self, cx: &mut Context<'_>, calls: &Context<'_>) {
        loop {
            match self.down.poll_accept(cx) {
                Poll::Pending => return,
                Poll::Ready(Some(Ok((request, respond)))) => {
                    let first = || Calls::at_first_request(&self.route, &self.sender, request.headers());
                    let shared = self.shared.get_or_insert_with(first);
                    self.calls.push(call::serve(shared.clone(), request, respond).boxed_local());
                    calls.waker().wake_by_ref();
                }
                Poll::Ready(end) => {
                    match end.and_then(Result::err) {
                        Some(error)
                            if error.is_library()
                                || error.get_io().is_some_and(|io| io.kind() == std::io::ErrorKind::InvalidData) =>
                        {
                            self.problem = Some(format!("the client broke the rules of HTTP/2: {error}"));
                        }
                        _ => {}
                    }
                    return self.client_is_done = true;
                }
            }
        }
    }

    fn poll_upstream(&mut self, cx: &mut Context<'_>) {
        if let Some(up) = &mut self.up
            && let Poll::Ready(end) = Pin::new(up).poll(cx)
        {
            self.up = None;
            if let Err(error) = end.or_else(|error| if error.is_library() { Err(error) } else { Ok(()) }) {
                self.problem = Some(format!("the upstream broke the rules of HTTP/2: {error}"));
            }
        }
    }

    fn pass_on_control_frames(&mut self, client: &Context<'_>) {
        let from_client = self.client.inbound().noticed.take();
        let from_upstream = self.upstream.inbound().noticed.take();
        if let Some(noticed) = from_client {
            if self.sender.open_streams() < self.calls.len() {
                self.probe.ask(&noticed.pings, &self.upstream);
            } else {
                pings::forward(&noticed.pings, &self.upstream);
            }
            pings::answer(&noticed.pongs, &self.upstream);
            if let Some(goaway) = noticed.goaway.filter(|goaway| goaway.code != 0) {
                self.upstream.inject(GOAWAY, 0, &goaway.payload(0));
            }
        }
        if let Some(noticed) = from_upstream {
            self.probe.conclude(&noticed, &self.client);
            pings::forward(&noticed.pings, &self.client);
            pings::answer(&noticed.pongs, &self.client);
            match noticed.goaway {
                Some(goaway) if goaway.code != 0 => {
                    self.upstream_is_draining = false;
                    self.send_goaway(&goaway);
                }
                Some(_) => {
                    self.upstream_is_draining = true;
                    self.drain(client);
                }
                None => {}
            }
        }
        if self.shared.as_ref().is_some_and(|shared| shared.take_wish_to_close()) || self.route.faults.take_drain() {
            self.drain(client);
        }
        if let Some(firing) = self.route.faults.take_goaway() {
            firing.fired();
            if let Fault::GoAway(goaway) = firing.fault()
                && let Some(code) = goaway.code
            {
                self.send_goaway(&GoAway { code: code.number(), debug: Vec::new() });
                self.client_is_done = true;
            } else {
                self.drain(client);
            }
        }
    }

    /// Open calls go on; new ones take a new connection.
    fn drain(&mut self, client: &Context<'_>) {
        self.down.graceful_shutdown();
        client.waker().wake_by_ref();
    }

    /// Past h2, which cannot send the debug data.
    fn send_goaway(&self, goaway: &GoAway) {
        let last_stream = self.client.inbound().last_stream;
        self.client.inject(GOAWAY, 0, &goaway.payload(last_stream));
    }
}
