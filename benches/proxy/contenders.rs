//! The proxies that are compared. Each of the others has one thread, large buffers and large windows.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::pki::Authority;
use crate::support::process::{Folder, Running, kubefault, program};
use crate::support::{DEFAULT_ETCD, plan, wait_until};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Kubefault,
    WithRules,
    WithJournal,
    WithMetrics,
    Tcp,
    HaproxyTcp,
    Toxiproxy,
    Haproxy,
    Nginx,
    Nghttpx,
    GrpcProxy,
}

pub struct Started {
    pub process: Running,
    pub address: SocketAddr,
    _folder: Folder,
}

/// As many as a plan can have, with a wildcard at the end, the start or both. All share much of their text with the calls.
fn rules_that_do_not_match() -> String {
    let rule = |number: usize| {
        let matcher = match number % 5 {
            0 => format!("verb: read, resource: configmaps, name: 'small-{number}-*'"),
            1 => format!("resource: '*', namespace: '*-{number}'"),
            2 => format!("key: '/registry/configmaps/default/{number}/*'"),
            3 => format!("key: '/registry/*/team-{number}/*'"),
            _ => format!("name: ['*-{number}-*', 's*{number}*l']"),
        };
        format!("- {{name: r{number}, match: {{link: etcd, {matcher}}}, fault: {{delay: 1s}}}}\n")
    };
    plan(&(0..1000).map(rule).collect::<String>())
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kubefault => "kubefault",
            Self::WithRules => "kubefault-rules",
            Self::WithJournal => "kubefault-journal",
            Self::WithMetrics => "kubefault-admin",
            Self::Tcp => "kubefault-tcp",
            Self::HaproxyTcp => "haproxy-tcp",
            Self::Toxiproxy => "toxiproxy",
            Self::Haproxy => "haproxy",
            Self::Nginx => "nginx",
            Self::Nghttpx => "nghttpx",
            Self::GrpcProxy => "grpc-proxy",
        }
    }

    /// It is measured against the cheapest of these.
    pub fn rivals(self) -> &'static [Self] {
        match self {
            Self::Kubefault => &[Self::Haproxy, Self::Nginx, Self::Nghttpx, Self::GrpcProxy],
            Self::WithRules | Self::WithJournal | Self::WithMetrics => &[Self::Kubefault],
            Self::Tcp => &[Self::HaproxyTcp, Self::Toxiproxy],
            _ => &[],
        }
    }

    /// With an authority, both legs have mutual TLS.
    pub fn start(self, upstream: SocketAddr, authority: Option<&Authority>, toxiproxy: Option<&Path>) -> Started {
        let folder = Folder::new();
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = match self {
            Self::Haproxy | Self::HaproxyTcp => self.haproxy(address, upstream, authority, &folder),
            Self::Nginx => nginx(address, upstream, &folder),
            Self::Nghttpx => nghttpx(address, upstream),
            Self::Toxiproxy => toxiproxy_at(toxiproxy.expect("--toxiproxy names it"), address, upstream, &folder),
            Self::GrpcProxy => grpc_proxy(address, upstream),
            _ => self.kubefault(address, upstream, authority, &folder),
        };
        // Or else glibc gives large buffers back to the kernel after every request.
        command.env("MALLOC_TRIM_THRESHOLD_", "268435456").env("MALLOC_MMAP_THRESHOLD_", "33554432");
        let mut process = Running::start(command.current_dir(folder.path()).stdout(Stdio::null()));
        wait_until("the contender listens", || {
            process.assert_alive();
            TcpStream::connect(address).is_ok()
        });
        Started { process, address, _folder: folder }
    }

    fn kubefault(
        self,
        listen: SocketAddr,
        upstream: SocketAddr,
        authority: Option<&Authority>,
        folder: &Folder,
    ) -> Command {
        let mut command = kubefault();
        let scheme = if authority.is_some() { "https" } else { "http" };
        command.arg("proxy").arg(if self == Self::Tcp {
            format!("--tcp={listen}={upstream}")
        } else {
            format!("--etcd={listen}={scheme}://{upstream}")
        });
        command.args(match self {
            Self::WithRules => Some(format!("--plan={}", folder.write("plan.yaml", rules_that_do_not_match()))),
            Self::WithJournal => Some("--journal=journal".into()),
            Self::WithMetrics => Some("--admin=127.0.0.1:0".into()),
            _ => None,
        });
        if let Some(authority) = authority {
            let own = authority.issue("proxy");
            let ca = &authority.files.cert;
            let client = authority.client();
            command.args(["--tls-cert", &own.cert, "--tls-key", &own.key, "--client-ca", ca]);
            command.args(["--upstream-cert", &client.cert, "--upstream-key", &client.key, "--upstream-ca", ca]);
        }
        command
    }

    fn haproxy(
        self,
        listen: SocketAddr,
        upstream: SocketAddr,
        authority: Option<&Authority>,
        folder: &Folder,
    ) -> Command {
        let (mode, leg) = match authority {
            _ if self == Self::HaproxyTcp => ("option splice-auto", String::new()),
            None => ("mode http\n http-reuse always", "proto h2".into()),
            Some(authority) => {
                let own = authority.issue("proxy");
                let both =
                    folder.write("own.pem", [own.cert, own.key].map(|file| std::fs::read(file).unwrap()).concat());
                (
                    "mode http\n http-reuse always",
                    format!("ssl crt {both} ca-file {} verify required alpn h2", authority.files.cert),
                )
            }
        };
        let config = format!(
            "global\n nbthread 1\n maxconn 1000\n tune.bufsize 65536\n tune.h2.initial-window-size 4194304
 tune.h2.max-concurrent-streams 1000\nlisten etcd\n timeout connect 5s\n timeout client 60s\n timeout server 60s
 {mode}\n bind {listen} {leg}\n server etcd {upstream} {leg}\n"
        );
        let mut command = Command::new("haproxy");
        command.args(["-db", "-f", &folder.write("haproxy.cfg", config)]);
        command
    }
}

