//! Finds marked processes by their environment alone, where there is no `/proc`. macOS hides that of its own programs.

use rustix::process::{Pid, Signal, kill_process};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::variable;

/// For a shell that has the mark in `$1`.
#[cfg_attr(target_os = "linux", expect(dead_code, reason = "the tests here would need ps"))]
pub const KILL_MARKED: &str = r#"ps axeww -o pid= -o command= | while read -r pid words; do
    case $words in *" KUBEFAULT_RUN_$1="*) kill -s KILL "$pid";; esac; done"#;

fn marked_among(candidates: ProcessesToUpdate, mark: u64) -> Vec<(Pid, String)> {
    let Ok(mut system) = System::new() else { return Vec::new() };
    let with_environment = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    system.refresh_processes_specifics(candidates, true, with_environment);
    let assignment = format!("{}=1", variable(mark));
    let marked =
        system.processes().values().filter(|process| process.environ().iter().any(|each| *each == *assignment));
    marked
        .filter_map(|process| {
            Some((Pid::from_raw(process.pid().as_u32() as i32)?, process.name().display().to_string()))
        })
        .collect()
}

/// Each with its name.
pub fn marked(mark: u64) -> impl Iterator<Item = (Pid, String)> {
    marked_among(ProcessesToUpdate::All, mark).into_iter()
}

pub fn signal(pid: Pid, mark: u64, signal: Signal) {
    // Asked again, since its id could have gone to another.
    if !marked_among(ProcessesToUpdate::Some(&[sysinfo::Pid::from_u32(pid.as_raw_pid() as u32)]), mark).is_empty() {
        kill_process(pid, signal).ok();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Command, Stdio};

    use super::*;

    /// It runs until its input is closed.
    fn shell_with(mark: u64) -> Child {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "echo; read line; exit 0"]).env(variable(mark), "1");
        let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        shell.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        shell
    }

    #[test]
    fn only_a_process_with_the_mark_is_found_and_signalled() {
        let mark = u64::from(std::process::id());
        let mut shells = [shell_with(mark), shell_with(mark * 10)];
        assert_eq!(marked(mark).collect::<Vec<_>>(), [(Pid::from_child(&shells[0]), "sh".into())]);
        shells.iter().for_each(|shell| signal(Pid::from_child(shell), mark, Signal::KILL));
        assert_eq!(shells.each_mut().map(|shell| shell.wait().unwrap().signal()), [Some(libc::SIGKILL), None]);
    }
}
