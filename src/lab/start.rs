//! Starts a lab: binaries, certificates, etcd, the proxy, and then the apiservers.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::binaries::{Binary, Program, Store};
use super::components::{Apiserver, Etcd, Serving};
use super::pki::Authority;
use super::ports::Port;
use super::readiness::Prober;
use super::{Component, Lab, LabError, LabSpec, Process, Scratch, Version, kubeconfig, log_path};
use crate::journal::Journal;
use crate::model::Link;
use crate::plan::{Deployment, ListenerShape};
use crate::proxy::{ListenerConfig, Proxy, ProxyConfig, ServerTls, UpstreamConfig, UpstreamTls};

/// Where commands run, below the scratch folder.
pub(super) const WORK: &str = "work";
/// Keeps kubectl's caches, and the user's own preferences, apart from each other.
const KUBECTL_WRAPPER: &str = "#!/bin/sh\nHOME=\"${0%/*}/../kubectl\" exec \"${0%/*}/../kubectl/kubectl\" \"$@\"\n";

fn listener_name(link: Link, index: usize) -> String {
    format!("{link}-{}", index + 1)
}

/// The proxy that this lab will have: one listener for each etcd member.
pub fn deployment(spec: &LabSpec) -> Deployment {
    let shape = |(index, member): (usize, &Component)| ListenerShape {
        name: listener_name(Link::Etcd, index),
        link: Link::Etcd,
        upstreams: vec![member.name.clone()],
        verifies_clients: true,
    };
    Deployment { listeners: spec.etcd.iter().enumerate().map(shape).collect(), allow_destructive: true }
}

/// The binary of each component, in the order of the spec.
struct Binaries {
    etcd: Vec<Binary>,
    apiservers: Vec<Binary>,
    kubectl: Option<Binary>,
}

impl Binaries {
    fn obtain(spec: &LabSpec, store: &Store) -> Result<Self, LabError> {
        let all = |components: &[Component], program, default: Option<Version>| {
            components
                .iter()
                .map(|component| store.obtain(program, component.version.or(default)))
                .collect::<Result<Vec<_>, _>>()
        };
        let (etcd, apiservers) =
            (all(&spec.etcd, Program::Etcd, None)?, all(&spec.apiservers, Program::KubeApiserver, spec.kubernetes)?);
        let kubectl =
            apiservers.first().map(|first| store.obtain(Program::Kubectl, spec.kubernetes.or(Some(first.version))));
        Ok(Self { etcd, apiservers, kubectl: kubectl.transpose()? })
    }

    fn summary(&self) -> String {
        let named = |name: &str, binaries: &[Binary]| {
            binaries.iter().map(|binary| format!("{name} {}", binary.version)).collect::<Vec<_>>()
        };
        let mut parts = [named("etcd", &self.etcd), named("kube-apiserver", &self.apiservers)].concat();
        parts.dedup();
        parts.join(", ")
    }
}

struct Builder<'a> {
    processes: Vec<(String, Process)>,
    spec: &'a LabSpec,
    binaries: Binaries,
    root: PathBuf,
    logs: PathBuf,
    etcd_ca: Authority,
    environment: Vec<(&'static str, OsString)>,
    ports: Vec<Port>,
}

impl Lab {
    /// Logs go to `logs`, or else vanish with the lab.
    pub async fn start(
        spec: &LabSpec,
        store: &Arc<Store>,
        journal: Arc<Journal>,
        logs: Option<&Path>,
    ) -> Result<Self, LabError> {
        let (wanted, store) = (spec.clone(), store.clone());
        let binaries = tokio::task::spawn_blocking(move || Binaries::obtain(&wanted, &store))
            .await
            .map_err(io::Error::other)??;
        let scratch = Scratch::new(&std::env::temp_dir(), "kubefault-")?;
        let root = scratch.path().to_owned();
        let logs = logs.map_or_else(|| root.join("logs"), Path::to_owned);
        [logs.clone(), root.join(WORK)].iter().try_for_each(fs::create_dir_all)?;
        let etcd_ca = Authority::new(&root.join("pki"), "etcd")?;
        let mut builder = Builder {
            processes: Vec::new(),
            spec,
            binaries,
            root,
            logs,
            etcd_ca,
            environment: Vec::new(),
            ports: Vec::new(),
        };
        builder.install_tools()?;
        let listeners = builder.start_etcd().await?;
        let proxy = Proxy::start(&ProxyConfig { listeners, seed: None, allow_destructive: true }, journal)?;
        proxy.control().open().await;
        let etcd_urls: Vec<String> =
            proxy.addresses().iter().map(|(_, address)| format!("https://{address}")).collect();
        builder.environment.push(("KUBEFAULT_ETCD_PROXY", etcd_urls.join(",").into()));
        builder.start_apiservers(&etcd_urls.join(",")).await?;
        let Builder { mut processes, binaries, logs, environment, ports, .. } = builder;
        processes.reverse();
        let proxied_environment = vec![("ETCDCTL_ENDPOINTS", etcd_urls.join(",").into())];
        Ok(Self {
            processes,
            proxy,
            summary: binaries.summary(),
            environment,
            proxied_environment,
            logs,
            _ports: ports,
            scratch,
        })
    }
}

fn reserve_ports(count: usize) -> io::Result<Vec<Port>> {
    (0..count).map(|_| Port::reserve()).collect()
}