fn nginx(listen: SocketAddr, upstream: SocketAddr, folder: &Folder) -> Command {
    let folders =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;")).join(" ");
    let config = format!(
        "daemon off; master_process off; pid pid; events {{ worker_connections 4096; }}
        http {{
          access_log off; {folders}
          keepalive_requests 100000000; http2_max_concurrent_streams 1000; http2_chunk_size 64k; grpc_buffer_size 128k;
          upstream etcd {{ server {upstream}; keepalive 512; keepalive_requests 100000000; }}
          server {{ listen {listen} http2; location / {{ grpc_pass grpc://etcd; }} }}
        }}"
    );
    let mut command = Command::new("nginx");
    command.args(["-p", ".", "-e", "stderr", "-c", &folder.write("nginx.conf", config)]);
    command
}

fn nghttpx(listen: SocketAddr, upstream: SocketAddr) -> Command {
    let mut command = Command::new("nghttpx");
    command.args(["--conf=/dev/null", "--single-process", "--workers=1", "--no-via", "--no-ocsp"]);
    command.args([
        format!("--frontend=127.0.0.1,{};no-tls", listen.port()),
        format!("--backend=127.0.0.1,{};;proto=h2", upstream.port()),
    ]);
    command.args(["--frontend-http2-max-concurrent-streams=1000", "--frontend-http2-connection-window-size=16M"]);
    command.args(["--frontend-http2-window-size=4M", "--backend-http2-window-size=4M", "--backend-response-buffer=1M"]);
    command
}

fn grpc_proxy(listen: SocketAddr, upstream: SocketAddr) -> Command {
    let mut command = Command::new(program(&format!("etcd@{DEFAULT_ETCD}")));
    command.env("GOMAXPROCS", "1").args(["grpc-proxy", "start"]).arg(format!("--endpoints={upstream}"));
    command.args([format!("--listen-addr={listen}"), format!("--advertise-client-url={listen}")]);
    command
}

fn toxiproxy_at(binary: &Path, listen: SocketAddr, upstream: SocketAddr, folder: &Folder) -> Command {
    let proxies = serde_json::json!([{"name": "etcd", "listen": listen, "upstream": upstream, "enabled": true}]);
    let mut command = Command::new(std::path::absolute(binary).unwrap());
    command.env("GOMAXPROCS", "1").env("LOG_LEVEL", "error");
    command.args(["-host", "127.0.0.1", "-port", "0", "-config", &folder.write("proxies.json", proxies.to_string())]);
    command
}
