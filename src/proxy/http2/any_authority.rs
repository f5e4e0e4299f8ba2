//! The repair of `:authority`, for an HTTP/2 server other than the relay.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::uri::Authority;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::inbound::Inbound;
use super::repair::Repair;
use crate::proxy::transport::pool::Buffer;

pub fn with_any_authority(stream: impl AsyncRead + AsyncWrite) -> impl AsyncRead + AsyncWrite + Unpin {
    let (reader, writer) = tokio::io::split(stream);
    let inbound = Inbound::from_client(Repair::new(Authority::from_static("localhost")));
    tokio::io::join(Repairing { reader, inbound, input: Buffer::default() }, writer)
}

struct Repairing<R> {
    reader: R,
    inbound: Inbound,
    input: Buffer,
}

impl<R: AsyncRead + Unpin> AsyncRead for Repairing<R> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { reader, inbound, input } = self.get_mut();
        let before = buf.filled().len();
        loop {
            let taken = inbound.filter(input.bytes(), buf, || false)?;
            input.consume(taken);
            if buf.filled().len() > before || ready!(input.poll_read_from(cx, reader))? == 0 {
                return Poll::Ready(Ok(()));
            }
        }
    }
}
