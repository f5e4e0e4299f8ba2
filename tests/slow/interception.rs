//! `--intercept`, in front of a real etcd.

use std::net::SocketAddr;
use std::process::Command;

use rustix::process::Signal;

use crate::network::{NODE, in_own_network, sh};
use crate::support::client::Client;
use crate::support::process::{Folder, Running, kubefault, program, run};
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
        let (older, route) = (Client::new(address("127.0.0.1")), "--etcd=127.0.0.1:0=http://127.0.0.1:2379");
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
        let (hung, idle) = (
            Client::new(address("127.0.0.1")).put_in_background("k", "v"),
            std::net::TcpStream::connect(address("127.0.0.1")),
        );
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
        let far = Running::start(Command::new("unshare").args(["--net", "sh", "-c", "echo ready >&2; exec sleep 600"]));
        wait_until("it has its network", || far.log().contains("ready"));
        let there = format!("nsenter --target {} --net", far.id().as_raw_pid());
        sh(&format!("ip link set eth1 netns {}; {there} ip link set eth1 up", far.id().as_raw_pid())).succeeded();
        sh(&format!(
            "{there} ip address add 192.0.2.20/24 dev eth1; {there} ip address add 2001:db8::20/64 dev eth1 nodad"
        ))
        .succeeded();
        for (listen, host, is_steered) in
            [(NODE, NODE, true), ("0.0.0.0", NODE, true), ("[::]", "[2001:db8::10]", true), ("127.0.0.1", NODE, false)]
        {
            let proxy = Proxy::start(&[
                &format!("--etcd={listen}:0=http://127.0.0.1:2379"),
                "--intercept",
                &format!("{host}:2379"),
            ]);
            let put =
                || sh(&format!("{there} {} --endpoints=http://{host}:2379 put k v", program(PROGRAMS[1]).display()));
            put().succeeded();
            assert_eq!(proxy.process.log().contains("to a server that is on loopback"), is_steered);
            proxy.inject(FULL);
            assert_eq!(put().stderr.contains("space exceeded"), is_steered, "{listen} for {host}");
        }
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
