//! Free ports for programs that cannot be asked to pick their own.

use std::fmt;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// On Linux, a socket that is bound and does not listen keeps the kernel from handing the port to anyone
/// else, while a server that names it can still take it.
pub struct Port {
    pub number: u16,
    _reservation: Option<Socket>,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        let number = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?.port();
        Ok(Self { number, _reservation: cfg!(target_os = "linux").then_some(socket) })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "127.0.0.1:{}", self.number)
    }
}
