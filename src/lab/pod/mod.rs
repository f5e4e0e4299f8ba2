//! Runs a program as it would run in its pod: under a service account, with a network, a host name and volumes of its own.
//!
//! This keeps programs out of each other's way, and off the machine's files. It is no sandbox for a hostile one.

mod certificate;
mod container;
mod data;
mod endpoints;
mod error;
mod listeners;
mod manifest;
pub mod sandbox;
mod service_proxy;
mod volumes;

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use container::Env;
use endpoints::{EndpointGuard, Endpoints};
pub use error::PodError;
use manifest::Manifest;
use sandbox::{Mount, SandboxConfig, receive_sockets};
pub use service_proxy::ServiceProxy;
use tokio::io::Interest;
use tokio::net::UnixStream;
use volumes::Volumes;

use super::Process;
use super::api::{Api, ApiError};
use super::pki::Authority;
use super::port_forward::PortForward;
use super::releases::{API_SERVICE, API_SERVICE_NAMES};
use super::spec::{Component, PodSource};
use crate::proxy::Thread;

const CONFIG: &str = "sandbox.json";
const OTHER_API_PORT: u16 = 16443;
const REFRESH_PERIOD: Duration = Duration::from_millis(500);

/// What a program needs to be started, as often as steps ask for.
pub struct PodRunner {
    pub program: Component,
    pub source: PodSource,
    /// `sh -c SCRIPT NAME`, which its arguments follow.
    pub shell_command: Vec<String>,
    pub home: PathBuf,
    pub working_folder: PathBuf,
    /// Where the program itself is likely to be.
    pub scenario_folder: Option<PathBuf>,
    pub address: Ipv4Addr,
    pub api: Api,
    /// The CA of the apiservers.
    pub ca: PathBuf,
    pub webhook_authority: Authority,
    pub endpoints: Endpoints,
    pub port_forward: PortForward,
}

/// One start of it, with all its files in place.
pub struct PreparedPod {
    manifest: Manifest,
    is_stored: bool,
}

/// Serves the pod until it is dropped.
pub struct RunningPod {
    listed: EndpointGuard,
    _thread: Thread,
}

impl RunningPod {
    /// No Service leads to one that is not, as after a failed readiness probe.
    pub fn set_ready(&self, is_ready: bool) {
        self.listed.endpoint.set_ready(is_ready);
    }
}

/// The sandbox for a program with this folder.
pub fn command(home: &Path) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(sandbox::COMMAND).arg(home.join(CONFIG));
    Ok(command)
}

impl PodRunner {
    fn volumes(&self) -> Volumes {
        Volumes { api: self.api.clone(), folder: self.home.join("volumes"), ca: self.ca.clone() }
    }

    /// Reads the cluster anew at each start, as a kubelet would for a new pod.
    pub async fn prepare(&self) -> Result<PreparedPod, PodError> {
        let mut manifest = Manifest::read(&self.api, &self.source, &self.program.name, self.address).await?;
        // A real pod takes long enough to start for the CRDs that came with it to be served.
        let definitions = self.api.served_definitions().await?;
        certificate::remove_placeholders(&self.api, &definitions).await?;
        let volumes = self.volumes();
        let mut mounts =
            vec![volumes.write_service_account(&manifest).await?, Mount { target: "/tmp".into(), source: None }];
        let mut services = self.api.list(&manifest.collection("services")).await?;
        services.retain(|service| manifest.is_selected_by(service));
        mounts.extend(certificate::provide(&volumes, &self.webhook_authority, &manifest, &services).await?);
        // The API's socket is in the pod's own network, where it would keep the program from binding that port.
        let is_taken = manifest.listens_on(API_SERVICE.port(), &services);
        let api = if is_taken { SocketAddrV4::new(*API_SERVICE.ip(), OTHER_API_PORT) } else { API_SERVICE };
        let is_stored = !manifest.is_from_deployment || self.store(&mut manifest).await?;
        let own = container::variables(&self.api, &manifest).await?;
        let own_folders = [&self.home, &self.working_folder];
        let needed: Vec<&Path> = own_folders
            .into_iter()
            .chain(&self.scenario_folder)
            .map(PathBuf::as_path)
            .chain([Path::new("/tmp")])
            .collect();
        mounts.extend(volumes.write_all(&manifest, &own, &needed).await?);
        mounts.extend(own_folders.map(|folder| Mount { target: folder.clone(), source: Some(folder.clone()) }));
        mounts.push(self.write_hosts(&manifest)?);
        let arguments = container::arguments(&manifest, &own);
        let config = SandboxConfig {
            hostname: manifest.name().into(),
            address: self.address,
            api,
            root: self.home.join("root"),
            mounts,
            command: [&self.shell_command[..], &arguments, &self.program.flags].concat(),
            env: [self.usual_variables(&manifest, api), own, self.program.env.clone()].concat(),
        };
        fs::create_dir_all(&config.root)?;
        fs::write(self.home.join(CONFIG), serde_json::to_vec(&config).map_err(io::Error::from)?)?;
        Ok(PreparedPod { manifest, is_stored })
    }

