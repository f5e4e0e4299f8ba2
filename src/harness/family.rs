//! All processes that descend from one command, also those that left its process group.
//!
//! They are known by a variable that only this command was given, and that each passes on to its children.

use std::fs;
use std::io;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::time::Instant;

use crate::lab::watchdog;

const POLL_PERIOD: Duration = Duration::from_millis(25);
/// The second round is for what was forked during the first.
const SWEEP: &str = r#"for round in 1 2; do for file in $(grep -slz "^$1=" /proc/[0-9]*/environ); do
    file=${file#/proc/}; kill -s KILL "${file%/*}"; done; done"#;

/// Dropping it kills them all, and so does the death of kubefault.
pub struct Family {
    mark: String,
    watchdog: Child,
}

impl Family {
    pub fn found(command: &mut Command) -> io::Result<Self> {
        // In the name, so that a run inside a run has both marks.
        let mark = format!("KUBEFAULT_RUN_{:016X}", rand::random::<u64>());
        command.env(&mark, "1");
        Ok(Self { watchdog: watchdog(SWEEP, Path::new(&mark))?, mark })
    }

    fn has(&self, pid: Pid) -> bool {
        fs::read(format!("/proc/{pid}/environ"))
            .is_ok_and(|all| all.split(|byte| *byte == 0).any(|variable| variable.starts_with(self.mark.as_bytes())))
    }

    fn members(&self) -> impl Iterator<Item = Pid> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
            .filter(|pid| self.has(*pid))
    }

    pub fn signal(&self, signal: Signal) {
        for pid in self.members() {
            // Asked again once the process is held, since its id could have gone to another.
            if let Some(process) = pidfd_open(pid, PidfdFlags::empty()).ok().filter(|_| self.has(pid)) {
                pidfd_send_signal(process, signal).ok();
            }
        }
    }

    /// Waits for all to end, and returns the names of those that have not.
    pub async fn survivors_after(&self, patience: Duration) -> Vec<String> {
        let deadline = Instant::now() + patience;
        while self.members().next().is_some() && Instant::now() < deadline {
            tokio::time::sleep(POLL_PERIOD).await;
        }
        let name = |pid| Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/comm")).ok()?).trim().to_owned());
        self.members().filter_map(name).collect()
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        // Waiting closes its pipe, which starts the sweep.
        self.watchdog.wait().ok();
    }
}
