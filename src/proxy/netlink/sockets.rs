//! This host's TCP connections and their owners, by sock_diag(7).

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use super::{Netlink, message};
use crate::proxy::address::canonical;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;
const ESTABLISHED: u32 = 1 << 1;
const ANY_COOKIE: [u8; 8] = [0xff; 8];

/// The kernel's `inet_diag_sockid`: both ports, both addresses, an interface and a cookie.
type Id = [u8; 48];

pub struct Connection {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// 0 while no process holds it: before it is accepted, and after it is closed.
    pub inode: u32,
    uid: u32,
    family: u8,
    id: Id,
}

impl Connection {
    /// Whether it is held by root, or by the user that kubefault runs as.
    pub fn is_of_own_user(&self) -> bool {
        // The kernel gives uid 0 for a socket that has been closed.
        self.inode != 0 && [0, rustix::process::geteuid().as_raw()].contains(&self.uid)
    }
}

pub struct Sockets(Netlink);

fn request(kind: u16, flags: i32, family: u8, id: &Id) -> Vec<u8> {
    message(kind, flags, &[&[family, libc::IPPROTO_TCP as u8, 0, 0][..], &ESTABLISHED.to_ne_bytes(), id].concat())
}

/// An `inet_diag_msg`.
fn read(answer: &[u8]) -> Option<Connection> {
    let (&[family, ..], rest) = answer.split_first_chunk::<4>()?;
    let (&id, rest) = rest.split_first_chunk::<48>()?;
    let end = |port: usize, address: usize| {
        let ip = match i32::from(family) {
            libc::AF_INET => IpAddr::from(*id[address..].first_chunk::<4>()?),
            _ => IpAddr::from(*id[address..].first_chunk::<16>()?).to_canonical(),
        };
        Some(SocketAddr::new(ip, u16::from_be_bytes([id[port], id[port + 1]])))
    };
    let number = |offset: usize| Some(u32::from_ne_bytes(*rest.get(offset..)?.first_chunk()?));
    Some(Connection { local: end(0, 4)?, remote: end(2, 20)?, uid: number(12)?, inode: number(16)?, family, id })
}

fn id_of(local: SocketAddr, remote: SocketAddr) -> Id {
    let mut id = [0; 48];
    for (end, port, address) in [(local, 0, 4), (remote, 2, 20)] {
        id[port..port + 2].copy_from_slice(&end.port().to_be_bytes());
        match end.ip() {
            IpAddr::V4(ip) => id[address..address + 4].copy_from_slice(&ip.octets()),
            IpAddr::V6(ip) => id[address..address + 16].copy_from_slice(&ip.octets()),
        }
    }
    id[40..].copy_from_slice(&ANY_COOKIE);
    id
}

impl Sockets {
    pub fn open() -> io::Result<Self> {
        Netlink::open(rustix::net::netlink::SOCK_DIAG).map(Self)
    }

    /// Of those that are established.
    pub fn find(&self, is_wanted: impl Fn(&Connection) -> bool) -> io::Result<Vec<Connection>> {
        let mut found = Vec::new();
        for family in [libc::AF_INET, libc::AF_INET6] {
            let dump = request(SOCK_DIAG_BY_FAMILY, libc::NLM_F_DUMP, family as u8, &[0; 48]);
            self.0.ask(&dump, 1, |answer| found.extend(read(answer).filter(&is_wanted)))?;
        }
        Ok(found)
    }

    /// The socket with just these ends, in any state.
    fn get(&self, local: SocketAddr, remote: SocketAddr) -> io::Result<Option<Connection>> {
        let local = canonical(local);
        let remote = canonical(remote);
        let family = if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let lookup = request(SOCK_DIAG_BY_FAMILY, libc::NLM_F_ACK, family as u8, &id_of(local, remote));
        let mut found = None;
        match self.0.ask(&lookup, 1, |answer| found = read(answer)) {
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok(None),
            // For lack of a connection, the kernel answers with a socket that listens on that port.
            asked => asked.map(|()| found.filter(|found| found.remote == remote)),
        }
    }

    /// Whether the client at `source`, which dialed `destination`, is root or kubefault's own user on this host.
    /// It never waits, but the same method for macOS does.
    pub async fn is_own_user(&self, source: SocketAddr, destination: SocketAddr) -> io::Result<bool> {
        Ok(self.get(source, destination)?.is_some_and(|client| client.is_of_own_user()))
    }

    /// Both of its ends see an error. One that has ended meanwhile is none.
    pub fn reset(&self, connection: &Connection) -> io::Result<()> {
        match self.0.ask(&request(SOCK_DESTROY, libc::NLM_F_ACK, connection.family, &connection.id), 1, |_| {}) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => Ok(()),
            done => done,
        }
    }
}

/// Those of this process's sockets.
pub fn own_inodes() -> io::Result<HashSet<u32>> {
    let descriptors = std::fs::read_dir("/proc/self/fd")?.flatten();
    let files = descriptors.filter_map(|descriptor| descriptor.path().metadata().ok());
    Ok(files.filter(|file| file.file_type().is_socket()).map(|file| file.ino() as u32).collect())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[tokio::test]
    async fn a_client_has_an_owner_only_while_it_holds_its_socket() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let destination = server.local_addr().unwrap();
        let client = TcpStream::connect(destination).unwrap();
        let (_accepted, source) = server.accept().unwrap();
        let sockets = Sockets::open().unwrap();
        assert!(sockets.is_own_user(source, destination).await.unwrap());
        client.shutdown(std::net::Shutdown::Write).unwrap();
        assert!(sockets.is_own_user(source, destination).await.unwrap());
        drop(client);
        assert!(!sockets.is_own_user(source, destination).await.unwrap());
        assert!(!sockets.is_own_user(destination, "127.0.0.1:1".parse().unwrap()).await.unwrap());
    }
}
