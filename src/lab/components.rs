//! The command lines of the lab's programs, and all that differs between their versions.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use super::Component;
use super::binaries::Binary;
use super::ports::Port;
use crate::proxy::CertifiedKeyFiles;

type Series = (u32, u32);
const FIRST: Series = (0, 0);
const LAST: Series = (u32::MAX, 0);

/// Each flag, with the first and last series that get it.
const APISERVER_FLAGS: &[(&str, Series, Series)] = &[
    ("--bind-address=127.0.0.1", FIRST, LAST),
    ("--service-cluster-ip-range=10.96.0.0/16", FIRST, LAST),
    ("--authorization-mode=Node,RBAC", FIRST, LAST),
    ("--insecure-port=0", FIRST, (1, 19)),
    ("--admission-control=NamespaceLifecycle,NodeRestriction", FIRST, (1, 9)),
    ("--enable-admission-plugins=NodeRestriction", (1, 10), LAST),
    // It would refuse every pod until a controller-manager has made the default account.
    ("--disable-admission-plugins=ServiceAccount", (1, 10), LAST),
    ("--service-account-issuer=https://kubernetes.default.svc", SIGNS_TOKENS, LAST),
];
const SIGNS_TOKENS: Series = (1, 20);
const HAS_READYZ: Series = (1, 16);

struct Flags(Vec<OsString>);

impl Flags {
    fn of_version(table: &[(&str, Series, Series)], binary: &Binary) -> Self {
        let applying = table.iter().filter(|(_, first, last)| (*first..=*last).contains(&binary.version.series()));
        Self(applying.map(|(flag, ..)| flag.into()).collect())
    }

    fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.0.push([OsStr::new("--"), name.as_ref(), "=".as_ref(), value.as_ref()].into_iter().collect());
        self
    }

    /// A flag of the user's takes the place of ours, where the program might have joined the two.
    fn command(&self, binary: &Binary, component: &Component, home: &Path) -> Command {
        let name_of = |flag: &str| flag.split('=').next().unwrap_or_default().to_owned();
        let is_replaced =
            |ours: &&OsString| component.flags.iter().any(|theirs| name_of(theirs) == name_of(&ours.to_string_lossy()));
        let mut command = Command::new(&binary.path);
        command.args(self.0.iter().filter(|ours| !is_replaced(ours))).args(&component.flags).current_dir(home);
        // etcd reads settings from its environment, and Go reads proxies from it.
        command.env_clear().env("HOME", home).env("TMPDIR", home).envs(component.env.iter().cloned());
        command
    }
}

/// A server's own certificate, and the CA of its clients.
pub struct Serving<'a> {
    pub identity: &'a CertifiedKeyFiles,
    pub ca: &'a Path,
}

pub struct Etcd<'a> {
    pub client_port: &'a Port,
    pub peer_port: &'a Port,
    /// Every member, as `name=url`.
    pub cluster: &'a str,
    pub serving: Serving<'a>,
}

impl Etcd<'_> {
    pub fn command(&self, binary: &Binary, component: &Component, home: &Path) -> Command {
        let (client_url, peer_url) = (format!("https://{}", self.client_port), format!("http://{}", self.peer_port));
        let mut flags = Flags(Vec::new());
        flags.set("name", &component.name).set("data-dir", home.join("data")).set("initial-cluster", self.cluster);
        flags.set("listen-client-urls", &client_url).set("advertise-client-urls", &client_url);
        flags.set("listen-peer-urls", &peer_url).set("initial-advertise-peer-urls", &peer_url);
        flags.set("cert-file", &self.serving.identity.cert).set("key-file", &self.serving.identity.key);
        flags.set("client-cert-auth", "true").set("trusted-ca-file", self.serving.ca);
        let mut command = flags.command(binary, component, home);
        if cfg!(target_arch = "aarch64") && binary.version.series() < (3, 5) {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        command
    }
}

pub struct Apiserver<'a> {
    /// From 1.
    pub number: usize,
    pub port: &'a Port,
    pub serving: Serving<'a>,
    pub signing_key: &'a CertifiedKeyFiles,
    pub etcd_urls: &'a str,
    pub etcd_ca: &'a Path,
    pub etcd_client: &'a CertifiedKeyFiles,
}

impl Apiserver<'_> {
    pub fn command(&self, binary: &Binary, component: &Component, home: &Path) -> Command {
        let mut flags = Flags::of_version(APISERVER_FLAGS, binary);
        // It insists on an address beyond loopback, and only writes it down. This range is reserved for examples.
        flags.set("advertise-address", format!("192.0.2.{}", self.number));
        flags
            .set("secure-port", self.port.number.to_string())
            .set("cert-dir", home)
            .set("client-ca-file", self.serving.ca);
        flags.set("tls-cert-file", &self.serving.identity.cert).set("tls-private-key-file", &self.serving.identity.key);
        flags.set("etcd-servers", self.etcd_urls).set("etcd-cafile", self.etcd_ca);
        flags.set("etcd-certfile", &self.etcd_client.cert).set("etcd-keyfile", &self.etcd_client.key);
        flags.set("service-account-key-file", &self.signing_key.cert);
        if binary.version.series() >= SIGNS_TOKENS {
            flags.set("service-account-signing-key-file", &self.signing_key.key);
        }
        flags.command(binary, component, home)
    }

    /// The default namespace can appear a moment after the server is ready.
    pub fn ready_paths(binary: &Binary) -> [&'static str; 2] {
        [if binary.version.series() >= HAS_READYZ { "/readyz" } else { "/healthz" }, "/api/v1/namespaces/default"]
    }
}
