//! What a child does between fork and exec. Nothing here may allocate or take a lock.

use std::ffi::CStr;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use rustix::fs::{Mode, mkdir};
use rustix::io::{Errno, Result};
use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::net::{AddressFamily, SocketAddrUnix};
use rustix::process::{DumpableBehavior, Gid, Uid, chdir, getegid, geteuid, set_dumpable_behavior};
use rustix::thread::{UnshareFlags, set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::{API_PORT, JailConfig, RUNTIME_SOCKET};
use crate::lab::namespaces::{Namespaces, listening, make_read_only, send_sockets};
use crate::rules::model::words;

const NOBODY: u32 = 65534;

/// Files that stand in for the settings which a kubelet demands, so that it sees no need to change them.
pub const SYSCTLS: [(&CStr, &CStr, &str); 6] = [
    (c"/proc/sys/vm/overcommit_memory", c"/run/node/overcommit_memory", "1"),
    (c"/proc/sys/vm/panic_on_oom", c"/run/node/panic_on_oom", "0"),
    (c"/proc/sys/kernel/panic", c"/run/node/panic", "10"),
    (c"/proc/sys/kernel/panic_on_oops", c"/run/node/panic_on_oops", "1"),
    (c"/proc/sys/kernel/keys/root_maxkeys", c"/run/node/root_maxkeys", "1000000"),
    (c"/proc/sys/kernel/keys/root_maxbytes", c"/run/node/root_maxbytes", "25000000"),
];

words! {
    pub enum Step {
        DropRoot = "change to the user nobody",
        Unshare = "make a user namespace",
        ReadOnly = "make its mounts read-only, which needs Linux 5.12",
        Mount = "mount file systems in a user namespace",
        Network = "set up a network namespace",
    }
}

pub struct JailSetup {
    drops_root: bool,
    has_own_cgroups: bool,
    namespaces: Namespaces,
    runtime: SocketAddrUnix,
    channel: UnixDatagram,
}

impl JailSetup {
    pub fn prepare(confines: &JailConfig, channel: UnixDatagram) -> io::Result<Self> {
        let drops_root = geteuid().is_root();
        let outside = if drops_root { [NOBODY; 2] } else { [geteuid().as_raw(), getegid().as_raw()] };
        let namespaces = Namespaces::prepare([0; 2], outside, confines.hostname, &[confines.address]);
        let runtime = SocketAddrUnix::new(RUNTIME_SOCKET)?;
        Ok(Self { drops_root, has_own_cgroups: confines.has_own_cgroups, namespaces, runtime, channel })
    }

    /// Tells the parent its sockets, or else the step that failed.
    pub fn enter(&self) -> io::Result<()> {
        let tell = |step: Step| move |error: Errno| self.channel.send(&[step as u8]).err().unwrap_or(error.into());
        self.drop_root().map_err(tell(Step::DropRoot))?;
        self.namespaces.enter(UnshareFlags::NEWCGROUP).map_err(tell(Step::Unshare))?;
        make_read_only(c"/").map_err(tell(Step::ReadOnly))?;
        self.mount().map_err(tell(Step::Mount))?;
        let sockets = self.listen().map_err(tell(Step::Network))?;
        Ok(send_sockets(&self.channel, &[u8::MAX], &sockets.each_ref().map(AsFd::as_fd))?)
    }

    /// It has to come before the user namespace. After it, the machine's sysctls would still be root's to write.
    fn drop_root(&self) -> Result<()> {
        if self.drops_root {
            let uid = Uid::from_raw(NOBODY);
            let gid = Gid::from_raw(NOBODY);
            set_thread_groups(&[])?;
            set_thread_res_gid(gid, gid, gid)?;
            set_thread_res_uid(uid, uid, uid)?;
        }
        // Otherwise its own files in /proc stay root's.
        set_dumpable_behavior(DumpableBehavior::Dumpable)
    }

    fn mount(&self) -> Result<()> {
        let if_it_exists =
            |mounted: Result<()>| mounted.or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error) });
        // This also hides the sockets of the machine's daemons.
        for folder in [c"/run", c"/var/lib", c"/var/log", c"/tmp"] {
            if_it_exists(mount(
                c"tmpfs",
                folder,
                c"tmpfs",
                MountFlags::NOSUID | MountFlags::NODEV,
                c"mode=755,size=256m",
            ))?;
        }
        mkdir(c"/run/node", Mode::RWXU)?;
        mount_bind(c".", c"/run/node")?;
        chdir(c"/run/node")?;
        SYSCTLS.iter().try_for_each(|(real, stand_in, _)| if_it_exists(mount_bind(*stand_in, *real)))?;
        // A kubelet fails if it cannot open the kernel's log.
        if_it_exists(mount_bind(c"/dev/null", c"/dev/kmsg"))?;
        if self.has_own_cgroups {
            mount(c"cgroup2", c"/sys/fs/cgroup", c"cgroup2", MountFlags::RDONLY, None)?;
        }
        Ok(())
    }

    /// Gives the sockets for the API and for the container runtime.
    fn listen(&self) -> Result<[OwnedFd; 2]> {
        self.namespaces.set_up_network()?;
        let api = listening(AddressFamily::INET, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, API_PORT))?;
        Ok([api, listening(AddressFamily::UNIX, &self.runtime)?])
    }
}
