//! A real etcd.

use std::net::SocketAddr;
use std::process::{Command, Stdio};

use super::pki::Authority;
use super::process::{Finished, Folder, Port, Running, program, run};
use super::wait_until;

pub struct Etcd {
    pub process: Running,
    pub address: SocketAddr,
    pub url: String,
    command: Command,
    _ports: [Port; 2],
    _data: Folder,
}

/// So that a single member elects itself at once.
const QUICK: [&str; 2] = ["--heartbeat-interval=10", "--election-timeout=100"];

impl Etcd {
    pub fn start(version: &str, flags: &[&str]) -> Self {
        Self::cluster(version, 1, "http", &[&QUICK, flags].concat()).remove(0)
    }

    /// It serves TLS, and demands a certificate of this authority.
    pub fn secure(version: &str, authority: &Authority, flags: &[&str]) -> Self {
        let (own, ca) = (authority.issue("etcd"), &authority.files.cert);
        let tls = ["--cert-file", &own.cert, "--key-file", &own.key, "--client-cert-auth", "--trusted-ca-file", ca];
        Self::cluster(version, 1, "https", &[&QUICK[..], &tls, flags].concat()).remove(0)
    }

    pub fn cluster(version: &str, size: usize, scheme: &str, flags: &[&str]) -> Vec<Self> {
        let ports: Vec<_> = (0..size).map(|_| [Port::reserve(), Port::reserve()]).collect();
        let peers = ports.iter().enumerate().map(|(index, [_, peer])| format!("m{index}=http://{}", peer.address));
        let peers = peers.collect::<Vec<_>>().join(",");
        let start = |(index, ports): (usize, [Port; 2])| {
            let (address, data) = (ports[0].address, Folder::new());
            let (url, peer) = (format!("{scheme}://{address}"), format!("http://{}", ports[1].address));
            let mut command = Command::new(program(&format!("etcd@{version}")));
            command.env_clear().stdout(Stdio::null()).args(flags);
            command.args([
                "--name",
                &format!("m{index}"),
                "--data-dir",
                &data.join("data"),
                "--initial-cluster",
                &peers,
            ]);
            command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
            command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
            Self { process: Running::start(&mut command), address, url, command, _ports: ports, _data: data }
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
