//! Enters Linux namespaces without root, and hands sockets out of them.
//!
//! A kubelet's jail does this between fork and exec, so after the preparations nothing here allocates.

use std::ffi::CStr;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, Result};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::net::addr::SocketAddrArg;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketFlags, SocketType, bind, listen, recvmsg, sendmsg, socket_with,
};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// The index of `lo` in every network namespace.
const LOOPBACK: u32 = 1;
const NETLINK_HEADER: usize = 16;

pub struct Namespaces {
    uid_map: String,
    gid_map: String,
    hostname: String,
    /// For rtnetlink(7).
    network_requests: Vec<Vec<u8>>,
}

fn request(kind: u16, flags: i32, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags) as u16;
    let length = (NETLINK_HEADER + body.len()) as u32;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat()
}

fn unshare(namespaces: UnshareFlags) -> Result<()> {
    #[allow(unsafe_code, reason = "a system call")]
    // SAFETY: only unsharing the table of descriptors can break an invariant, and that is left out.
    unsafe {
        unshare_unsafe(namespaces - UnshareFlags::FILES)
    }
}

impl Namespaces {
    /// Each pair is a user's id and a group's. The network will be loopback, with these addresses too.
    pub fn prepare(inside: [u32; 2], outside: [u32; 2], hostname: &str, addresses: &[Ipv4Addr]) -> Self {
        let [uid_map, gid_map] = [0, 1].map(|index| format!("{} {} 1", inside[index], outside[index]));
        let index = LOOPBACK.to_ne_bytes();
        let up = (libc::IFF_UP as u32).to_ne_bytes();
        let link_up = request(libc::RTM_NEWLINK, 0, &[&[0; 4], &index, &up, &up]);
        let add = |address: &Ipv4Addr| {
            let local = [&8u16.to_ne_bytes()[..], &libc::IFA_LOCAL.to_ne_bytes(), &address.octets()].concat();
            request(libc::RTM_NEWADDR, libc::NLM_F_CREATE, &[&[libc::AF_INET as u8, 32, 0, 0], &index, &local])
        };
        let network_requests = [link_up].into_iter().chain(addresses.iter().map(add)).collect();
        Self { uid_map, gid_map, hostname: hostname.chars().take(63).collect(), network_requests }
    }

    /// Gives the process its own users, mounts, network, host name and IPC, and what `more` names. It must have one thread.
    pub fn enter(&self, more: UnshareFlags) -> Result<()> {
        let own = UnshareFlags::NEWUSER
            | UnshareFlags::NEWNS
            | UnshareFlags::NEWNET
            | UnshareFlags::NEWUTS
            | UnshareFlags::NEWIPC;
        unshare(own | more)?;
        self.map_ids()?;
        mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        rustix::system::sethostname(self.hostname.as_bytes())
    }

    /// Gives the process its own host name, and its own users only if it needs them for that.
    pub fn enter_only_uts(&self) -> Result<()> {
        if unshare(UnshareFlags::NEWUTS).is_err() {
            unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWUTS)?;
            self.map_ids()?;
        }
        rustix::system::sethostname(self.hostname.as_bytes())
    }

    fn map_ids(&self) -> Result<()> {
        for (file, text) in [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", &self.uid_map),
            (c"/proc/self/gid_map", &self.gid_map),
        ] {
            rustix::io::write(open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, text.as_bytes())?;
        }
        Ok(())
    }

    pub fn set_up_network(&self) -> Result<()> {
        let kernel = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        for request in &self.network_requests {
            let mut answer = [0; NETLINK_HEADER + 4];
            rustix::io::write(&kernel, request)?;
            rustix::io::read(&kernel, &mut answer)?;
            let [.., a, b, c, d] = answer;
            if let negated @ ..0 = i32::from_ne_bytes([a, b, c, d]) {
                return Err(Errno::from_raw_os_error(-negated));
            }
        }
        Ok(())
    }
}

pub fn stream_socket(family: AddressFamily) -> Result<OwnedFd> {
    socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

pub fn listening(family: AddressFamily, address: &impl SocketAddrArg) -> Result<OwnedFd> {
    let socket = stream_socket(family)?;
    bind(&socket, address).and_then(|()| listen(&socket, 128)).map(|()| socket)
}

/// Up to two. A socket stays in the network in which it was made.
pub fn send_sockets(channel: impl AsFd, message: &[u8], sockets: &[BorrowedFd]) -> Result<()> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut attached = SendAncillaryBuffer::new(&mut room);
    attached.push(SendAncillaryMessage::ScmRights(sockets));
    sendmsg(channel, &[IoSlice::new(message)], &mut attached, SendFlags::NOSIGNAL).map(drop)
}

/// Also gives the length of the message.
pub fn receive_sockets(channel: impl AsFd, message: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut attached = RecvAncillaryBuffer::new(&mut room);
    let received = recvmsg(channel, &mut [IoSliceMut::new(message)], &mut attached, RecvFlags::CMSG_CLOEXEC)?;
    let sockets = attached.drain().flat_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => descriptors.collect(),
        _ => Vec::new(),
    });
    Ok((received.bytes, sockets.collect()))
}

/// For a mount and all below it.
pub fn make_read_only(mount: &CStr) -> Result<()> {
    // The kernel's `mount_attr`: flags to set, flags to clear, propagation, user namespace.
    let change: [u64; 4] = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
    #[allow(unsafe_code, reason = "rustix lacks this system call")]
    // SAFETY: the path and the structure outlive the call, which only reads them.
    let outcome = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            mount.as_ptr(),
            libc::AT_RECURSIVE,
            change.as_ptr(),
            size_of_val(&change),
        )
    };
    if outcome == 0 { Ok(()) } else { Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::INVAL)) }
}
