//! Finds or fetches the programs that a lab runs.

mod cache;
mod conda;
mod release;

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cache::Cache;

use super::{Process, Version, jail};
use crate::model::{Word, words};

const PROBE_LIMIT: Duration = Duration::from_secs(30);

words! {
    pub enum Program {
        Etcd = "etcd",
        Etcdctl = "etcdctl",
        KubeApiserver = "kube-apiserver",
        KubeControllerManager = "kube-controller-manager",
        KubeScheduler = "kube-scheduler",
        Kubelet = "kubelet",
        Kubeadm = "kubeadm",
        Kubectl = "kubectl",
    }
}

words! {
    /// Programs that are released together.
    pub enum Project { Etcd = "etcd", Kubernetes = "kubernetes" }
}

impl Program {
    fn project(self) -> Project {
        if matches!(self, Self::Etcd | Self::Etcdctl) { Project::Etcd } else { Project::Kubernetes }
    }

    pub fn parse_version(self, text: &str) -> Result<Version, String> {
        let (version, project): (Version, _) = (text.parse()?, self.project());
        let (major, oldest) = if project == Project::Etcd { (3, 0) } else { (1, 9) };
        let is_known = version.series().0 == major && version.series().1 >= oldest;
        if is_known {
            Ok(version)
        } else {
            Err(format!("the lab runs {project} {major}.x from {major}.{oldest} on, not {version}"))
        }
    }

    /// Asks the binary itself.
    fn version_of(self, path: &Path) -> Option<Version> {
        let arguments = match self {
            Self::Etcdctl => &["version"][..],
            Self::Kubectl => &["version", "--client"],
            Self::Kubeadm => &["version", "--output=short"],
            _ => &["--version"],
        };
        let mut output: File = tempfile::tempfile().ok()?;
        let (log, settings) = (output.try_clone().ok()?, [("ETCDCTL_API", "3"), ("KUBECONFIG", "/dev/null")]);
        let process = match self {
            Self::Kubelet => jail::spawn_bare(path, arguments, log),
            _ => Process::spawn(Command::new(path).env_clear().envs(settings).args(arguments), log),
        };
        process.ok()?.wait_up_to(PROBE_LIMIT).filter(|status| status.success())?;
        let mut text = String::new();
        output.rewind().and_then(|()| output.take(4096).read_to_string(&mut text)).ok()?;
        Version::find_in(&text)
    }
}

impl Project {
    /// The newest that every source has.
    pub fn default_version(self) -> Version {
        match self {
            Self::Etcd => Version::new(3, 4, 16),
            Self::Kubernetes => Version::new(1, 34, 3),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Binary {
    pub path: PathBuf,
    pub version: Version,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot get {program} {version}:\n{}\nInstall micromamba, or put {program} {version} in a folder and name that with \
     --bin-dir or KUBEFAULT_BIN_DIR.",
    tried.iter().map(|attempt| format!("  - {attempt}")).collect::<Vec<_>>().join("\n")
)]
pub struct BinaryError {
    program: Program,
    version: Version,
    tried: Vec<String>,
}

pub enum Progress<'a> {
    Started(&'a str),
    Downloaded { bytes: u64, total: Option<u64> },
}

pub type Reporter = Box<dyn Fn(Progress) + Send + Sync>;

pub struct Store {
    folders: Vec<PathBuf>,
    report: Reporter,
}

impl Store {
    /// Looks in `folders` first, then in those that the environment names.
    pub fn new(mut folders: Vec<PathBuf>, report: Reporter) -> Self {
        for variable in ["KUBEFAULT_BIN_DIR", "KUBEBUILDER_ASSETS"].into_iter().filter_map(std::env::var_os) {
            folders.extend(std::env::split_paths(&variable).filter(|folder| !folder.as_os_str().is_empty()));
        }
        Self { folders, report }
    }

    /// Blocks. Without a version, any in a named folder will do; otherwise it is the default one.
    pub fn obtain(&self, program: Program, wanted: Option<Version>) -> Result<Binary, BinaryError> {
        let mut tried = Vec::new();
        for folder in &self.folders {
            let path = std::path::absolute(folder.join(program.as_str())).unwrap_or_default();
            tried.push(match path.exists().then(|| program.version_of(&path)) {
                Some(Some(version)) if wanted.is_none_or(|wanted| wanted.accepts(version)) => {
                    return Ok(Binary { path, version });
                }
                Some(Some(version)) => format!("{} is version {version}", path.display()),
                Some(None) => format!("{} does not run, or does not tell its version", path.display()),
                None => format!("{} does not exist", path.display()),
            });
        }
        let version = wanted.unwrap_or(program.project().default_version());
        let fetched = self.through_cache(program, version, &mut tried);
        fetched.map_err(|problem| tried.push(problem)).ok().flatten().ok_or(BinaryError { program, version, tried })
    }

    fn through_cache(
        &self,
        program: Program,
        version: Version,
        tried: &mut Vec<String>,
    ) -> Result<Option<Binary>, String> {
        let cache = Cache::locate()?;
        if let Some(binary) = cache.find(program, version) {
            return Ok(Some(binary));
        }
        let waiting = || (self.report)(Progress::Started("waiting for another kubefault to finish fetching"));
        let lock = cache.lock(program.project(), waiting)?;
        if let Some(binary) = cache.find(program, version) {
            return Ok(Some(binary));
        }
        for (name, fetch) in [("conda-forge", conda::fetch as Fetch), ("the project's releases", release::fetch)] {
            let staging = lock.staging()?;
            match fetch(program, version, staging.path(), &self.report)
                .and_then(|folder| lock.publish(program, version, &folder))
            {
                Ok(binary) => return Ok(Some(binary)),
                Err(problem) => tried.push(format!("{name}: {problem}")),
            }
        }
        Ok(None)
    }
}

/// Fetches below the given folder, and returns the folder that holds the program.
type Fetch = fn(Program, Version, &Path, &Reporter) -> Result<PathBuf, String>;
