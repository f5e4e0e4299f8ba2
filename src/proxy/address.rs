//! One spelling for each socket address.

use std::net::SocketAddr;

/// Without an IPv6 scope, and with a mapped IPv4 address as itself.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
