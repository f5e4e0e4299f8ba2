//! A real etcd.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use super::pki::Authority;
use super::process::{Finished, Folder, Port, Running, program, run};
use super::proxy::Proxy;
use super::wait_until;

pub struct Etcd {
    pub process: Running,
    pub address: SocketAddr,
    pub peer_address: SocketAddr,
    pub url: String,
    command: Command,
    _ports: [Port; 2],
    _data: Folder,
}

/// So that a single member elects itself at once.
const QUICK: [&str; 2] = ["--heartbeat-interval=10", "--election-timeout=100"];

/// For clients, and for peers.
fn reserve(members: usize) -> Vec<[Port; 2]> {
    (0..members).map(|_| [Port::reserve(), Port::reserve()]).collect()
}

impl Etcd {
    pub fn start(version: &str, flags: &[&str]) -> Self {
        Self::cluster(version, 1, "http", &[&QUICK, flags].concat()).remove(0)
    }

    /// It serves TLS, and demands a certificate of this authority.
    pub fn secure(version: &str, authority: &Authority, flags: &[&str]) -> Self {
        let own = authority.issue("etcd");
        let ca = &authority.files.cert;
        let tls = ["--cert-file", &own.cert, "--key-file", &own.key, "--client-cert-auth", "--trusted-ca-file", ca];
        Self::cluster(version, 1, "https", &[&QUICK[..], &tls, flags].concat()).remove(0)
    }

    /// The file of a secure member's own certificate.
    #[allow(dead_code, reason = "only the slow suite uses it")]
    pub fn certificate(&self) -> &OsStr {
        self.command.get_args().skip_while(|flag| *flag != "--cert-file").nth(1).unwrap()
    }

    pub fn cluster(version: &str, size: usize, scheme: &str, flags: &[&str]) -> Vec<Self> {
        let ports = reserve(size);
        let peers: Vec<_> = ports.iter().map(|[_, peer]| peer.address).collect();
        Self::members(version, ports, &peers, scheme, flags)
    }

    /// Its members reach each other through the proxy's tcp or peer link.
    pub fn cluster_with_proxied_peers(version: &str, size: usize, link: &str, flags: &[&str]) -> (Vec<Self>, Proxy) {
        let ports = reserve(size);
        let scheme = if link == "tcp" { "" } else { "http://" };
        let routes: Vec<_> =
            ports.iter().map(|[_, peer]| format!("--{link}=127.0.0.1:0={scheme}{}", peer.address)).collect();
        let proxy = Proxy::start(&routes.iter().map(String::as_str).collect::<Vec<_>>());
        let peers: Vec<_> = (1..=size).map(|number| proxy.listener(&format!("{link}-{number}"))).collect();
        (Self::members(version, ports, &peers, "http", flags), proxy)
    }

    fn members(
        version: &str,
        ports: Vec<[Port; 2]>,
        advertised: &[SocketAddr],
        scheme: &str,
        flags: &[&str],
    ) -> Vec<Self> {
        let peer_scheme = if flags.contains(&"--peer-cert-file") { "https" } else { "http" };
        let peers = advertised.iter().enumerate().map(|(index, address)| format!("m{index}={peer_scheme}://{address}"));
        let peers = peers.collect::<Vec<_>>().join(",");
        let start = |(index, ports): (usize, [Port; 2])| {
            let address = ports[0].address;
            let data = Folder::new();
            let url = format!("{scheme}://{address}");
            let peer_address = ports[1].address;
            let peer = format!("{peer_scheme}://{peer_address}");
            let mut command = Command::new(program(&format!("etcd@{version}")));
            command.env_clear().stdout(Stdio::null()).args(flags);
            command.envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")));
            command.args([
                "--name",
                &format!("m{index}"),
                "--data-dir",
                &data.join("data"),
                "--initial-cluster",
                &peers,
            ]);
            command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
            command.args([
                "--listen-peer-urls",
                &peer,
                "--initial-advertise-peer-urls",
                &format!("{peer_scheme}://{}", advertised[index]),
            ]);
            Self {
                process: Running::start(&mut command),
                address,
                peer_address,
                url,
                command,
                _ports: ports,
                _data: data,
            }
        };
        let mut members: Vec<_> = ports.into_iter().enumerate().map(start).collect();
        members.iter_mut().for_each(Self::wait_until_ready);
        members
    }

    fn wait_until_ready(&mut self) {
        wait_until("etcd serves", || {
            self.process.assert_alive();
            let log = self.process.log();
            ["serving insecure client", "serving client"].iter().any(|line| log.contains(line))
        });
    }

    /// With the same ports and data, after it has ended.
    pub fn restart(&mut self) {
        self.process = Running::start(&mut self.command);
        self.wait_until_ready();
    }
}

pub fn etcdctl(version: &str, url: &str, arguments: &[&str]) -> Finished {
    let mut command = Command::new(program(&format!("etcdctl@{version}")));
    run(command.env_clear().env("ETCDCTL_API", "3").args(["--endpoints", url]).args(arguments))
}
