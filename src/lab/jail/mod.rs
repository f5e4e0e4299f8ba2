//! Confines a kubelet, which would otherwise set the machine's sysctls and cgroups, and look for a cloud.
//!
//! It gets namespaces of its own, sees every file system read-only, and has no network but two sockets that
//! are made inside and served from outside. If kubefault runs as root, the kubelet runs as nobody.

#[cfg(target_os = "linux")]
mod enter;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixListener;
use std::path::Path;

#[cfg(target_os = "linux")]
pub use linux::Jail;
#[cfg(not(target_os = "linux"))]
pub use unsupported::Jail;

use super::Process;

/// Where things are, seen from inside.
pub const HOME: &str = "/run/node";
pub const RUNTIME_SOCKET: &str = "/run/runtime.sock";
pub const API_PORT: u16 = 6443;

pub struct JailConfig<'a> {
    /// Its files are seen below [`HOME`].
    pub home: &'a Path,
    pub hostname: &'a str,
    /// A kubelet insists on an address beyond loopback. This one leads nowhere.
    pub address: Ipv4Addr,
    /// A new cgroup v2 tree, in place of a view of the machine's.
    pub has_own_cgroups: bool,
}

/// The listening sockets inside one run of the jail.
pub struct Sockets {
    pub api: TcpListener,
    pub runtime: UnixListener,
}

/// Runs a program once, in a jail with nothing in it.
pub fn spawn_bare(binary: &Path, arguments: &[&str], log: File) -> io::Result<Process> {
    let home = tempfile::tempdir()?;
    let confines = JailConfig {
        home: home.path(),
        hostname: "probe",
        address: Ipv4Addr::new(192, 0, 2, 254),
        has_own_cgroups: false,
    };
    let (jail, mut command) = Jail::around(binary, &confines)?;
    Ok(jail.spawn(command.args(arguments), log)?.0)
}

pub fn host_has_cgroups_v1() -> bool {
    fs::read_to_string("/proc/self/mountinfo").is_ok_and(|mounts| mounts.contains(" - cgroup "))
}
