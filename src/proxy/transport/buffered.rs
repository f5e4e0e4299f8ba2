//! A transport with large reads, whose next bytes can be looked at before they are taken.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Transport;
use super::pool::{BUFFER_SIZE, Buffer};
use crate::proxy::flow::Flow;
use crate::proxy::unread::Charge;

pub const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);
/// What the buffers on the way to a socket hold when that takes no more: those of both sides, and of TLS or HTTP/1.1.
const HELD_WHEN_BLOCKED: usize = 3 * BUFFER_SIZE;

pub struct Buffered {
    pub transport: Transport,
    pub input: Buffer,
    is_shut: bool,
    /// For the flow that it writes.
    charge: Charge,
}

impl Buffered {
    pub fn new(transport: Transport, charge: Charge) -> Self {
        Self { transport, input: Buffer::default(), is_shut: false, charge }
    }

    fn set_blocked(&mut self, is_blocked: bool) {
        self.charge.set(if is_blocked { HELD_WHEN_BLOCKED } else { 0 });
        if self.charge.flow == Flow::Response {
            self.charge.unread.set_client_blocked(is_blocked);
        }
    }

    /// Reads once, and returns how many bytes that gave. 0 is the end, or a full buffer.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let unread = &self.charge.unread;
        ready!(unread.poll_room(self.charge.flow.reversed(), cx));
        let length = ready!(self.input.poll_read_from(cx, &mut self.transport))?;
        unread.received.update(|received| received.saturating_add(length));
        Poll::Ready(Ok(length))
    }

    /// Whether more bytes came.
    pub async fn fill(&mut self) -> bool {
        self.input.room() > 0 && matches!(poll_fn(|cx| self.poll_fill(cx)).await, Ok(1..))
    }

    /// Ends our side, and reads to the end: closing on unread bytes would reset the connection and lose some.
    pub fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_shut && ready!(Pin::new(&mut *self).poll_shutdown(cx)).is_err() {
            return Poll::Ready(());
        }
        self.is_shut = true;
        loop {
            self.input.consume(self.input.bytes().len());
            if !matches!(ready!(self.poll_fill(cx)), Ok(1..)) {
                return Poll::Ready(());
            }
        }
    }

    pub async fn close(&mut self) {
        tokio::time::timeout(CLOSING_TIMEOUT, poll_fn(|cx| self.poll_close(cx))).await.ok();
    }

    /// Ready when the peer has left. What it sends meanwhile is kept, as far as there is room.
    pub fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.input.room() > 0 {
            if !matches!(ready!(self.poll_fill(cx)), Ok(1..)) {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }
}

/// A late commit outlives its client, and its answer has to be read.
impl Drop for Buffered {
    fn drop(&mut self) {
        self.set_blocked(false);
    }
}

impl AsyncRead for Buffered {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.input.is_empty() {
            ready!(this.poll_fill(cx))?;
        }
        let length = this.input.bytes().len().min(buf.remaining());
        buf.put_slice(&this.input.bytes()[..length]);
        this.input.consume(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Buffered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.transport).poll_write(cx, buf);
        self.set_blocked(written.is_pending());
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }
}
