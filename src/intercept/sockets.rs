//! This host's open TCP connections, by sock_diag(7).

use std::io;
use std::net::{IpAddr, SocketAddr};

use super::netlink::{Netlink, message};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;
const ESTABLISHED: u32 = 1 << 1;

/// The kernel's `inet_diag_sockid`: both ports, both addresses, an interface and a cookie.
type Id = [u8; 48];

pub struct Connection {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    family: u8,
    id: Id,
}

pub struct Sockets(Netlink);

fn request(kind: u16, flags: i32, family: u8, id: &Id) -> Vec<u8> {
    message(kind, flags, &[&[family, libc::IPPROTO_TCP as u8, 0, 0][..], &ESTABLISHED.to_ne_bytes(), id].concat())
}

fn read(answer: &[u8]) -> Option<Connection> {
    let (&[family, ..], rest) = answer.split_first_chunk::<4>()?;
    let id: Id = *rest.first_chunk()?;
    let end = |port: usize, address: usize| {
        let ip = match i32::from(family) {
            libc::AF_INET => IpAddr::from(*id[address..].first_chunk::<4>()?),
            _ => IpAddr::from(*id[address..].first_chunk::<16>()?).to_canonical(),
        };
        Some(SocketAddr::new(ip, u16::from_be_bytes([id[port], id[port + 1]])))
    };
    Some(Connection { local: end(0, 4)?, remote: end(2, 20)?, family, id })
}

impl Sockets {
    pub fn open() -> io::Result<Self> {
        Netlink::open(rustix::net::netlink::SOCK_DIAG).map(Self)
    }

    pub fn find(&self, is_wanted: impl Fn(&Connection) -> bool) -> io::Result<Vec<Connection>> {
        let mut found = Vec::new();
        for family in [libc::AF_INET, libc::AF_INET6] {
            let dump = request(SOCK_DIAG_BY_FAMILY, libc::NLM_F_DUMP, family as u8, &[0; 48]);
            self.0.ask(&dump, 1, |answer| found.extend(read(answer).filter(&is_wanted)))?;
        }
        Ok(found)
    }

    /// Both of its ends see an error. One that has ended meanwhile is none.
    pub fn reset(&self, connection: &Connection) -> io::Result<()> {
        match self.0.ask(&request(SOCK_DESTROY, libc::NLM_F_ACK, connection.family, &connection.id), 1, |_| {}) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => Ok(()),
            done => done,
        }
    }
}
