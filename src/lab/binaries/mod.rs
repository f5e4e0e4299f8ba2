//! Finds or fetches the programs that a lab runs.

mod cache;
mod conda;
mod default_etcd;
mod download;
mod release;

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cache::Cache;
use parking_lot::Mutex;

use super::releases::{self, DEFAULT_KUBERNETES};
use super::{Process, Version, jail};
use crate::rules::model::{Word, words};

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// On arm64, etcd before 3.5 exits at once unless this names the architecture, even if it is asked only for its version.
pub const ETCD_ARCH_VARIABLE: &str = "ETCD_UNSUPPORTED_ARCH";

words! {
    pub enum Program {
        Etcd = "etcd",
        Etcdctl = "etcdctl",
        Etcdutl = "etcdutl",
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
        if matches!(self, Self::Etcd | Self::Etcdctl | Self::Etcdutl) { Project::Etcd } else { Project::Kubernetes }
    }

    pub fn parse_version(self, text: &str) -> Result<Version, String> {
        let version: Version = text.parse()?;
        let project = self.project();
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
            Self::Etcdctl | Self::Etcdutl => &["version"][..],
            Self::Kubectl => &["version", "--client"],
            Self::Kubeadm => &["version", "--output=short"],
            _ => &["--version"],
        };
        let mut output: File = tempfile::tempfile().ok()?;
        let log = output.try_clone().ok()?;
        let settings = [("ETCDCTL_API", "3"), ("KUBECONFIG", "/dev/null"), (ETCD_ARCH_VARIABLE, go_arch())];
        let process = match self {
            Self::Kubelet => jail::spawn_bare(path, arguments, log),
            _ => Process::spawn(Command::new(path).env_clear().envs(settings).args(arguments), log),
        };
        process.ok()?.wait_up_to(PROBE_TIMEOUT).filter(|status| status.success())?;
        let mut text = String::new();
        output.rewind().and_then(|()| output.take(4096).read_to_string(&mut text)).ok()?;
        Version::find_in(&text)
    }
}

/// This machine's architecture, by Go's name for it.
pub fn go_arch() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    }
}

#[derive(Clone, Copy)]
enum Wanted {
    Version(Version),
    /// Any that a current apiserver can use in full.
    SupportedEtcd,
}

impl Wanted {
    fn accepts(self, found: Version) -> bool {
        match self {
            Self::Version(version) => version.accepts(found),
            Self::SupportedEtcd => releases::answers_progress_requests(found),
        }
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => version.fmt(f),
            Self::SupportedEtcd => write!(f, "{} or later", releases::FIRST_SUPPORTED_ETCD),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Binary {
    pub path: PathBuf,
    pub version: Version,
}

impl Binary {
    /// etcd's tools come with it, apart from in a folder that was made for envtest.
    pub fn beside(&self, tool: Program) -> Option<Self> {
        let path = self.path.with_file_name(tool.as_str());
        path.exists().then_some(Self { path, version: self.version })
    }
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
    /// Chosen once, so that all labs of a run have the same.
    default_etcd: Mutex<Option<Binary>>,
}

impl Store {
    /// Looks in `folders` first, then in those that the environment names.
    pub fn new(mut folders: Vec<PathBuf>, report: Reporter) -> Self {
        for variable in ["KUBEFAULT_BIN_DIR", "KUBEBUILDER_ASSETS"].into_iter().filter_map(std::env::var_os) {
            folders.extend(std::env::split_paths(&variable).filter(|folder| !folder.as_os_str().is_empty()));
        }
        Self { folders, report, default_etcd: Mutex::default() }
    }

    /// Blocks. Without a version, any in a named folder will do; otherwise it is the default one.
    pub fn obtain(&self, program: Program, wanted: Option<Version>) -> Result<Binary, BinaryError> {
        if program == Program::Etcd && wanted.is_none() {
            return self.etcd_for(DEFAULT_KUBERNETES);
        }
        let mut tried = Vec::new();
        if let Some(binary) = self.in_folders(program, wanted, &mut tried) {
            return Ok(binary);
        }
        let version = match wanted {
            Some(version) => version,
            None if program.project() == Project::Etcd => {
                let etcd = self.etcd_for(DEFAULT_KUBERNETES)?;
                if let Some(tool) = etcd.beside(program) {
                    return Ok(tool);
                }
                etcd.version
            }
            None => DEFAULT_KUBERNETES,
        };
        self.through_cache(program, Wanted::Version(version), &mut tried).ok_or(BinaryError { program, version, tried })
    }

    fn in_folders(&self, program: Program, wanted: Option<Version>, tried: &mut Vec<String>) -> Option<Binary> {
        for folder in &self.folders {
            let path = std::path::absolute(folder.join(program.as_str())).unwrap_or_default();
            tried.push(match path.exists().then(|| program.version_of(&path)) {
                Some(Some(version)) if wanted.is_none_or(|wanted| wanted.accepts(version)) => {
                    return Some(Binary { path, version });
                }
                Some(Some(version)) => format!("{} is version {version}", path.display()),
                Some(None) => format!("{} does not run, or does not tell its version", path.display()),
                None => format!("{} does not exist", path.display()),
            });
        }
        None
    }

    /// Adds each failure to `tried`.
    fn through_cache(&self, program: Program, wanted: Wanted, tried: &mut Vec<String>) -> Option<Binary> {
        let cache = Cache::locate().map_err(|problem| tried.push(problem)).ok()?;
        if let Some(binary) = cache.find(program, wanted) {
            return Some(binary);
        }
        let waiting = || (self.report)(Progress::Started("waiting for another kubefault to finish fetching"));
        let lock = cache.lock(program.project(), waiting).map_err(|problem| tried.push(problem)).ok()?;
        if let Some(binary) = cache.find(program, wanted) {
            return Some(binary);
        }
        for (name, fetch) in [("conda-forge", conda::fetch as Fetch), ("the project's releases", release::fetch)] {
            let staging = lock.staging().map_err(|problem| tried.push(problem)).ok()?;
            let fetched = fetch(program, wanted, staging.path(), &self.report);
            match fetched.and_then(|folder| lock.publish(program, wanted, &folder)) {
                Ok(binary) => return Some(binary),
                Err(problem) => tried.push(format!("{name}: {problem}")),
            }
        }
        None
    }
}

/// Fetches below the given folder, and returns the folder that holds the program.
type Fetch = fn(Program, Wanted, &Path, &Reporter) -> Result<PathBuf, String>;
