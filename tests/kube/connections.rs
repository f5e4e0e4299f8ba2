//! The balancer, partitions and `goaway` on the kube link, and the tcp link in front of an apiserver.

use std::net::{IpAddr, SocketAddr};

use serde_json::json;
use socket2::{Domain, Socket, Type};

use super::{CLUSTER, room};
use crate::support::api::{Api, BOTH, Http};
use crate::support::cluster::{Mode, config_map};
use crate::support::process::Port;
use crate::support::proxy::Proxy;
use crate::support::wait_until;
use crate::support::wire::Frame;

/// More addresses for the one apiserver.
fn tcp_listeners() -> (Proxy, [SocketAddr; 2]) {
    let route = format!("--tcp=127.0.0.1:0={}", CLUSTER.address);
    let proxy = Proxy::start(&[&route, &route]);
    let addresses = ["tcp-1", "tcp-2"].map(|name| proxy.listener(name));
    (proxy, addresses)
}

fn balancer(upstreams: &[SocketAddr], how: &str) -> Proxy {
    let urls: Vec<_> = upstreams.iter().map(|address| format!("https://{address}")).collect();
    CLUSTER.proxy_with(Mode::Reissue, &urls.join(","), &["--balance", how])
}

fn from(last_octet: u8, proxy: &Proxy) -> Api {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::new(IpAddr::from([127, 0, 0, last_octet]), 0).into()).unwrap();
    socket.connect(&proxy.address.into()).unwrap();
    socket.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
    Api::over(socket.into(), Http::Two, |alpn| CLUSTER.ca.client_config(Some(&CLUSTER.admin), alpn))
}

/// Makes a call from each of these addresses, and gives the place of the upstream that each went to.
async fn spread(proxy: &Proxy, upstreams: &[SocketAddr], last_octets: &[u8]) -> Vec<usize> {
    let mut places = Vec::new();
    for (connection, octet) in (1..).zip(last_octets) {
        from(*octet, proxy).get("/version").is(200);
        let record = proxy.record(json!({"type": "call", "connection": connection})).await;
        places.extend(upstreams.iter().position(|address| record["upstream"] == address.to_string()));
    }
    places
}

#[tokio::test]
async fn the_balancer_takes_turns_or_goes_by_address_and_passes_over_a_dead_upstream() {
    let (_listeners, live) = tcp_listeners();
    let dead = Port::reserve();
    assert_eq!(spread(&balancer(&live, "round-robin"), &live, &[2, 2, 2, 2]).await, [0, 1, 0, 1]);
    assert_eq!(spread(&balancer(&live, "source-hash"), &live, &[2, 2, 3, 3, 2]).await, [1, 1, 0, 0, 1]);
    let with_dead = [dead.address, live[0]];
    for how in ["round-robin", "source-hash"] {
        assert_eq!(spread(&balancer(&with_dead, how), &with_dead, &[2, 3]).await, [1, 1]);
    }
}

#[test]
fn a_partition_of_one_upstream_is_not_routed_around() {
    let (_listeners, live) = tcp_listeners();
    let proxy = balancer(&live, "source-hash");
    proxy.inject(&format!("match: {{link: kube, upstream: '{}'}}, fault: {{partition: reset}}", live[1]));
    let mut cut = from(2, &proxy);
    cut.start("GET /version", "");
    assert_eq!(cut.head(), None);
    from(3, &proxy).get("/version").is(200);
    proxy.lift();
    from(2, &proxy).get("/version").is(200);
}

#[test]
fn one_clients_answers_can_be_cut_while_its_writes_land() {
    let room = room();
    let victim = CLUSTER.user("victim", "system:masters");
    for http in BOTH {
        let mut api = CLUSTER.connect(room.proxy.address, http, Some(&victim));
        api.get("/version").is(200);
        room.proxy.inject("match: {link: kube, client: victim}, fault: {partition: {direction: response}}");
        api.start(&format!("POST {}", room.maps), config_map("a", "v"));
        wait_until("the write lands", || room.client(http).get(&room.path("a")).status == 200);
        assert!(http == Http::One || api.wire().is_silent());

        room.proxy.lift();
        api.finish().is(201);
        room.delete("a");
    }
}

#[tokio::test]
async fn goaway_lets_a_watch_go_on_and_is_skipped_without_http2() {
    let room = room();
    let mut watches = BOTH.map(|http| room.client(http).watching(&format!("{}?watch=1&resourceVersion=0", room.maps)));
    room.proxy.inject("match: {link: kube}, fault: goaway");
    assert_eq!(watches[0].wire().next(), Frame::GoAway { code: 0, debug: String::new() });
    room.proxy.has_skipped("does not speak HTTP/2").await;
    room.set("a", "goes on");
    watches.iter_mut().for_each(|watch| watch.expect(&["goes on"]));
}

#[test]
fn the_tcp_link_needs_no_keys_and_can_be_cut() {
    let (proxy, [address, _]) = tcp_listeners();
    let mut api = CLUSTER.connect(address, Http::Two, Some(&CLUSTER.admin));
    api.get("/api/v1/secrets").is(200);
    proxy.inject("match: {link: tcp, listener: tcp-1}, fault: partition");
    api.start("GET /api/v1/secrets", "");
    assert!(api.wire().is_silent());
    proxy.lift();
    api.finish().is(200);
}
