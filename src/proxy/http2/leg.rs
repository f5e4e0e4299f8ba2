//! One side's connection as h2 sees it. Writes are gathered, and sent when the whole pair has gone quiet.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::uri::Authority;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::frames::{self, Head, Settings};
use super::inbound::{Inbound, PingData};
use super::repair::Repair;
use crate::inject::exchange::watch::Deadline;
use crate::proxy::transport::pool::{BUFFER_SIZE, Buffer};
use crate::proxy::transport::{Buffered, CLOSING_TIMEOUT};

/// gRPC pings right after it receives data, to measure bandwidth. That is no question about the far side's health.
const PING_AFTER_DATA: Duration = Duration::from_millis(500);
/// gRPC sends its next such ping once it has the answer, so under load this spares a write and a wake-up for each call.
const PONG_PAUSE: Duration = Duration::from_millis(10);
/// After a read of this size it is passed on before the next, while it is still in the CPU's cache.
const LARGE_READ: usize = BUFFER_SIZE / 2;
/// A peer that reads nothing gets no further frames of the relay's own.
const MAX_INJECTED: usize = 64 << 10;

#[derive(Clone)]
pub struct Leg(Rc<RefCell<State>>);

struct State {
    io: Buffered,
    inbound: Inbound,
    output: Buffer,
    /// The relay's own frames, which wait for a gap between h2's.
    injected: Vec<u8>,
    /// h2 flushes only when it has written whole frames.
    between_frames: bool,
    h2_awaits_room: bool,
    unflushed: bool,
    payload_sent_at: Option<Instant>,
    next_pong: Instant,
    pong_alarm: Deadline,
    has_read_much: bool,
}

impl Leg {
    pub fn to_client(io: Buffered, fallback_authority: Authority) -> Self {
        Self::new(io, Inbound::from_client(Repair::new(fallback_authority)))
    }

    pub fn to_upstream(io: Buffered) -> Self {
        Self::new(io, Inbound::default())
    }

    fn new(io: Buffered, mut inbound: Inbound) -> Self {
        inbound.keeps_own_ping = true;
        Self(Rc::new(RefCell::new(State {
            io,
            inbound,
            output: Buffer::default(),
            injected: Vec::new(),
            between_frames: false,
            h2_awaits_room: false,
            unflushed: false,
            payload_sent_at: None,
            next_pong: Instant::now(),
            pong_alarm: Deadline::default(),
            has_read_much: false,
        })))
    }

    pub fn inbound(&self) -> RefMut<'_, Inbound> {
        RefMut::map(self.0.borrow_mut(), |state| &mut state.inbound)
    }

    pub fn settings(&self) -> Option<Settings> {
        self.inbound().settings
    }

    /// Sends a frame of the connection itself, past h2.
    pub fn inject(&self, kind: u8, flags: u8, payload: &[u8]) {
        let injected = &mut self.0.borrow_mut().injected;
        if injected.len() < MAX_INJECTED {
            frames::write(injected, kind, flags, 0, payload);
        }
    }

    /// Sends all that has been gathered.
    pub fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let pong = self.0.borrow_mut().take_due_pong(cx);
        pong.inspect(|ping| self.inject(frames::PING, frames::ACK, &ping[..]));
        let state = &mut *self.0.borrow_mut();
        loop {
            if state.between_frames && !state.injected.is_empty() && state.injected.len() <= state.output.room() {
                state.output.push(&std::mem::take(&mut state.injected));
            }
            if state.output.is_empty() {
                break;
            }
            ready!(state.poll_write_some(cx))?;
            if std::mem::take(&mut state.h2_awaits_room) {
                cx.waker().wake_by_ref();
            }
        }
        if state.unflushed {
            ready!(Pin::new(&mut state.io).poll_flush(cx))?;
            state.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    /// For the time before h2 reads this leg.
    pub fn poll_left(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.borrow_mut().io.poll_closed(cx)
    }

    pub async fn close(&self) {
        let closing = async {
            if poll_fn(|cx| self.poll_send(cx)).await.is_ok() {
                poll_fn(|cx| self.0.borrow_mut().io.poll_close(cx)).await;
            }
        };
        tokio::time::timeout(CLOSING_TIMEOUT, closing).await.ok();
    }
}

impl State {
    fn take_due_pong(&mut self, cx: &mut Context<'_>) -> Option<PingData> {
        let ping = self
            .inbound
            .own_ping
            .take_if(|_| self.next_pong <= Instant::now() || self.pong_alarm.has_passed(Some(self.next_pong), cx))?;
        self.next_pong = Instant::now() + PONG_PAUSE;
        Some(ping)
    }

    fn poll_write_some(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let written = ready!(Pin::new(&mut self.io).poll_write(cx, self.output.bytes()))?;
        self.output.consume(written);
        self.unflushed = true;
        Poll::Ready(if written == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(()) })
    }
}

fn has_payload(mut written: &[u8]) -> bool {
    while let Some(head) = Head::read(written) {
        if matches!(head.kind, frames::DATA | frames::HEADERS) {
            return true;
        }
        written = written.get(frames::HEAD + head.length..).unwrap_or_default();
    }
    false
}

impl AsyncRead for Leg {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.0.borrow_mut();
        let is_quiet = || state.payload_sent_at.is_none_or(|sent| sent.elapsed() > PING_AFTER_DATA);
        let before = buf.filled().len();
        loop {
            let taken = state.inbound.filter(state.io.input.bytes(), buf, is_quiet)?;
            state.io.input.consume(taken);
            if buf.filled().len() > before {
                return Poll::Ready(Ok(()));
            } else if std::mem::take(&mut state.has_read_much) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            match ready!(state.io.poll_fill(cx))? {
                0 => return Poll::Ready(Ok(())),
                length => state.has_read_much = length >= LARGE_READ,
            }
        }
    }
}

impl AsyncWrite for Leg {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.borrow_mut();
        state.between_frames = false;
        let offered: usize = bufs.iter().map(|buf| buf.len()).sum();
        while state.output.room() < offered && !state.output.is_empty() {
            let written = state.poll_write_some(cx);
            state.h2_awaits_room = written.is_pending();
            ready!(written)?;
        }
        if bufs.len() > 1 || bufs.first().is_some_and(|first| has_payload(first)) {
            state.payload_sent_at = Some(Instant::now());
        }
        let room = state.output.room();
        for buf in bufs {
            let length = buf.len().min(state.output.room());
            state.output.push(&buf[..length]);
        }
        Poll::Ready(Ok(offered.min(room)))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.borrow_mut().between_frames = true;
        Poll::Ready(Ok(()))
    }

    /// The relay closes a leg itself, once the other has had its say.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
