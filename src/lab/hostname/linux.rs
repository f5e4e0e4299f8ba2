//! A host name, in a UTS namespace.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;

use crate::lab::namespaces::Namespaces;

/// Returns whether this host lets a process have one.
pub fn try_set(command: &mut Command, hostname: &str) -> bool {
    if !is_possible() {
        return false;
    }
    set(command, hostname);
    true
}

fn is_possible() -> bool {
    static IS_POSSIBLE: LazyLock<bool> = LazyLock::new(|| {
        let mut probe = Command::new("/bin/sh");
        set(probe.args(["-c", ":"]), "probe");
        probe.status().is_ok_and(|status| status.success())
    });
    *IS_POSSIBLE
}

fn set(command: &mut Command, hostname: &str) {
    let ids = [rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()];
    let namespaces = Namespaces::prepare(ids, ids, hostname, &[]);
    #[allow(unsafe_code, reason = "only a process with one thread can enter a user namespace")]
    // SAFETY: the closure makes only system calls, on data that was prepared before the fork.
    unsafe {
        command.pre_exec(move || namespaces.enter_only_uts().map_err(io::Error::from))
    };
}
