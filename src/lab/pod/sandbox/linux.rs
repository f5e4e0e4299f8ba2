//! The sandbox, in namespaces.

use std::convert::Infallible;
use std::fs;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use rustix::net::AddressFamily;
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{SandboxConfig, root};
use crate::lab::Ending;
pub use crate::lab::namespaces::receive_sockets;
use crate::lab::namespaces::{Namespaces, listening, send_sockets, stream_socket};

const NEEDS_USER_NAMESPACES: &str = "It needs Linux 5.12 and unprivileged user namespaces, which a container's seccomp profile can forbid, and so can \
    the sysctls user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns";

/// Exits as the program does.
pub fn run(config: &Path) -> io::Result<Infallible> {
    let (mut program, api) = start(config).inspect_err(|error| {
        rustix::io::write(io::stdin(), error.to_string().as_bytes()).ok();
    })?;
    send_sockets(io::stdin(), &[0], &[api.as_fd()])?;
    drop(api);
    std::thread::spawn(hand_out_sockets);
    std::process::exit(Ending::from(program.wait()?).exit_code().unwrap_or(1))
}

fn start(config: &Path) -> io::Result<(Child, OwnedFd)> {
    let config: SandboxConfig = serde_json::from_slice(&fs::read(config)?)?;
    let api = enter(&config).map_err(|(step, error)| match error.kind() {
        io::ErrorKind::PermissionDenied
        | io::ErrorKind::StorageFull
        | io::ErrorKind::Unsupported
        | io::ErrorKind::InvalidInput => io::Error::other(format!(
            "this host cannot run a program as in a pod: it cannot {step}: {error}. {NEEDS_USER_NAMESPACES}"
        )),
        _ => io::Error::other(format!("cannot {step}: {error}")),
    })?;
    // They are sent to the whole group, and the program decides what comes of them.
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let (program, arguments) = config.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    Ok((Command::new(program).args(arguments).envs(config.env).stdin(Stdio::null()).spawn()?, api))
}

/// Gives the socket for the API, or the step that failed.
fn enter(config: &SandboxConfig) -> Result<OwnedFd, (&'static str, io::Error)> {
    let own = [geteuid().as_raw(), getegid().as_raw()];
    let namespaces = Namespaces::prepare(own, own, &config.hostname, &[*config.api.ip(), config.address]);
    namespaces.enter(UnshareFlags::empty()).map_err(|error| ("make a user namespace", error.into()))?;
    let api = namespaces.set_up_network().and_then(|()| listening(AddressFamily::INET, &config.api));
    let api = api.map_err(|error| ("set up a network namespace", error.into()))?;
    // As container runtimes do. Where /proc/sys is read-only, only a program with a low port will miss it.
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").ok();
    root::enter(&config.root, &config.mounts).map_err(|error| ("mount its volumes", error))?;
    Ok(api)
}

fn hand_out_sockets() -> io::Result<()> {
    loop {
        io::stdin().read_exact(&mut [0])?;
        send_sockets(io::stdin(), &[0], &[stream_socket(AddressFamily::INET)?.as_fd()])?;
    }
}