    /// A webhook for pods that the program itself serves keeps its Pod out until it runs.
    async fn store(&self, manifest: &mut Manifest) -> Result<bool, ApiError> {
        match manifest.store(&self.api).await {
            Err(ApiError::Refused { message, .. }) if message.contains("failed calling webhook") => Ok(false),
            stored => stored.map(|()| true),
        }
    }

    fn write_hosts(&self, manifest: &Manifest) -> io::Result<Mount> {
        let path = self.home.join("hosts");
        let (api, api_names) = (API_SERVICE.ip(), API_SERVICE_NAMES.join(" "));
        fs::write(
            &path,
            format!("127.0.0.1 localhost\n::1 localhost\n{} {}\n{api} {api_names}\n", self.address, manifest.name()),
        )?;
        Ok(Mount { target: "/etc/hosts".into(), source: Some(path) })
    }

    fn usual_variables(&self, manifest: &Manifest, api: SocketAddrV4) -> Env {
        let variables = [
            ("KUBERNETES_SERVICE_HOST", api.ip().to_string()),
            ("KUBERNETES_SERVICE_PORT", api.port().to_string()),
            ("KUBERNETES_SERVICE_PORT_HTTPS", api.port().to_string()),
            ("KUBERNETES_PORT", format!("tcp://{api}")),
            ("HOSTNAME", manifest.name().into()),
            // Many clients prefer the user's ~/.kube/config to the pod's account.
            ("HOME", self.home.display().to_string()),
        ];
        variables.map(|(name, value)| (name.into(), value)).into()
    }

    /// Gives the channel for [`Self::attach`].
    pub fn spawn(&self, command: &mut Command, log: File) -> io::Result<(Process, UnixStream)> {
        let (near, far) = std::os::unix::net::UnixStream::pair()?;
        let process = Process::start(command.stdin(OwnedFd::from(far)).stdout(log.try_clone()?).stderr(log), false);
        // The command would keep the far end open.
        command.stdin(Stdio::null());
        near.set_nonblocking(true)?;
        Ok((process?, UnixStream::from_std(near)?))
    }

    /// Waits for the sandbox, and connects it with the lab.
    pub async fn attach(&self, prepared: PreparedPod, channel: UnixStream) -> Result<RunningPod, PodError> {
        let mut message = [0; 4096];
        let (length, mut sockets) =
            channel.async_io(Interest::READABLE, || receive_sockets(&channel, &mut message)).await?;
        let failure = Some(String::from_utf8_lossy(&message[..length])).filter(|text| !text.is_empty());
        let listener =
            sockets.pop().ok_or_else(|| io::Error::other(failure.unwrap_or("its sandbox has ended".into())))?;
        let (volumes, port_forward) = (self.volumes(), self.port_forward);
        let listed =
            self.endpoints.add(self.program.name.clone(), prepared.manifest.clone(), volumes.folder.clone(), channel);
        let thread = Thread::spawn("pod", move || async move {
            tokio::join!(port_forward.serve(listener.into()), keep_up(prepared, volumes));
        })?;
        Ok(RunningPod { listed, _thread: thread })
    }
}

/// What fails here is tried again.
async fn keep_up(PreparedPod { mut manifest, mut is_stored }: PreparedPod, volumes: Volumes) {
    loop {
        is_stored = is_stored || manifest.store(&volumes.api).await.is_ok();
        tokio::time::sleep(REFRESH_PERIOD).await;
        volumes.refresh(&manifest).await.ok();
    }
}
