//! Child processes, their files and their ports.

use std::collections::HashMap;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use rustix::process::{Pid, Signal, kill_process};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::{DEFAULT_ETCD, wait_until};

/// `KUBEFAULT_BINARY` names another build.
fn binary() -> Command {
    Command::new(std::env::var_os("KUBEFAULT_BINARY").unwrap_or(env!("CARGO_BIN_EXE_kubefault").into()))
}

/// Its labs take an etcd that is on this machine, and download no newer one.
pub fn kubefault() -> Command {
    program(&format!("etcd@{DEFAULT_ETCD}"));
    let mut command = binary();
    command.env("KUBEFAULT_ETCD_RELEASES", "http://127.0.0.1:0");
    command
}

/// Runs a subcommand on a scenario that has this body.
pub fn kubefault_on(command: &str, body: &str, flags: &[&str]) -> Finished {
    let folder = Folder::new();
    let file = folder.write("it.yaml", format!("apiVersion: kubefault/v1\nkind: Scenario\n{body}"));
    run(kubefault().args([command, &file]).args(flags))
}

/// The path of a program such as `etcd@3.4.16`, which kubefault fetches if it has to.
pub fn program(wanted: &str) -> PathBuf {
    static PATHS: LazyLock<Mutex<HashMap<String, PathBuf>>> = LazyLock::new(Mutex::default);
    let mut paths = PATHS.lock().unwrap_or_else(PoisonError::into_inner);
    let fetch = || run(binary().args(["fetch", wanted])).succeeded().stdout.trim().into();
    paths.entry(wanted.into()).or_insert_with(fetch).clone()
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0)
    }
}

pub fn run(command: &mut Command) -> Finished {
    let output =
        command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Finished { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// Cleans up when the tests' process ends, however it ends. A cluster that tests share is never dropped.
struct Janitor {
    root: PathBuf,
    /// Leads the group of every child, and waits for its stdin to close.
    group: Child,
    _sweeper: Child,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("kubefault-tests-").tempdir().unwrap().keep();
    let at_the_end = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r line; {script}")]).arg(&root).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    Janitor { group: at_the_end("kill -s KILL 0"), _sweeper: at_the_end(r#"sleep 1; rm -rf -- "$0""#), root }
});

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new_in(&JANITOR.root).unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> String {
        self.path().join(name).to_str().unwrap().into()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.join(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn script(&self, name: &str, body: &str) -> String {
        let path = self.write(name, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.join(name)).unwrap_or_default()).into()
    }
}

/// Killed on drop. Its stderr goes to a log, which a failing test prints.
pub struct Running {
    child: Child,
    name: String,
    log: tempfile::NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new_in(&JANITOR.root).unwrap();
        let stderr: File = log.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stderr(stderr).process_group(JANITOR.group.id() as i32).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, name: command.get_program().display().to_string(), log }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into()
    }

    #[track_caller]
    pub fn assert_alive(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{} has ended", self.name);
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.id(), signal).unwrap();
    }

    /// Returns once no thread of it runs any more.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        wait_until("the process has stopped", || {
            let mut threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
            threads.all(|thread| fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") T ")))
        });
    }

    pub fn end_with(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.exit_code()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        wait_until("the process has ended", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    fn bytes_in_status(&self, key: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(key)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
    }

    /// The most memory that it has had, in bytes.
    pub fn peak_memory(&self) -> usize {
        self.bytes_in_status("VmHWM:")
    }

    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn memory(&self) -> usize {
        self.bytes_in_status("VmRSS:")
    }

    /// By the scheduler's own count, which is exact.
    pub fn cpu_seconds_by_thread(&self) -> Vec<f64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let counts = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        counts.map(|counts| counts.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).collect()
    }

    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn cpu_seconds(&self) -> f64 {
        self.cpu_seconds_by_thread().iter().sum()
    }

    pub fn open_descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- {}\n{}", self.name, lines[lines.len().saturating_sub(12)..].join("\n"));
        }
    }
}

/// A port that refuses connections until a server takes it, and that the kernel hands to nobody else.
pub struct Port {
    pub address: SocketAddr,
    _reservation: Socket,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self { address: socket.local_addr().unwrap().as_socket().unwrap(), _reservation: socket }
    }
}
