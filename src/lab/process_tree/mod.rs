//! All processes that descend from a command, also those that left its process group.
//!
//! They are known by a mark: a random number that each passes on to its children, in the name of a variable.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(target_os = "linux")))]
mod portable;

use std::io;
use std::process::Command;
use std::time::Duration;

#[cfg(target_os = "linux")]
use linux as system;
#[cfg(not(target_os = "linux"))]
use portable as system;
use rustix::process::Signal;
use tokio::time::Instant;

use super::process::Process;
use super::watchdog::Watchdog;

const POLL_PERIOD: Duration = Duration::from_millis(25);

/// Dropping it kills them all, and so does the death of kubefault.
pub struct ProcessTree {
    mark: u64,
    _watchdog: Watchdog,
}

/// The number is in the name, so that a run inside a run has both marks.
fn variable(mark: u64) -> String {
    format!("KUBEFAULT_RUN_{mark}")
}

impl ProcessTree {
    pub fn new() -> io::Result<Self> {
        // On Linux it is also a resource limit: far above any real one, and below "unlimited".
        let mark = rand::random_range(1 << 61..1 << 62);
        // The second round is for what was forked during the first.
        let sweep = format!("for round in 1 2; do {}; done", system::KILL_MARKED);
        Ok(Self { mark, _watchdog: Watchdog::start(&sweep, mark.to_string())? })
    }

    pub fn include(&self, command: &mut Command) {
        command.env(variable(self.mark), "1");
        #[cfg(target_os = "linux")]
        linux::mark_by_limit(command, self.mark);
    }

    pub fn signal(&self, signal: Signal) {
        system::marked(self.mark).for_each(|(pid, _)| system::signal(pid, self.mark, signal));
    }

    /// For a process that has had the signal already: many programs take a second one as an order to exit at once.
    pub fn signal_outside(&self, process: &Process, signal: Signal) {
        let outside = system::marked(self.mark).filter(|(pid, _)| !process.reaches(*pid));
        outside.for_each(|(pid, _)| system::signal(pid, self.mark, signal));
    }

    /// Waits for all to end, and returns the names of those that have not.
    pub async fn survivors_after(&self, patience: Duration) -> Vec<String> {
        let deadline = Instant::now() + patience;
        while system::marked(self.mark).next().is_some() && Instant::now() < deadline {
            tokio::time::sleep(POLL_PERIOD).await;
        }
        system::marked(self.mark).map(|(_, name)| name).collect()
    }
}
