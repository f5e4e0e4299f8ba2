//! A small cluster of real etcd and Kubernetes programs, with the proxy between them.

pub mod binaries;
mod components;
mod kubeconfig;
mod pki;
mod ports;
mod process;
mod readiness;
mod start;
mod version;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use binaries::BinaryError;
pub use process::{Process, Scratch, log_tail};
pub use start::deployment;
pub use version::Version;

use crate::proxy::{Control, Proxy, StartError};

#[derive(Clone, Debug, PartialEq)]
pub struct LabSpec {
    pub kubernetes: Option<Version>,
    pub etcd: Vec<Component>,
    pub apiservers: Vec<Component>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Component {
    pub name: String,
    pub version: Option<Version>,
    pub flags: Vec<String>,
    pub env: Vec<(String, String)>,
}

impl LabSpec {
    pub fn components(&self) -> impl Iterator<Item = &Component> {
        self.etcd.iter().chain(&self.apiservers)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LabError {
    #[error(transparent)]
    Binary(#[from] BinaryError),
    #[error(transparent)]
    Proxy(#[from] StartError),
    #[error("cannot make the lab's certificates: {0}")]
    Pki(#[from] rcgen::Error),
    #[error("cannot set up the lab: {0}")]
    Io(#[from] io::Error),
    #[error("{name} {problem}. Its log ends:\n{tail}")]
    NotReady { name: String, problem: String, tail: String },
}

/// Dropping it ends every process and removes every file, apart from logs that were sent elsewhere.
pub struct Lab {
    // Fields drop in this order: processes before the folder that they write to.
    processes: Vec<(String, Process)>,
    proxy: Proxy,
    /// What runs, such as "etcd 3.4.16, Kubernetes 1.34.3".
    pub summary: String,
    environment: Vec<(&'static str, OsString)>,
    /// What takes its place for a command that goes through the proxy.
    proxied_environment: Vec<(&'static str, OsString)>,
    logs: PathBuf,
    _ports: Vec<ports::Port>,
    scratch: Scratch,
}

impl Lab {
    pub fn control(&self) -> &Control {
        self.proxy.control()
    }

    pub fn log(&self, name: &str) -> PathBuf {
        log_path(&self.logs, name)
    }

    /// `None` while the component runs.
    pub fn exit_status(&mut self, name: &str) -> Option<ExitStatus> {
        self.processes.iter_mut().find(|(known, _)| known == name)?.1.exit_status()
    }

    /// `sh -c script` in the scratch folder, with `kubectl` and `etcdctl` set up for this lab.
    pub fn shell(&self, script: &str, through_proxy: bool) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(self.scratch.path().join(start::WORK));
        for (inherited, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ETCDCTL_")) {
            command.env_remove(inherited);
        }
        command.envs(self.environment.iter().cloned());
        if through_proxy {
            command.envs(self.proxied_environment.iter().cloned());
        }
        command
    }
}

fn log_path(logs: &Path, name: &str) -> PathBuf {
    logs.join(format!("{name}.log"))
}
