//! Finds marked processes in `/proc`.
//!
//! Here the mark is also each one's limit on file locks. Linux has ignored that limit since 2.4, and it survives a
//! cleared environment.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, Signal, getrlimit, pidfd_open, pidfd_send_signal, setrlimit};

use super::variable;

/// For a shell that has the mark in `$1`.
pub const KILL_MARKED: &str = r#"
    for file in $(grep -slz "^KUBEFAULT_RUN_$1=" /proc/[0-9]*/environ; grep -sl "^Max file locks *$1 " /proc/[0-9]*/limits); do
    file=${file#/proc/}; kill -s KILL "${file%/*}"; done"#;

pub fn mark_by_limit(command: &mut Command, mark: u64) {
    let limit = Rlimit { current: Some(mark), ..getrlimit(Resource::Locks) };
    #[allow(unsafe_code, reason = "the limit has to be set before the command can fork")]
    // SAFETY: the closure makes one system call, on data that was prepared before the fork.
    unsafe {
        // Under a lower hard limit, the variable has to do.
        command.pre_exec(move || setrlimit(Resource::Locks, limit).or(Ok(())))
    };
}

fn is_marked(pid: Pid, mark: u64) -> bool {
    let read = |file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let mentions = |file, text: &str| memchr::memmem::find(&read(file), text.as_bytes()).is_some();
    mentions("environ", &format!("{}=", variable(mark)))
        || (mentions("limits", &format!(" {mark} ")) && !mentions("status", "\nState:\tZ"))
}

/// Each with its name.
pub fn marked(mark: u64) -> impl Iterator<Item = (Pid, String)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    let name = |pid| Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/comm")).ok()?).trim().to_owned());
    all.filter(move |pid| is_marked(*pid, mark)).filter_map(move |pid| Some((pid, name(pid)?)))
}

pub fn signal(pid: Pid, mark: u64, signal: Signal) {
    // Asked again once the process is held, since its id could have gone to another.
    if let Some(process) = pidfd_open(pid, PidfdFlags::empty()).ok().filter(|_| is_marked(pid, mark)) {
        pidfd_send_signal(process, signal).ok();
    }
}
