//! The layers below HTTP: a socket that partitions act on, TLS or not, and a read buffer.

mod buffered;
pub mod pool;
mod socket;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

pub use buffered::{Buffered, CLOSING_TIMEOUT};
use rustls::pki_types::CertificateDer;
pub use socket::Socket;
#[cfg(target_os = "linux")]
pub use socket::{OWN_MARK, mark_own_connections};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alpn {
    Http1,
    Http2,
}

impl Alpn {
    pub fn name(self) -> &'static [u8] {
        match self {
            Self::Http1 => b"http/1.1",
            Self::Http2 => b"h2",
        }
    }
}

pub enum Transport {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

impl Transport {
    pub fn is_secure(&self) -> bool {
        matches!(self, Self::Tls(_))
    }

    pub fn alpn(&self) -> Option<Alpn> {
        let Self::Tls(tls) = self else { return None };
        let name = tls.get_ref().1.alpn_protocol()?;
        [Alpn::Http2, Alpn::Http1].into_iter().find(|alpn| alpn.name() == name)
    }

    pub fn peer_certificate(&self) -> Option<CertificateDer<'static>> {
        let Self::Tls(tls) = self else { return None };
        tls.get_ref().1.peer_certificates()?.first().cloned()
    }

    fn stream(self: Pin<&mut Self>) -> Pin<&mut dyn Stream> {
        Pin::new(match self.get_mut() {
            Self::Plain(socket) => socket,
            Self::Tls(tls) => &mut **tls,
        })
    }
}

impl AsyncRead for Transport {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        // HTTP has its own framing, so an end without TLS's goodbye is just an end.
        self.stream()
            .poll_read(cx, buf)
            .map(|read| read.or_else(|error| (error.kind() == io::ErrorKind::UnexpectedEof).then_some(()).ok_or(error)))
    }
}

impl AsyncWrite for Transport {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.stream().poll_write(cx, buf)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(cx)
    }
}
