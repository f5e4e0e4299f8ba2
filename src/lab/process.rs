//! Child processes and temporary folders that end with kubefault, even after `kill -9`. Each has a [`Watchdog`].

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};

use super::watchdog::Watchdog;
use crate::rules::model::units::show_duration;

pub const POLL_PERIOD: Duration = Duration::from_millis(10);
/// What a shell answers for a command that it cannot find, or cannot run.
pub const NOT_RUNNABLE: [i32; 2] = [126, 127];

/// How a user's command has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Killed(i32),
    TimedOut(Duration),
    Interrupted,
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        status.code().map_or(Self::Killed(status.signal().unwrap_or(0)), Self::Exited)
    }
}

impl Ending {
    /// As a shell would report it.
    pub fn exit_code(self) -> Option<i32> {
        match self {
            Self::Exited(code) => Some(code),
            Self::Killed(signal) => Some(128 + signal),
            Self::TimedOut(_) | Self::Interrupted => None,
        }
    }
}

/// Completes "the command ...".
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) if NOT_RUNNABLE.contains(code) => {
                write!(f, "could not find or run a program (exit code {code})")
            }
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Killed(signal) => write!(f, "was killed by signal {signal}"),
            Self::TimedOut(limit) => write!(f, "did not end within {}", show_duration(*limit)),
            Self::Interrupted => write!(f, "was interrupted"),
        }
    }
}

/// Dropping it kills the process and whatever that started in its group.
pub struct Process {
    child: Child,
    watchdog: Watchdog,
    has_own_group: bool,
    started: Instant,
}

impl Process {
    /// Both output streams go to `log`.
    pub fn spawn(command: &mut Command, log: File) -> io::Result<Self> {
        Self::start(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log), false)
    }

    /// In kubefault's own process group, what it starts is not ended with it.
    pub fn start(command: &mut Command, shares_our_group: bool) -> io::Result<Self> {
        let watchdog = Watchdog::start("kill -s KILL 0", "")?;
        if !shares_our_group {
            command.process_group(watchdog.group().as_raw_pid());
        }
        let child = command.spawn().map_err(|error| {
            io::Error::new(error.kind(), format!("cannot run {}: {error}", command.get_program().display()))
        })?;
        Ok(Self { child, watchdog, has_own_group: !shares_our_group, started: Instant::now() })
    }

    /// Whether [`Self::signal`] gets to that process.
    pub fn reaches(&self, pid: Pid) -> bool {
        if self.has_own_group {
            getpgid(Some(pid)) == Ok(self.watchdog.group())
        } else {
            pid == Pid::from_child(&self.child)
        }
    }

    /// For the signals that the watchdog ignores.
    pub fn signal(&mut self, signal: Signal) {
        if self.has_own_group {
            kill_process_group(self.watchdog.group(), signal).ok();
        } else if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).ok();
        }
    }

    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
        // The watchdog cannot ignore that one, and has to stay awake.
        kill_process(self.watchdog.group(), Signal::CONT).ok();
    }

    pub fn kill(&mut self) {
        // The watchdog is not yet reaped, so its id cannot have gone to another group.
        kill_process_group(self.watchdog.group(), Signal::KILL).ok();
        self.child.kill().ok();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// The limit counts from its start. A process that passes it is left running.
    pub async fn wait(&mut self, limit: Option<Duration>) -> Ending {
        loop {
            match (self.exit_status(), limit.filter(|limit| self.started.elapsed() >= *limit)) {
                (Some(status), _) => return status.into(),
                (None, Some(limit)) => return Ending::TimedOut(limit),
                (None, None) => tokio::time::sleep(POLL_PERIOD).await,
            }
        }
    }

    /// Blocks. `None` if the process still runs after `limit`.
    pub fn wait_up_to(&mut self, limit: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + limit;
        while self.exit_status().is_none() && Instant::now() < deadline {
            std::thread::sleep(POLL_PERIOD);
        }
        self.exit_status()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        self.child.wait().ok();
    }
}

/// A folder that only its owner can read.
pub struct TempFolder {
    folder: tempfile::TempDir,
    _watchdog: Watchdog,
}

impl TempFolder {
    pub fn in_temp_dir() -> io::Result<Self> {
        Self::new(&std::env::temp_dir(), "kubefault-")
    }

    pub fn new(parent: &Path, prefix: &str) -> io::Result<Self> {
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(prefix).permissions(permissions).tempdir_in(parent)?;
        // The second try is for files that a dying process still wrote.
        let cleanup = r#"[ -d "$1" ] && { chmod -R u+rwx "$1"; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }; }"#;
        Ok(Self { _watchdog: Watchdog::start(cleanup, folder.path())?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// The last lines of a log.
pub fn log_tail(log: &Path, lines: usize) -> String {
    const MAX_BYTES: u64 = 64 << 10;
    let mut bytes = Vec::new();
    let read = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_BYTES)))?;
        file.take(MAX_BYTES).read_to_end(&mut bytes)
    });
    if let Err(error) = read {
        return format!("(cannot read {}: {error})", log.display());
    }
    // Ginkgo colours its output even in a file.
    let text = anstream::adapter::strip_str(&String::from_utf8_lossy(&bytes)).to_string();
    let all: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let (earlier, last) = all.split_at(all.len().saturating_sub(lines));
    // A program that dislikes a flag says so first, and then prints all of its usage.
    match earlier.iter().rfind(|line| line.contains("flag provided but not defined") || line.contains("unknown flag")) {
        Some(complaint) => format!("{complaint}\n…\n{}", last.join("\n")),
        None => last.join("\n"),
    }
}

/// The first file of this name in the folders of `PATH`.
pub fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(name))
        .find(|file| file.is_file())
}
