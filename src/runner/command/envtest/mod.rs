//! Puts a proxy in both links of each control plane that an envtest suite starts.
//!
//! The suite runs a stand-in for kube-apiserver. That reports its flags over a Unix socket, gets them back with other
//! ports, and becomes the real apiserver. Its end of the socket closes when the apiserver ends.

mod control_plane;
mod flags;
pub mod stand_in;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use control_plane::ControlPlane;
pub use control_plane::{deployment, package_of};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use stand_in::{APISERVER_VARIABLE, Answer, Registration};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::armed::{ArmedProxy, Traffic};
use super::named_plan::NamedPlan;
use crate::Error;
use crate::control::admin::{Admin, AdminConfig};
use crate::inject::injector::Aim;
use crate::lab::binaries::{BinaryError, Program, Store};
use crate::lab::{Ending, NOT_RUNNABLE, TempFolder, Version, accept_with_retry, environment};
use crate::report::journal::Journal;

/// Has envtest take the cluster in `KUBECONFIG`, in place of starting one.
pub const USE_EXISTING_CLUSTER: &str = "USE_EXISTING_CLUSTER";
const START_TIMEOUT_VARIABLE: &str = "KUBEBUILDER_CONTROLPLANE_START_TIMEOUT";
const SOCKET: &str = "socket";
const STAND_IN: &str = "kube-apiserver";
const MAX_CONTROL_PLANES: usize = 256;
const MAX_REGISTRATION_BYTES: u64 = 1 << 20;
const HOW_TO_SEE_LOGS: &str = "KUBEBUILDER_ATTACH_CONTROL_PLANE_OUTPUT=true has envtest show its log";
const NO_CONTROL_PLANE: &str = "the command started no control plane through envtest
A suite is out of reach if it sets TEST_ASSET_KUBE_APISERVER, the apiserver's Path, DownloadBinaryAssets or UseExistingCluster.
If it found no etcd, set KUBEBUILDER_ASSETS, or have kubefault supply the programs with --kubernetes VERSION.";

#[derive(Clone)]
pub struct Envtest {
    pub aim: Aim,
    /// Without it, the suite's own programs are run.
    programs: Option<Programs>,
}

impl Envtest {
    pub fn new(aim: Aim, programs: Option<Programs>) -> Result<Self, Error> {
        if std::env::var(USE_EXISTING_CLUSTER).is_ok_and(|value| value.eq_ignore_ascii_case("true")) {
            let problem = "so the suite would run against your own cluster; unset it, or leave out --envtest";
            return Err(Error::bad_input(format!("{USE_EXISTING_CLUSTER} is true, {problem}")));
        }
        Ok(Self { aim, programs })
    }
}

#[derive(Clone)]
pub struct Programs {
    pub store: Arc<Store>,
    pub kubernetes: Option<Version>,
    pub etcd: Option<Version>,
}

impl Programs {
    /// Blocks. Gives kube-apiserver, etcd and kubectl.
    fn obtain(&self) -> Result<[PathBuf; 3], BinaryError> {
        let apiserver = self.store.obtain(Program::KubeApiserver, self.kubernetes)?;
        let etcd = match self.etcd {
            Some(_) => self.store.obtain(Program::Etcd, self.etcd)?,
            None => self.store.etcd_for(apiserver.version)?,
        };
        let kubectl = self.store.obtain(Program::Kubectl, Some(apiserver.version))?;
        Ok([apiserver.path, etcd.path, kubectl.path])
    }
}

/// Those of one run of the command.
pub struct ControlPlanes<'a> {
    socket: UnixListener,
    journal: Arc<Journal>,
    faults: Option<&'a NamedPlan>,
    aim: Aim,
    programs: Option<[PathBuf; 3]>,
    seen: RefCell<Seen<'a>>,
    folder: TempFolder,
}

#[derive(Default)]
struct Seen<'a> {
    /// How many control planes each package has started.
    started: BTreeMap<String, usize>,
    running: HashMap<String, ArmedProxy<'a>>,
    /// Of those that have ended.
    traffic: Traffic,
    problem: Option<String>,
}

impl<'a> ControlPlanes<'a> {
    pub async fn new(
        envtest: &Envtest,
        journal: Arc<Journal>,
        faults: Option<&'a NamedPlan>,
        aim: Aim,
    ) -> Result<Self, String> {
        let wanted = envtest.programs.clone();
        let obtained = tokio::task::spawn_blocking(move || wanted.map(|wanted| wanted.obtain()).transpose()).await;
        let programs = obtained.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
        let apiserver =
            programs.as_ref().map(|[apiserver, ..]| apiserver.into()).or(std::env::var_os(APISERVER_VARIABLE));
        let (folder, socket) = prepare(apiserver.as_deref())
            .map_err(|error| format!("cannot set up the stand-in for kube-apiserver: {error}"))?;
        Ok(Self { socket, journal, faults, aim, programs, seen: RefCell::default(), folder })
    }

    pub fn command(&self, program: &OsStr) -> Command {
        let mut command = Command::new(program);
        environment::isolate(&mut command);
        command
            .env(APISERVER_VARIABLE, self.folder.path().join(STAND_IN))
            .env("KUBEFAULT_ADMIN_DIR", self.folder.path());
        if let Some([_, etcd, kubectl]) = &self.programs {
            command.env("TEST_ASSET_ETCD", etcd).env("TEST_ASSET_KUBECTL", kubectl);
        }
        // With cells side by side, envtest's own 20 s can be too few.
        command.envs(std::env::var_os(START_TIMEOUT_VARIABLE).is_none().then_some((START_TIMEOUT_VARIABLE, "2m")));
        command
    }

