//! The process that gives a program the surroundings of a pod, and then stays as its parent.
//!
//! Its stdin is a channel to the lab. It first sends there the socket on which the program reaches the API, or else what
//! went wrong. Later it sends a new socket for each byte that comes, with which the lab can reach the program's ports.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod root;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;

#[cfg(target_os = "linux")]
pub use linux::{receive_sockets, run};
use serde::{Deserialize, Serialize};
#[cfg(not(target_os = "linux"))]
pub use unsupported::{receive_sockets, run};

/// The hidden subcommand that calls [`run`].
pub const COMMAND: &str = "pod-sandbox";
pub const NEEDS_LINUX: &str =
    "running a program as in a pod needs Linux; without `serviceAccount` and `deployment`, it runs as a plain process";

#[derive(Serialize, Deserialize)]
pub struct SandboxConfig {
    pub hostname: String,
    pub address: Ipv4Addr,
    pub api: SocketAddrV4,
    /// An empty folder.
    pub root: PathBuf,
    pub mounts: Vec<Mount>,
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Mount {
    pub target: PathBuf,
    /// Without one, the folder keeps the machine's entries, and the program can add files that nobody else sees.
    pub source: Option<PathBuf>,
}
