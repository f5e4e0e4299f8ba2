//! A TCP socket whose bytes a partition can stop. It lies below TLS, so handshakes and pings stop too.

use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpSocket, TcpStream};

use super::{Stream, Transport};
use crate::proxy::connection_faults::ConnectionFaults;
use crate::proxy::endpoint::Endpoint;
use crate::proxy::flow::Flow;

/// As Go's listeners and dialers have it, so that a host which vanished is noticed about as soon.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// The packet mark that interception leaves alone. It has none of the bits that kube-proxy, Calico or Cilium use.
pub const OWN_MARK: u32 = 0x6b;
/// For the whole process, since a rule that intercepts is for the whole host.
static IS_MARKING: AtomicBool = AtomicBool::new(false);

pub fn mark_own_connections() {
    IS_MARKING.store(true, Ordering::Release);
}

async fn connect_to(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if IS_MARKING.load(Ordering::Acquire) {
        #[cfg(target_os = "linux")]
        SockRef::from(&socket).set_mark(OWN_MARK)?;
    }
    socket.connect(address).await
}

enum Carrier {
    Tcp(TcpStream),
    /// TLS to a forward proxy. Partitions act on the socket inside it.
    Tunnel(Box<Transport>),
}

pub struct Socket {
    carrier: Carrier,
    faults: Option<Rc<ConnectionFaults>>,
    reads: Flow,
    writes: Flow,
}

impl Socket {
    pub fn accepted(stream: TcpStream, faults: Option<Rc<ConnectionFaults>>) -> Self {
        Self::new(stream, faults, Flow::Request, Flow::Response)
    }

    /// An upstream's, inside TLS to a forward proxy.
    pub fn tunneled(tls: Transport) -> Self {
        Self { carrier: Carrier::Tunnel(Box::new(tls)), faults: None, reads: Flow::Response, writes: Flow::Request }
    }

    pub async fn connect_directly(endpoint: &Endpoint, faults: Option<Rc<ConnectionFaults>>) -> io::Result<Self> {
        let mut failure = io::Error::other("the name has no address");
        for address in tokio::net::lookup_host((endpoint.host(), endpoint.port())).await? {
            match connect_to(address).await {
                Ok(stream) => return Ok(Self::new(stream, faults, Flow::Response, Flow::Request)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn new(stream: TcpStream, faults: Option<Rc<ConnectionFaults>>, reads: Flow, writes: Flow) -> Self {
        // These fail only if the peer has gone already, which the first read then shows.
        stream.set_nodelay(true).ok();
        SockRef::from(&stream)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 2))
            .ok();
        Self { carrier: Carrier::Tcp(stream), faults, reads, writes }
    }

    /// Where the other side sees it come from, unless a forward proxy is between.
    pub fn local_ip(&self) -> Option<IpAddr> {
        let Carrier::Tcp(stream) = &self.carrier else { return None };
        Some(stream.local_addr().ok()?.ip().to_canonical())
    }

    fn passable(&mut self, flow: Flow) -> Poll<Pin<&mut dyn Stream>> {
        let is_cut = self.faults.as_ref().is_some_and(|faults| faults.is_cut(flow));
        match &mut self.carrier {
            _ if is_cut => Poll::Pending,
            Carrier::Tcp(stream) => Poll::Ready(Pin::new(stream)),
            Carrier::Tunnel(tls) => Poll::Ready(Pin::new(&mut **tls)),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Carrier::Tcp(stream) = &self.carrier
            && self.faults.as_ref().is_some_and(|faults| faults.is_severed())
        {
            SockRef::from(stream).set_linger(Some(Duration::ZERO)).ok();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.passable(this.reads)).poll_read(cx, buf)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        ready!(this.passable(this.writes)).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        ready!(this.passable(this.writes)).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.get_mut().carrier {
            Carrier::Tcp(_) => Poll::Ready(Ok(())),
            Carrier::Tunnel(tls) => Pin::new(&mut **tls).poll_flush(cx),
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.passable(this.writes)).poll_shutdown(cx)
    }
}
