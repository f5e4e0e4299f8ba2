//! `--intercept`, in front of a real etcd.

mod access;
mod withdrawal;

use std::net::SocketAddr;
use std::process::Command;

use rustix::process::Signal;

use crate::network::{NODE, in_own_network, sh};
use crate::support::client::Client;
use crate::support::process::{Finished, Folder, Running, kubefault, program, run};
use crate::support::proxy::Proxy;
use crate::support::{assert_contains, eventually, wait_until};

const PROGRAMS: [&str; 2] = ["etcd@3.4.16", "etcdctl@3.4.16"];
const FULL: &str = "match: {link: etcd, verb: write}, fault: {error: no-space}";

/// On port 2379 of every address.
fn etcd(data: &Folder) -> Running {
    let flags =
        ["--listen-client-urls=http://[::]:2379", "--advertise-client-urls=http://127.0.0.1:2379", "--data-dir"];
    let etcd = Running::start(Command::new(program(PROGRAMS[0])).args(flags).arg(data.join("data")));
    wait_until("etcd serves", || etcd.log().contains("serving insecure client"));
    etcd
}

fn with_etcd(test: impl AsyncFnOnce()) {
    in_own_network(&PROGRAMS, || {
        let data = Folder::new();
        let _etcd = etcd(&data);
        tokio::runtime::Runtime::new().unwrap().block_on(test());
    });
}

fn address(host: &str) -> SocketAddr {
    format!("{host}:2379").parse().unwrap()
}

/// A network namespace at the other end of `eth0`.
struct OtherHost(Running);

impl OtherHost {
    const ADDRESS: &str = "192.0.2.20";

    fn start() -> Self {
        let far =
            Self(Running::start(Command::new("unshare").args(["--net", "sh", "-c", "echo ready >&2; exec sleep 600"])));
        wait_until("it has its network", || far.0.log().contains("ready"));
        sh(&format!("ip link set eth1 netns {}", far.0.id().as_raw_pid())).succeeded();
        far.run("ip link set eth1 up").succeeded();
        far.run(&format!("ip address add {}/24 dev eth1", Self::ADDRESS)).succeeded();
        far.run("ip address add 2001:db8::20/64 dev eth1 nodad").succeeded();
        far.run(&format!("ip route add default via {NODE}")).succeeded();
        far
    }

    fn run(&self, command: &str) -> Finished {
        sh(&format!("nsenter --target {} --net {command}", self.0.id().as_raw_pid()))
    }

    fn put(&self, address: &str) -> Finished {
        self.run(&format!("{} --endpoints=http://{address} put k v", program(PROGRAMS[1]).display()))
    }

    fn gets_through(&self, address: &str) -> bool {
        self.run(&format!("env -i curl --silent --max-time 30 http://{address}/version")).stdout.contains("etcdserver")
    }
}

async fn is_faulted(client: &Client) -> bool {
    client.try_put("k", "v").await.is_err_and(|status| status.message().contains("space exceeded"))
}

#[test]
fn both_ip_versions_are_steered_until_the_proxy_is_killed() {
    with_etcd(async || {
        for (listen, host) in [
            ("127.0.0.1", "127.0.0.1"),
            ("[::1]", "[::1]"),
            ("[::]", NODE),
            ("[::]", "[2001:db8::10]"),
            ("127.0.0.1", NODE),
        ] {
            let mut proxy = Proxy::start(&[&format!("--etcd={listen}:0=http://{host}:2379"), "--intercept"]);
            let client = Client::new(address(host));
            client.put("k", "v").await;
            proxy.inject(FULL);
            assert!(is_faulted(&client).await, "{listen} for {host}");
            Client::new(address("127.0.0.2")).put("k", "another address").await;

            let second =
                run(kubefault().args(["proxy", &format!("--etcd={listen}:0=http://{host}:2379"), "--intercept"]));
            assert_contains(&second.exited(4).stderr, "another kubefault");
            assert_contains(&sh("nft list ruleset").stdout, "flags owner");
            proxy.process.end_with(Signal::KILL);
            assert_eq!(sh("nft list ruleset").succeeded().stdout, "");
            eventually("the same client is served directly", async || client.try_put("k", "v").await.is_ok()).await;
        }
    });
}

