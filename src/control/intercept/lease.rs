//! The kernel steers only while the proxy renews a lease, so that a frozen proxy is taken out without its help.
//!
//! A datagram renews it. A change to the table would do too, but would make kube-proxy's own updates start over.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use socket2::SockRef;

use crate::proxy::OWN_MARK;

pub const LEASE_DURATION: Duration = Duration::from_secs(5);
pub const RENEW_PERIOD: Duration = Duration::from_millis(500);

pub struct Lease {
    /// It sends to itself.
    socket: UdpSocket,
    pub address: SocketAddr,
    renewed_at: Cell<Option<Instant>>,
}

impl Lease {
    pub fn new(target: SocketAddr) -> io::Result<Self> {
        let loopback: IpAddr = if target.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        let socket = UdpSocket::bind((loopback, 0))?;
        let address = socket.local_addr()?;
        SockRef::from(&socket).set_mark(OWN_MARK)?;
        socket.connect(address)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, address, renewed_at: Cell::new(None) })
    }

    /// False if it has expired, which is for good.
    pub fn renew(&self) -> bool {
        let now = Instant::now();
        if self.renewed_at.get().is_some_and(|earlier| now - earlier >= LEASE_DURATION) {
            return false;
        }
        self.renewed_at.set(Some(now));
        // A firewall may drop it, but only after it has done its work.
        self.socket.send(&[]).ok();
        while self.socket.recv(&mut []).is_ok() {}
        true
    }
}
