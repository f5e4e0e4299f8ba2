//! All processes that descend from a command, also those that left its process group.
//!
//! They are known by a random number that each passes on to its children in two ways: in a variable, and as its limit
//! on file locks. Linux has ignored that limit since 2.4, and it survives a cleared environment.

use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, getpgid, getrlimit, pidfd_open, pidfd_send_signal, setrlimit,
};
use tokio::time::Instant;

use super::process::watchdog;

const POLL_PERIOD: Duration = Duration::from_millis(25);
/// The second round is for what was forked during the first.
const SWEEP: &str = r#"for round in 1 2; do
    for file in $(grep -slz "^KUBEFAULT_RUN_$1=" /proc/[0-9]*/environ; grep -sl "^Max file locks *$1 " /proc/[0-9]*/limits); do
    file=${file#/proc/}; kill -s KILL "${file%/*}"; done; done"#;

/// Dropping it kills them all, and so does the death of kubefault.
pub struct ProcessTree {
    mark: u64,
    watchdog: Child,
}

impl ProcessTree {
    pub fn new() -> io::Result<Self> {
        // Far above any real limit, and below "unlimited".
        let mark = rand::random_range(1 << 61..1 << 62);
        Ok(Self { mark, watchdog: watchdog(SWEEP, Path::new(&mark.to_string()))? })
    }

    /// The number is in the name, so that a run inside a run has both marks.
    fn variable(&self) -> String {
        format!("KUBEFAULT_RUN_{}", self.mark)
    }

    pub fn include(&self, command: &mut Command) {
        command.env(self.variable(), "1");
        let limit = Rlimit { current: Some(self.mark), ..getrlimit(Resource::Locks) };
        #[allow(unsafe_code, reason = "the limit has to be set before the command can fork")]
        // SAFETY: the closure makes one system call, on data that was prepared before the fork.
        unsafe {
            // Under a lower hard limit, the variable has to do.
            command.pre_exec(move || setrlimit(Resource::Locks, limit).or(Ok(())))
        };
    }

    fn has(&self, pid: Pid) -> bool {
        let read = |file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let mentions = |file, text: &str| memchr::memmem::find(&read(file), text.as_bytes()).is_some();
        mentions("environ", &format!("{}=", self.variable()))
            || (mentions("limits", &format!(" {} ", self.mark)) && !mentions("status", "\nState:\tZ"))
    }

    fn members(&self) -> impl Iterator<Item = Pid> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
            .filter(|pid| self.has(*pid))
    }

    pub fn signal(&self, signal: Signal) {
        self.members().for_each(|pid| self.signal_one(pid, signal));
    }

    /// For a group that has had the signal already: many programs take a second one as an order to exit at once.
    pub fn signal_outside(&self, group: Pid, signal: Signal) {
        self.members().filter(|pid| getpgid(Some(*pid)) != Ok(group)).for_each(|pid| self.signal_one(pid, signal));
    }

    fn signal_one(&self, pid: Pid, signal: Signal) {
        // Asked again once the process is held, since its id could have gone to another.
        if let Some(process) = pidfd_open(pid, PidfdFlags::empty()).ok().filter(|_| self.has(pid)) {
            pidfd_send_signal(process, signal).ok();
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

impl Drop for ProcessTree {
    fn drop(&mut self) {
        // Waiting closes its pipe, which starts the sweep.
        self.watchdog.wait().ok();
    }
}
