//! The peer link, between three real members.

use std::net::{Ipv4Addr, SocketAddr};

use prost::Message;
use serde_json::json;

use super::ETCD_VERSION;
use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::eventually;
use crate::support::messages::{Found, Range, range};
use crate::support::pki::{Authority, Identity};
use crate::support::proxy::Proxy;

#[derive(Clone, PartialEq, Message)]
struct Status {
    #[prost(message, required, tag = "1")]
    header: StatusHeader,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Clone, PartialEq, Message)]
struct StatusHeader {
    #[prost(uint64, tag = "2")]
    member: u64,
}

struct Trio {
    clients: Vec<Client>,
    proxy: Proxy,
    leader: usize,
    /// The first is the one that `follower` stands for.
    followers: [usize; 2],
    _members: Vec<Etcd>,
}

async fn status(client: &Client) -> Status {
    client.call("Maintenance/Status", ()).await.unwrap()
}

async fn leads(client: &Client) -> bool {
    let status = status(client).await;
    status.leader == status.header.member
}

impl Trio {
    /// Every member has `k` as "old".
    async fn start() -> Self {
        // A busy machine must not bring about an election by itself.
        let (members, proxy) = Etcd::cluster_with_proxied_peers(ETCD_VERSION, 3, "peer", &["--election-timeout=2000"]);
        let clients: Vec<_> = members.iter().map(|member| Client::new(member.address)).collect();
        clients[0].put("k", "old").await;
        let mut roles = Vec::new();
        for (index, client) in clients.iter().enumerate() {
            assert_eq!(client.values("k").await, ["old"]);
            roles.push((!leads(client).await, index));
        }
        roles.sort();
        proxy.record(json!({"type": "notice", "message": format!("m{} leads etcd", roles[0].1)})).await;
        Self { clients, proxy, leader: roles[0].1, followers: [roles[1].1, roles[2].1], _members: members }
    }

    /// By a serializable read.
    async fn own_value(&self, member: usize) -> String {
        let found: Found =
            self.clients[member].call("KV/Range", Range { serializable: true, ..range("k") }).await.unwrap();
        found.kvs[0].value.clone()
    }

    async fn catches_up(&self, member: usize) {
        eventually("the member has the write", async || self.own_value(member).await == "new").await;
    }

    async fn loses_its_leader(&self, member: usize) {
        eventually("the member has no leader", async || status(&self.clients[member]).await.leader == 0).await;
    }

    async fn write_through(&self, member: usize) {
        eventually("the write is stored", async || self.clients[member].try_put("k", "new").await.is_ok()).await;
    }
}

#[tokio::test]
async fn a_leader_that_is_cut_off_is_replaced_and_its_successor_is_left_alone() {
    let trio = Trio::start().await;
    let [first, second] = trio.followers;
    trio.proxy.inject("match: {link: peer, from: leader}, fault: partition");
    trio.loses_its_leader(trio.leader).await;
    eventually("another leads", async || leads(&trio.clients[first]).await || leads(&trio.clients[second]).await).await;
    trio.write_through(first).await;
    trio.catches_up(second).await;
    assert_eq!(trio.own_value(trio.leader).await, "old");

    let old_leader = format!("m{}", trio.leader);
    for fault in trio.proxy.journal().iter().filter(|record| record["type"] == "fault") {
        assert!(fault["from"] == *old_leader || fault["to"] == *old_leader, "{fault}");
    }
    trio.proxy.lift();
    trio.catches_up(trio.leader).await;
}

#[tokio::test]
async fn a_partition_one_way_lets_the_messages_of_the_other_way_pass() {
    let trio = Trio::start().await;
    let [cut, _] = trio.followers;
    trio.proxy.inject("match: {link: peer, from: follower}, fault: {partition: {direction: request}}");
    trio.write_through(trio.leader).await;
    trio.catches_up(cut).await;
    assert!(trio.clients[cut].try_put("k", "lost").await.unwrap_err().message().contains("timed out"));
    assert_eq!(trio.clients[trio.leader].values("k").await, ["new"]);

    trio.proxy.lift();
    trio.write_through(cut).await;
}

#[tokio::test]
async fn a_partial_partition_leaves_the_third_member_in_touch_with_both() {
    let trio = Trio::start().await;
    let [third, cut] = trio.followers;
    trio.proxy.inject(&format!("match: {{link: peer, from: m{cut}, to: leader}}, fault: partition"));
    trio.write_through(third).await;
    trio.catches_up(trio.leader).await;
    assert_eq!(trio.own_value(cut).await, "old");
    trio.loses_its_leader(cut).await;

    trio.proxy.lift();
    trio.catches_up(cut).await;
}

#[tokio::test]
async fn a_delay_or_a_narrow_link_makes_one_follower_lag_until_it_is_lifted() {
    for fault in ["{delay: 1h}", "{bandwidth: 1KiB/s}"] {
        let trio = Trio::start().await;
        let [slow, other] = trio.followers;
        trio.proxy.inject(&format!("match: {{link: peer, from: leader, to: follower}}, fault: {fault}"));
        trio.clients[trio.leader].put("large", &"x".repeat(1 << 20)).await;
        trio.write_through(trio.leader).await;
        trio.catches_up(other).await;
        assert_eq!(trio.own_value(slow).await, "old", "{fault}");

        trio.proxy.lift();
        trio.catches_up(slow).await;
    }
}

