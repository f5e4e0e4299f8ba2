//! Fetches from conda-forge, with whichever of its clients is installed.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::{Program, Progress, Reporter, Wanted};
use crate::lab::releases::FIRST_SUPPORTED_ETCD;
use crate::lab::{Process, Version, log_tail, on_path};

const CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];
const INSTALL_TIMEOUT: Duration = Duration::from_secs(30 * 60);

fn package(program: Program, version: Version) -> &'static str {
    match program {
        Program::Etcd | Program::Etcdctl | Program::Etcdutl => "etcd",
        _ if version.series() < (1, 17) => "kubernetes",
        Program::Kubectl => "kubernetes-client",
        Program::Kubelet | Program::Kubeadm => "kubernetes-node",
        _ => "kubernetes-server",
    }
}

pub fn fetch(program: Program, wanted: Wanted, staging: &Path, report: &Reporter) -> Result<PathBuf, String> {
    let client =
        CLIENTS.into_iter().find_map(on_path).ok_or_else(|| format!("none of {} is on PATH", CLIENTS.join(", ")))?;
    report(Progress::Started(&format!("fetching {program} {wanted} from conda-forge")));
    let environment = staging.join("env");
    let log = staging.join("log");
    let mut command = Command::new(&client);
    // Not `--quiet`, with which micromamba does not say why it fails.
    command.args(["create", "--yes", "--no-deps", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    command.arg(&environment).arg(match wanted {
        Wanted::Version(version) => format!("{}={version}", package(program, version)),
        Wanted::SupportedEtcd => format!("etcd>={FIRST_SUPPORTED_ETCD},<4"),
    });
    command.envs([("CONDA_REGISTER_ENVS", "false"), ("MAMBA_REGISTER_ENVS", "false")]);
    let mut process =
        File::create(&log).and_then(|log| Process::spawn(&mut command, log)).map_err(|error| error.to_string())?;
    match process.wait_up_to(INSTALL_TIMEOUT) {
        Some(status) if status.success() => Ok(environment.join("bin")),
        Some(_) => Err(format!(
            "{} failed: {}",
            client.display(),
            log_tail(&log, 3).split_whitespace().collect::<Vec<_>>().join(" ")
        )),
        None => Err(format!("{} did not finish within 30m", client.display())),
    }
}
