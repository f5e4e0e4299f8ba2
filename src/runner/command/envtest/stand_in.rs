//! What envtest runs in place of kube-apiserver.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::flags::Flags;
use crate::Error;

/// The hidden subcommand that calls [`run`].
pub const COMMAND: &str = "envtest-apiserver";
/// It beats the `KUBEBUILDER_ASSETS` that a Makefile sets.
pub const APISERVER_VARIABLE: &str = "TEST_ASSET_KUBE_APISERVER";
const PROGRAM: &str = "kube-apiserver";

#[derive(Serialize, Deserialize)]
pub struct Registration {
    /// `go test` runs each package in its own folder.
    pub package: PathBuf,
    pub flags: Flags,
}

pub type Answer = Result<Flags, String>;

/// Becomes the real apiserver: the one that is named, or else the one that envtest would have run.
pub fn run(socket: &Path, named: Option<PathBuf>, arguments: Vec<String>) -> Result<Infallible, Error> {
    let real = named.map_or_else(suites_own, Ok).and_then(|path| match path.is_file() {
        true => Ok(path),
        false => Err(format!("the suite's kube-apiserver is missing: {}", path.display())),
    });
    // envtest first reads from the help which flags there are.
    if let (Ok(real), true) = (&real, arguments == ["--help"]) {
        return Err(become_apiserver(real, arguments));
    }
    let package = std::env::current_dir().map_err(Error::could_not_run)?;
    let registration = real.clone().map(|_| Registration { package, flags: Flags(arguments) });
    let (_stream, answer) = register(socket, &registration)
        .map_err(|error| Error::could_not_run(format!("cannot reach kubefault at {}: {error}", socket.display())))?;
    let Flags(arguments) = answer.map_err(Error::could_not_run)?;
    Err(become_apiserver(&real.map_err(Error::could_not_run)?, arguments))
}

fn become_apiserver(path: &Path, arguments: Vec<String>) -> Error {
    Error::could_not_run(format!("cannot run {}: {}", path.display(), Command::new(path).args(arguments).exec()))
}

/// The stream stays open in the apiserver.
fn register(socket: &Path, registration: &Result<Registration, String>) -> io::Result<(UnixStream, Answer)> {
    let mut stream = UnixStream::connect(socket)?;
    fcntl_setfd(&stream, FdFlags::empty())?;
    writeln!(stream, "{}", serde_json::to_string(registration)?)?;
    let mut line = String::new();
    BufReader::new(&stream).read_line(&mut line)?;
    Ok((stream, serde_json::from_str(&line)?))
}

fn suites_own() -> Result<PathBuf, String> {
    let assets = std::env::var_os("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join(PROGRAM));
    assets.or_else(beside_etcd).ok_or_else(|| "cannot find the suite's kube-apiserver; set KUBEBUILDER_ASSETS".into())
}

/// A `BinaryAssetsDirectory` is known only to the suite's code. But the suite has just started etcd from there.
fn beside_etcd() -> Option<PathBuf> {
    let mut system = System::new().ok()?;
    let with_command_line = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, with_command_line);
    let siblings = system.processes().values().filter(|process| process.parent() == Some(Pid::from_u32(parent_id())));
    let is_etcds = |word: &OsString| word.as_encoded_bytes().starts_with(b"--listen-client-urls");
    let etcd = siblings.map(Process::cmd).find(|words| words.iter().any(is_etcds))?;
    Some(Path::new(etcd.first()?).with_file_name(PROGRAM))
}