#[tokio::test]
async fn what_is_not_raft_passes_untouched() {
    use std::io::{Read, Write};
    let etcd = Etcd::start(ETCD_VERSION, &[]);
    let proxy = Proxy::start(&[&format!("--peer=127.0.0.1:0=http://{}", etcd.peer_address)]);
    proxy.inject("match: {link: peer, from: m0}, fault: partition");
    for request in ["GET /version HTTP/1.0\r\n\r\n", "\u{1}no HTTP, and long enough to be told from HTTP/2\r\n\r\n"] {
        let [direct, through] = [etcd.peer_address, proxy.address].map(|address| {
            let mut socket = crate::support::connect(address);
            socket.write_all(request.as_bytes()).unwrap();
            let mut answer = String::new();
            socket.read_to_string(&mut answer).unwrap();
            answer.lines().filter(|line| !line.starts_with("Date:")).collect::<String>()
        });
        assert!(direct.starts_with("HTTP/1."), "{direct}");
        assert_eq!(through, direct);
    }
}

/// Whether the peer port answers a client at this address.
fn is_admitted(authority: &Authority, server: SocketAddr, source: Ipv4Addr, identity: Option<&Identity>) -> bool {
    use std::io::{Read, Write};
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((source, 0)).into()).and_then(|()| socket.connect(&server.into())).unwrap();
    let session = rustls::ClientConnection::new(authority.client_config(identity, "http/1.1"), server.ip().into());
    let mut stream = rustls::StreamOwned::new(session.unwrap(), std::net::TcpStream::from(socket));
    let mut start = [0; 12];
    let answered = stream.write_all(b"GET /members HTTP/1.0\r\n\r\n").and_then(|()| stream.read_exact(&mut start));
    answered.is_ok() && start.ends_with(b"200")
}

#[test]
fn a_certificate_opens_the_peer_port_from_just_the_addresses_that_it_does_without_the_proxy() {
    let (authority, foreign) = (Authority::new("peers"), Authority::new("foreign"));
    let (own, ca) = (authority.issue("m0"), &authority.files);
    let tls = ["--peer-cert-file", &own.cert, "--peer-key-file", &own.key, "--peer-trusted-ca-file", &ca.cert];
    let etcd = Etcd::start(ETCD_VERSION, &[&tls[..], &["--peer-client-cert-auth"]].concat());
    let proxy = Proxy::start(&[
        &format!("--peer=127.0.0.1:0=https://{}", etcd.peer_address),
        &format!("--tls-cert={}", own.cert),
        &format!("--tls-key={}", own.key),
        &format!("--client-ca={}", ca.cert),
        &format!("--upstream-ca={}", ca.cert),
        "--identity=reissue",
        &format!("--issuer-cert={}", ca.cert),
        &format!("--issuer-key={}", ca.key),
    ]);
    let elsewhere = Ipv4Addr::new(127, 0, 0, 7);
    let for_elsewhere = |params: &mut rcgen::CertificateParams| {
        params.subject_alt_names = vec![rcgen::SanType::IpAddress(elsewhere.into())];
    };
    for (identity, source, expected) in [
        (Some(authority.issue_with("m1", for_elsewhere)), elsewhere, true),
        (Some(authority.issue_with("m1", for_elsewhere)), Ipv4Addr::LOCALHOST, false),
        // It names the proxy's address, and not its holder's.
        (Some(authority.issue("m1")), elsewhere, false),
        (Some(foreign.issue_with("m1", for_elsewhere)), elsewhere, false),
        (None, elsewhere, false),
    ] {
        let verdicts =
            [etcd.peer_address, proxy.address].map(|server| is_admitted(&authority, server, source, identity.as_ref()));
        assert_eq!(verdicts, [expected; 2], "from {source} with {:?}", identity.map(|identity| identity.cert));
    }
}

#[tokio::test]
async fn a_dialer_that_leaves_during_the_handshake_with_a_frozen_member_is_let_go() {
    let authority = Authority::new("peers");
    let (own, ca) = (authority.issue("m0"), &authority.files);
    let etcd = Etcd::start(ETCD_VERSION, &["--peer-cert-file", &own.cert, "--peer-key-file", &own.key]);
    let proxy = Proxy::start(&[
        &format!("--peer=127.0.0.1:0=https://{}", etcd.peer_address),
        &format!("--upstream-ca={}", ca.cert),
    ]);
    let open = || proxy.metric(r#"open_connections{listener="peer-1"}"#);
    etcd.process.freeze();
    let dialer = crate::support::connect(proxy.address);
    eventually("it is relayed", async || open() == 1.0).await;
    drop(dialer);
    eventually("it is let go", async || open() == 0.0).await;
}