impl Builder<'_> {
    fn install_tools(&mut self) -> io::Result<()> {
        let (bin, kubectl_home) = (self.root.join("bin"), self.root.join("kubectl"));
        [&bin, &kubectl_home].into_iter().try_for_each(fs::create_dir)?;
        if let Some(kubectl) = &self.binaries.kubectl {
            symlink(&kubectl.path, kubectl_home.join("kubectl"))?;
            fs::write(bin.join("kubectl"), KUBECTL_WRAPPER)?;
            fs::set_permissions(bin.join("kubectl"), fs::Permissions::from_mode(0o755))?;
        }
        if let Some(etcdctl) =
            self.binaries.etcd.iter().map(|etcd| etcd.path.with_file_name("etcdctl")).find(|path| path.exists())
        {
            symlink(etcdctl, bin.join("etcdctl"))?;
        }
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths([bin].into_iter().chain(std::env::split_paths(&inherited)))
            .map_err(io::Error::other)?;
        // Set even without an apiserver, so that a command can never reach the user's own cluster by accident.
        self.environment.extend([("PATH", path), ("KUBECONFIG", self.root.join("kubeconfig").into())]);
        Ok(())
    }

    fn spawn(&mut self, component: &Component, command: impl FnOnce(&Path) -> Command) -> io::Result<()> {
        let home = self.root.join("components").join(&component.name);
        fs::create_dir_all(&home)?;
        let process = Process::spawn(command(&home), File::create(log_path(&self.logs, &component.name))?)?;
        self.processes.push((component.name.clone(), process));
        Ok(())
    }

    async fn wait_for(&mut self, prober: &Prober, component: &Component, url: &str) -> Result<(), LabError> {
        let name = &component.name;
        let (_, process) = self
            .processes
            .iter_mut()
            .find(|(known, _)| known == name)
            .ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        prober.wait_for(url, name, process, &log_path(&self.logs, name)).await
    }

    /// Returns the listeners that front the members.
    async fn start_etcd(&mut self) -> Result<Vec<ListenerConfig>, LabError> {
        let members = &self.spec.etcd;
        let (client_ports, peer_ports) = (reserve_ports(members.len())?, reserve_ports(members.len())?);
        let cluster: Vec<String> =
            members.iter().zip(&peer_ports).map(|(member, port)| format!("{}=http://{port}", member.name)).collect();
        let (ca, identity, client) =
            (self.etcd_ca.files.cert.clone(), self.etcd_ca.server()?, self.etcd_ca.client("kubefault", None)?);
        for (index, (member, binary)) in members.iter().zip(self.binaries.etcd.clone()).enumerate() {
            let serving = Serving { identity: &identity, ca: &ca };
            let etcd = Etcd {
                client_port: &client_ports[index],
                peer_port: &peer_ports[index],
                cluster: &cluster.join(","),
                serving,
            };
            self.spawn(member, |home| etcd.command(&binary, member, home))?;
        }
        let urls: Vec<String> = client_ports.iter().map(|port| format!("https://{port}")).collect();
        let (prober, mut listeners) = (Prober::new(&ca, &client)?, Vec::new());
        for (index, (member, url)) in members.iter().zip(&urls).enumerate() {
            self.wait_for(&prober, member, &format!("{url}/health")).await?;
            listeners.push(ListenerConfig {
                upstreams: vec![UpstreamConfig {
                    name: member.name.clone(),
                    endpoint: url.parse().map_err(io::Error::other)?,
                }],
                tls: Some(ServerTls { identity: identity.clone(), client_ca: Some(ca.clone()) }),
                upstream_tls: UpstreamTls { ca: Some(ca.clone()), identity: Some(client.clone()), server_name: None },
                ..ListenerConfig::new(listener_name(Link::Etcd, index), Link::Etcd, "127.0.0.1:0".into(), Vec::new())
            });
        }
        let etcdctl = self.etcd_ca.client("etcdctl", None)?;
        self.environment.extend([
            ("ETCDCTL_API", "3".into()),
            ("ETCDCTL_ENDPOINTS", urls.join(",").into()),
            ("ETCDCTL_CACERT", ca.into()),
            ("ETCDCTL_CERT", etcdctl.cert.into()),
            ("ETCDCTL_KEY", etcdctl.key.into()),
        ]);
        self.ports.extend(client_ports.into_iter().chain(peer_ports));
        Ok(listeners)
    }

    async fn start_apiservers(&mut self, etcd_urls: &str) -> Result<(), LabError> {
        let authority = Authority::new(&self.root.join("pki"), "kubernetes")?;
        let (ca, etcd_ca) = (&authority.files.cert, &self.etcd_ca.files.cert.clone());
        let (identity, signing_key, admin) =
            (authority.server()?, authority.signing_key()?, authority.client("admin", Some("system:masters"))?);
        let (ports, prober) = (reserve_ports(self.spec.apiservers.len())?, Prober::new(ca, &admin)?);
        // One after the other: several that find an empty etcd race to fill it, and the losers exit.
        for (index, (component, binary)) in
            self.spec.apiservers.iter().zip(self.binaries.apiservers.clone()).enumerate()
        {
            let (port, etcd_client) = (&ports[index], &self.etcd_ca.client(&component.name, None)?);
            let serving = Serving { identity: &identity, ca };
            let apiserver = Apiserver {
                number: index + 1,
                port,
                serving,
                signing_key: &signing_key,
                etcd_urls,
                etcd_ca,
                etcd_client,
            };
            self.spawn(component, |home| apiserver.command(&binary, component, home))?;
            for path in Apiserver::ready_paths(&binary) {
                self.wait_for(&prober, component, &format!("https://{port}{path}")).await?;
            }
            kubeconfig::write(
                &self.root.join(WORK).join(format!("{}.kubeconfig", component.name)),
                &format!("https://{port}"),
                ca,
                &admin,
            )?;
            if index == 0 {
                kubeconfig::write(&self.root.join("kubeconfig"), &format!("https://{port}"), ca, &admin)?;
            }
        }
        self.ports.extend(ports);
        Ok(())
    }
}
