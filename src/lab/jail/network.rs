//! The inside of a jail's network namespace: loopback, one more address on it, and two listening sockets.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::addr::SocketAddrArg;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, bind, listen, socket_with};

use super::{API_PORT, RUNTIME_SOCKET};

/// The index of `lo` in every network namespace.
const LOOPBACK: u32 = 1;
const NETLINK_HEADER: usize = 16;

pub struct Network {
    /// For rtnetlink(7), built before the fork.
    requests: [Vec<u8>; 2],
    runtime: SocketAddrUnix,
}

fn request(kind: u16, flags: i32, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags) as u16;
    let length = (NETLINK_HEADER + body.len()) as u32;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat()
}

fn listening(family: AddressFamily, address: &impl SocketAddrArg) -> Result<OwnedFd> {
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    bind(&socket, address).and_then(|()| listen(&socket, 128)).map(|()| socket)
}

impl Network {
    pub fn prepare(address: Ipv4Addr) -> io::Result<Self> {
        let index = LOOPBACK.to_ne_bytes();
        let up = (libc::IFF_UP as u32).to_ne_bytes();
        let link_up = request(libc::RTM_NEWLINK, 0, &[&[0; 4], &index, &up, &up]);
        let local = [&8u16.to_ne_bytes()[..], &libc::IFA_LOCAL.to_ne_bytes(), &address.octets()].concat();
        let add_address =
            request(libc::RTM_NEWADDR, libc::NLM_F_CREATE, &[&[libc::AF_INET as u8, 32, 0, 0], &index, &local]);
        Ok(Self { requests: [link_up, add_address], runtime: SocketAddrUnix::new(RUNTIME_SOCKET)? })
    }

    /// Gives the sockets for the API and for the container runtime.
    pub fn set_up(&self) -> Result<[OwnedFd; 2]> {
        let kernel = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        for request in &self.requests {
            let mut answer = [0; NETLINK_HEADER + 4];
            rustix::io::write(&kernel, request)?;
            rustix::io::read(&kernel, &mut answer)?;
            let [.., a, b, c, d] = answer;
            if let negated @ ..0 = i32::from_ne_bytes([a, b, c, d]) {
                return Err(Errno::from_raw_os_error(-negated));
            }
        }
        let api = listening(AddressFamily::INET, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, API_PORT))?;
        Ok([api, listening(AddressFamily::UNIX, &self.runtime)?])
    }
}
