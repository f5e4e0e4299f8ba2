//! Relays bytes as they are: the tcp and peer links, upgraded connections, and plain HTTP on the etcd link.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;
use tokio::time::Instant;

use super::connection_faults::{ConnectionFaults, Shape};
use super::flow::Flow;
use super::transport::Buffered;
use crate::inject::exchange::Pace;
use crate::inject::exchange::watch::Deadline;
use crate::inject::injector::Reservation;

/// What a slowed direction holds before its sender has to wait.
const MAX_HELD: usize = 4 << 20;
const CHUNK_COST: usize = 64;

/// Each side comes with the bytes that were already taken from it.
pub async fn relay(faults: &ConnectionFaults, client: (Buffered, Bytes), upstream: (Buffered, Bytes)) {
    relay_observed(faults, client, upstream, |_, _| {}).await;
}

/// Shows `observe` all that is read from now on, before it is passed on.
pub async fn relay_observed(
    faults: &ConnectionFaults,
    (mut client, request): (Buffered, Bytes),
    (mut upstream, response): (Buffered, Bytes),
    observe: impl Fn(Flow, &[u8]),
) {
    let observe_request = |bytes: &[u8]| observe(Flow::Request, bytes);
    let observe_response = |bytes: &[u8]| observe(Flow::Response, bytes);
    let mut up = Pipe::new(request, faults, &observe_request);
    let mut down = Pipe::new(response, faults, &observe_response);
    let copied = poll_fn(|cx| {
        faults.skip_goaway();
        let up = up.poll(cx, &mut client, &mut upstream, faults.shape(Flow::Request))?;
        let down = down.poll(cx, &mut upstream, &mut client, faults.shape(Flow::Response))?;
        if up.is_ready() && down.is_ready() { Poll::Ready(io::Result::Ok(())) } else { Poll::Pending }
    });
    if copied.await.is_err() {
        faults.sever();
    }
}

/// One direction.
struct Pipe<'a> {
    observe: &'a dyn Fn(&[u8]),
    /// With the times at which they came. An empty chunk is the end.
    held: VecDeque<(Instant, Bytes)>,
    held_bytes: usize,
    share: Reservation,
    has_room: bool,
    pace: Pace,
    slice: Option<(usize, Instant)>,
    alarm: Deadline,
    source_ended: bool,
    is_done: bool,
}

impl<'a> Pipe<'a> {
    fn new(start: Bytes, faults: &ConnectionFaults, observe: &'a dyn Fn(&[u8])) -> Self {
        let share = faults.reserve_memory();
        let mut pipe = Self {
            observe,
            held: Default::default(),
            held_bytes: Default::default(),
            share,
            has_room: true,
            pace: Default::default(),
            slice: Default::default(),
            alarm: Default::default(),
            source_ended: Default::default(),
            is_done: Default::default(),
        };
        if !start.is_empty() {
            pipe.hold(start);
        }
        pipe
    }

    fn hold(&mut self, chunk: Bytes) {
        self.held_bytes += chunk.len() + CHUNK_COST;
        self.has_room = self.share.resize(self.held_bytes);
        self.held.push_back((Instant::now(), chunk));
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut Buffered,
        to: &mut Buffered,
        shape: Shape,
    ) -> Poll<io::Result<()>> {
        while !self.is_done {
            let took = self.poll_take(cx, from, to, shape)?;
            if self.poll_release(cx, to, shape)?.is_pending() && took.is_pending() {
                ready!(Pin::new(to).poll_flush(cx))?;
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_take(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut Buffered,
        to: &mut Buffered,
        shape: Shape,
    ) -> Poll<io::Result<()>> {
        if self.source_ended || self.held_bytes >= MAX_HELD || !(self.has_room || self.held.is_empty()) {
            return Poll::Pending;
        }
        if from.input.is_empty() {
            self.source_ended = ready!(from.poll_fill(cx))? == 0;
            (self.observe)(from.input.bytes());
        }
        let taken = if shape == Shape::default() && self.held.is_empty() && !self.source_ended {
            ready!(poll_write_some(cx, to, from.input.bytes()))?
        } else {
            self.hold(Bytes::copy_from_slice(from.input.bytes()));
            from.input.bytes().len()
        };
        from.input.consume(taken);
        Poll::Ready(Ok(()))
    }

    fn poll_release(&mut self, cx: &mut Context<'_>, to: &mut Buffered, shape: Shape) -> Poll<io::Result<()>> {
        let Some((arrived, chunk)) = self.held.front_mut() else { return Poll::Pending };
        let mut has_come = |due: Instant| due <= Instant::now() || self.alarm.has_passed(Some(due), cx);
        if !has_come(*arrived + shape.delay) {
            return Poll::Pending;
        }
        let slice = shape.rate.map(|rate| *self.slice.get_or_insert_with(|| self.pace.next_slice(chunk.len(), rate)));
        if slice.is_some_and(|(_, due)| !has_come(due)) {
            return Poll::Pending;
        }
        if chunk.is_empty() {
            ready!(Pin::new(to).poll_shutdown(cx))?;
            self.is_done = true;
            return Poll::Ready(Ok(()));
        }
        let written = ready!(poll_write_some(cx, to, &chunk[..slice.map_or(chunk.len(), |(length, _)| length)]))?;
        self.slice = slice.map(|(length, due)| (length - written, due)).filter(|(rest, _)| *rest > 0);
        chunk.advance(written);
        self.held_bytes -= written;
        if chunk.is_empty() {
            self.held.pop_front();
            self.held_bytes -= CHUNK_COST;
            self.has_room = self.share.resize(self.held_bytes);
        }
        Poll::Ready(Ok(()))
    }
}

fn poll_write_some(cx: &mut Context<'_>, to: &mut Buffered, bytes: &[u8]) -> Poll<io::Result<usize>> {
    let written = ready!(Pin::new(to).poll_write(cx, bytes))?;
    Poll::Ready(if written == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(written) })
}
