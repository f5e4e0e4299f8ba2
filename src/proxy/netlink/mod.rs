//! Just enough of netlink(7) for nftables and socket diagnostics.

pub mod sockets;

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, socket_with};

const HEADER: usize = 16;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Netlink(OwnedFd);

pub fn message(kind: u16, flags: i32, body: &[u8]) -> Vec<u8> {
    let length = (HEADER + body.len()) as u32;
    let flags = (libc::NLM_F_REQUEST | flags) as u16;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let padding = &[0; 3][..value.len().next_multiple_of(4) - value.len()];
    [&(4 + value.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value, padding].concat()
}

pub fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, &attributes.concat())
}

impl Netlink {
    pub fn open(protocol: Protocol) -> io::Result<Self> {
        let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(protocol))?;
        set_socket_timeout(&socket, Timeout::Recv, Some(ANSWER_TIMEOUT))?;
        Ok(Self(socket))
    }

    /// Returns at the first error, or once that many requests have been answered. `visit` gets the bodies of a dump.
    pub fn ask(&self, messages: &[u8], mut requests: usize, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        rustix::io::write(&self.0, messages)?;
        let mut buffer = vec![0; 64 << 10];
        while requests > 0 {
            let length = rustix::io::retry_on_intr(|| rustix::io::read(&self.0, &mut buffer[..]))?;
            let mut rest = &buffer[..length];
            while let Some([a, b, c, d, e, f, ..]) = rest.first_chunk::<HEADER>().copied() {
                let length = u32::from_ne_bytes([a, b, c, d]) as usize;
                let kind = i32::from(u16::from_ne_bytes([e, f]));
                let body = rest.get(HEADER..length).ok_or(io::ErrorKind::InvalidData)?;
                match (kind, body.first_chunk().copied().map_or(0, i32::from_ne_bytes)) {
                    (libc::NLMSG_ERROR | libc::NLMSG_DONE, negated @ ..0) => {
                        return Err(io::Error::from_raw_os_error(-negated));
                    }
                    (libc::NLMSG_ERROR | libc::NLMSG_DONE, _) => requests = requests.saturating_sub(1),
                    _ => visit(body),
                }
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
        Ok(())
    }
}