    pub async fn serve(&self) -> Infallible {
        let mut serving = FuturesUnordered::new();
        loop {
            tokio::select! {
                (stream, _) = accept_with_retry(|| self.socket.accept()), if serving.len() < MAX_CONTROL_PLANES => {
                    serving.push(self.serve_stand_in(BufReader::new(stream)));
                }
                Some(()) = serving.next() => {}
            }
        }
    }

    async fn serve_stand_in(&self, mut stream: BufReader<UnixStream>) {
        if let Err(problem) = self.run_control_plane(&mut stream).await {
            answer(&mut stream, &Err(problem.clone())).await;
            self.journal.warn(&problem);
            self.seen.borrow_mut().problem = Some(problem);
        }
    }

    async fn run_control_plane(&self, stream: &mut BufReader<UnixStream>) -> Result<(), String> {
        let mut line = Vec::new();
        stream.take(MAX_REGISTRATION_BYTES).read_until(b'\n', &mut line).await.map_err(|error| error.to_string())?;
        let registration: Result<Registration, String> = serde_json::from_slice(&line)
            .map_err(|error| format!("the stand-in for kube-apiserver broke off: {error}"))?;
        let registration = registration?;
        let name = self.name_for(&registration.package);
        let failed =
            |error: &dyn std::fmt::Display| format!("cannot put a proxy before the apiserver of {name}: {error}");
        let plane = ControlPlane::start(&name, &registration, self.folder.path(), self.journal.clone())
            .map_err(|error| failed(&error))?;
        let control = plane.proxy.control();
        let address = format!("unix:{}", self.folder.path().join(plane.port.to_string()).display());
        let admin = Admin::bind(&AdminConfig::at(&address)).await.map_err(|error| failed(&error))?;
        let armed = ArmedProxy::new(control, self.faults, self.aim).await?;
        self.seen.borrow_mut().running.insert(name.clone(), armed);
        answer(stream, &Ok(plane.flags.clone())).await;
        tokio::select! {
            _ = stream.read_u8() => {}
            never = admin.serve(control.clone(), Default::default()) => match never {},
            never = plane.open() => match never {},
        }
        let seen = &mut *self.seen.borrow_mut();
        // First, so that the faults which were under way have been counted.
        drop(plane);
        if let Some(traffic) = seen.running.remove(&name).map(|armed| armed.traffic()) {
            if !traffic.has_calls {
                seen.problem = Some(format!("the apiserver of {name} ended before it was ready; {HOW_TO_SEE_LOGS}"));
            }
            seen.traffic.add(traffic);
        }
        Ok(())
    }

    /// The package's folder as `go test` takes it, with a number from its second control plane on.
    fn name_for(&self, package: &Path) -> String {
        let here = std::env::current_dir().unwrap_or_default();
        let relative = package.strip_prefix(here).ok().filter(|path| !path.as_os_str().is_empty());
        let name = relative.map(Path::as_os_str).or(package.file_name()).unwrap_or(".".as_ref()).to_string_lossy();
        let started = &mut self.seen.borrow_mut().started;
        match *started.entry(name.to_string()).and_modify(|count| *count += 1).or_insert(1) {
            1 => name.into(),
            number => format!("{name}#{number}"),
        }
    }

    /// The error says why the run shows nothing about the suite.
    pub fn finish(self, ending: Ending) -> Result<Traffic, String> {
        let Seen { started, running, mut traffic, problem } = self.seen.into_inner();
        traffic.listeners = started.into_keys().collect();
        running.values().for_each(|armed| traffic.add(armed.traffic()));
        match (ending, problem) {
            (Ending::Interrupted, _) => Ok(traffic),
            (Ending::Exited(code), None) if NOT_RUNNABLE.contains(&code) && !traffic.has_calls => {
                Err("the command did not start".into())
            }
            // envtest tries again after a start that has failed.
            (_, Some(problem)) if ending != Ending::Exited(0) || !traffic.has_calls => Err(problem),
            _ if !traffic.has_calls => Err(NO_CONTROL_PLANE.into()),
            _ => Ok(traffic),
        }
    }
}

/// A stand-in that is gone shows as the end of its stream.
async fn answer(stream: &mut BufReader<UnixStream>, answer: &Answer) {
    let line = serde_json::to_string(answer).unwrap_or_default() + "\n";
    stream.write_all(line.as_bytes()).await.ok();
}

fn prepare(apiserver: Option<&OsStr>) -> io::Result<(TempFolder, UnixListener)> {
    let folder = TempFolder::in_temp_dir()?;
    let socket = folder.path().join(SOCKET);
    let own = std::env::current_exe()?;
    let words = [own.as_os_str(), stand_in::COMMAND.as_ref(), socket.as_os_str(), apiserver.unwrap_or_default()];
    let words = shlex::bytes::try_join(words.map(OsStr::as_encoded_bytes)).map_err(io::Error::other)?;
    let script = folder.path().join(STAND_IN);
    fs::write(&script, [b"#!/bin/sh\nexec ", &words[..], b" -- \"$@\"\n"].concat())?;
    fs::set_permissions(script, Permissions::from_mode(0o755))?;
    Ok((folder, UnixListener::bind(socket)?))
}
