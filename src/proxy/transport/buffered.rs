//! A transport with large reads, whose next bytes can be looked at before they are taken.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Transport;
use super::pool::Buffer;

pub const CLOSING_LIMIT: Duration = Duration::from_secs(5);

pub struct Buffered {
    pub transport: Transport,
    pub input: Buffer,
    is_shut: bool,
}

impl Buffered {
    pub fn new(transport: Transport) -> Self {
        Self { transport, input: Buffer::default(), is_shut: false }
    }

    /// Reads once, and returns how many bytes that gave. 0 is the end, or a full buffer.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.input.poll_read_from(cx, &mut self.transport)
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
        tokio::time::timeout(CLOSING_LIMIT, poll_fn(|cx| self.poll_close(cx))).await.ok();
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
        Pin::new(&mut self.transport).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }
}