#[test]
fn older_connections_stay_direct_unless_they_are_moved() {
    with_etcd(async || {
        let older = Client::new(address("127.0.0.1"));
        let route = "--etcd=127.0.0.1:0=http://127.0.0.1:2379";
        let mut watch = older.watch("k").await;
        let proxy = Proxy::start(&[route, "--intercept"]);
        proxy.inject(FULL);
        older.put("k", "direct").await;
        watch.expect(&["direct"]).await;
        eventually("the log says so", async || {
            proxy.process.log().contains("older connections to 127.0.0.1:2379 stay direct")
        })
        .await;
        drop(proxy);

        let proxy = Proxy::start(&[route, "--intercept", "--intercept-existing"]);
        proxy.inject(FULL);
        watch.next().await.unwrap_err();
        eventually("it has come back through the proxy", async || is_faulted(&older).await).await;
    });
}

#[test]
fn while_it_drains_open_calls_finish_and_new_connections_go_directly() {
    with_etcd(async || {
        let mut proxy =
            Proxy::start(&["--etcd=127.0.0.1:0=http://127.0.0.1:2379", "--intercept", "--drain-timeout=1h"]);
        proxy.inject("match: {link: etcd}, fault: hang");
        let hung = Client::new(address("127.0.0.1")).put_in_background("k", "v");
        let idle = std::net::TcpStream::connect(address("127.0.0.1"));
        eventually("both are there", async || proxy.metric(r#"open_connections{listener="etcd-1"}"#) == 2.0).await;
        proxy.has_fired(1).await;
        proxy.process.signal(Signal::TERM);
        hung.await.unwrap().unwrap();
        Client::new(address("127.0.0.1")).put("k", "v").await;
        proxy.process.assert_alive();
        drop(idle);
        assert_eq!(proxy.process.exit_code(), Some(0));
    });
}

#[test]
fn other_hosts_are_steered_unless_the_listener_is_on_loopback() {
    with_etcd(async || {
        let far = OtherHost::start();
        for (listen, host, is_steered) in
            [(NODE, NODE, true), ("0.0.0.0", NODE, true), ("[::]", "[2001:db8::10]", true), ("127.0.0.1", NODE, false)]
        {
            let target = format!("{host}:2379");
            let proxy = Proxy::start(&[&format!("--etcd={listen}:0=http://{target}"), "--intercept"]);
            far.put(&target).succeeded();
            proxy.inject(FULL);
            assert_eq!(far.put(&target).stderr.contains("space exceeded"), is_steered, "{listen} for {host}");
        }
    });
}

#[test]
fn a_pod_that_dials_a_service_is_steered_once_that_is_translated() {
    with_etcd(async || {
        let pod = OtherHost::start();
        let rule = format!("ip daddr 10.96.0.1 tcp dport 443 dnat to {NODE}:2379");
        sh(&format!("nft 'table ip services {{ chain in {{ type nat hook prerouting priority dstnat; {rule}; }}; }}'"))
            .succeeded();
        let proxy = Proxy::start(&[&format!("--etcd={NODE}:0=http://{NODE}:2379"), "--intercept"]);
        pod.put("10.96.0.1:443").succeeded();
        proxy.inject(FULL);
        assert_contains(&pod.put("10.96.0.1:443").stderr, "space exceeded");
    });
}

#[test]
fn a_listener_that_refuses_lets_nobody_by_and_opens_again() {
    with_etcd(async || {
        let proxy = Proxy::start(&["--etcd=127.0.0.1:0=http://127.0.0.1:2379", "--intercept"]);
        proxy.inject("match: {link: etcd}, fault: {partition: refuse}");
        let refusal = std::net::TcpStream::connect(address("127.0.0.1")).unwrap_err();
        assert_eq!(refusal.kind(), std::io::ErrorKind::ConnectionRefused);
        proxy.inject(FULL);
        assert!(is_faulted(&Client::new(address("127.0.0.1"))).await);
    });
}

#[test]
fn it_says_why_it_cannot_intercept() {
    with_etcd(async || {
        let proxy = format!(
            "{} proxy --etcd=127.0.0.1:0=http://127.0.0.1:2379 --intercept",
            kubefault().get_program().display()
        );
        assert_contains(&sh(&format!("unshare --user {proxy}")).exited(4).stderr, "needs root, or CAP_NET_ADMIN");
        sh("nft 'table ip other { chain out { type route hook output priority mangle; meta mark set 0; }; }'")
            .succeeded();
        assert_contains(&sh(&proxy).exited(4).stderr, "the proxy would be steered to itself");
    });
}
