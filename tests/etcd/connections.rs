//! `partition` and `goaway`.

use std::io::ErrorKind;
use std::net::TcpStream;

use super::{ETCD_VERSION, rig};
use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::eventually;
use crate::support::messages::{put, range, watch_from};
use crate::support::proxy::Proxy;
use crate::support::rig::Rig;
use crate::support::wire::{ENHANCE_YOUR_CALM, Frame, Wire, framed};

const NOTHING: [&str; 0] = [];

fn established(rig: &Rig) -> Wire {
    let mut wire = Wire::connect(rig.proxy.address);
    assert_eq!(wire.call("KV/Range", &range("k")).field("grpc-status"), "0");
    wire
}

fn partition(rig: &Rig, settings: &str) {
    rig.proxy.inject(&format!("match: {{link: etcd}}, fault: {{partition: {settings}}}"));
}

#[tokio::test]
async fn a_blackhole_stops_calls_and_pings_and_then_lets_them_flow_on() {
    let rig = rig();
    let mut wire = established(&rig);
    partition(&rig, "blackhole");
    wire.ping();
    let stream = wire.start("KV/Put", &put("k", "v"));
    assert!(wire.is_silent());
    assert_eq!(rig.direct.values("k").await, NOTHING);

    rig.proxy.lift();
    assert_eq!(wire.answer(stream).field("grpc-status"), "0");
    assert_eq!(rig.direct.values("k").await, ["v"]);
}

#[tokio::test]
async fn a_blackhole_for_responses_lets_writes_land_unanswered() {
    let rig = rig();
    let mut wire = established(&rig);
    partition(&rig, "{direction: response}");
    let stream = wire.start("KV/Put", &put("k", "v"));
    wire.flush();
    eventually("the write lands", async || rig.direct.values("k").await == ["v"]).await;
    assert!(wire.is_silent());

    rig.proxy.lift();
    assert_eq!(wire.answer(stream).field("grpc-status"), "0");
}

#[tokio::test]
async fn a_blackhole_for_requests_still_delivers_events() {
    let rig = rig();
    let mut watches = rig.client.watch("/a/").await;
    partition(&rig, "{direction: request}");
    let stuck = rig.client.put_in_background("/a/stuck", "stuck");
    rig.direct.put("/a/k", "event").await;
    watches.expect(&["event"]).await;
    assert_eq!(rig.direct.values("/a/").await, ["event"]);

    rig.proxy.lift();
    stuck.await.unwrap().unwrap();
    watches.expect(&["stuck"]).await;
}

#[tokio::test]
async fn healing_with_a_reset_throws_the_held_bytes_away() {
    let rig = rig();
    let mut wire = established(&rig);
    partition(&rig, "{heal: reset}");
    wire.start("KV/Put", &put("k", "v"));
    assert!(wire.is_silent());

    rig.proxy.lift();
    assert_eq!(wire.next(), Frame::Closed);
    assert_eq!(rig.client.values("k").await, NOTHING);
}

#[tokio::test]
async fn a_blackhole_can_take_only_existing_or_only_new_connections() {
    let rig = rig();
    for (connections, cuts_old) in [("existing", true), ("new", false)] {
        let old = established(&rig);
        partition(&rig, &format!("{{connections: {connections}}}"));
        let new = Wire::connect(rig.proxy.address);
        let (mut cut, mut spared) = if cuts_old { (old, new) } else { (new, old) };
        let stream = cut.start("KV/Put", &put(connections, "v"));
        assert_eq!(spared.call("KV/Range", &range("k")).field("grpc-status"), "0");
        assert!(cut.is_silent());
        assert_eq!(rig.direct.values(connections).await, NOTHING);

        rig.proxy.lift();
        assert_eq!(cut.answer(stream).field("grpc-status"), "0");
    }
}

#[tokio::test]
async fn a_reset_ends_the_connections_of_one_user_agent() {
    let rig = rig();
    let victim = Client::named(rig.proxy.address, "victim");
    let mut ended = victim.watch("/a/").await;
    let mut spared = rig.client.watch("/a/").await;
    rig.proxy.inject("match: {link: etcd, userAgent: 'victim*'}, fault: {partition: reset}");
    ended.next().await.unwrap_err();
    victim.try_put("/a/k", "lost").await.unwrap_err();
    rig.client.put("/a/k", "spared").await;
    spared.expect(&["spared"]).await;

    rig.proxy.lift();
    Client::named(rig.proxy.address, "victim").put("/a/k", "back").await;
    spared.expect(&["back"]).await;
}

#[tokio::test]
async fn refuse_closes_the_port_and_opens_it_again() {
    let rig = rig();
    let mut wire = established(&rig);
    partition(&rig, "refuse");
    assert_eq!(TcpStream::connect(rig.proxy.address).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    assert_eq!(wire.next(), Frame::Closed);

    rig.proxy.lift();
    rig.client.put("k", "v").await;
    assert_eq!(rig.direct.values("k").await, ["v"]);
}

#[tokio::test]
async fn each_member_of_a_cluster_has_a_listener_that_can_be_cut_alone() {
    let members = Etcd::cluster(ETCD_VERSION, 3, "http", &[]);
    let routes: Vec<_> = members.iter().map(|member| format!("--etcd=127.0.0.1:0={}", member.url)).collect();
    let proxy = Proxy::start(&routes.iter().map(String::as_str).collect::<Vec<_>>());
    let client = |name| Client::new(proxy.listener(name));
    client("etcd-2").put("k", "before").await;

    proxy.inject("match: {link: etcd, listener: etcd-2}, fault: {partition: reset}");
    client("etcd-2").try_put("k", "lost").await.unwrap_err();
    assert_eq!(client("etcd-1").values("k").await, ["before"]);

    proxy.inject(&format!("match: {{link: etcd, upstream: '{}'}}, fault: {{partition: reset}}", members[2].address));
    client("etcd-3").get("k").await.unwrap_err();
    assert_eq!(client("etcd-2").values("k").await, ["before"]);
}

#[tokio::test]
async fn a_graceful_goaway_lets_open_streams_go_on() {
    let rig = rig();
    let mut wire = established(&rig);
    let watch = wire.open("Watch/Watch", &[]);
    wire.data(watch, &framed(&watch_from("k", 0)), false);
    wire.until(|frame| matches!(frame, Frame::Data { .. }));
    rig.proxy.inject("match: {link: etcd}, when: {count: 1}, fault: {goaway: graceful}");
    assert_eq!(wire.next(), Frame::GoAway { code: 0, debug: String::new() });

    rig.client.put("k", "v").await;
    wire.until(|frame| matches!(frame, Frame::Data { stream, .. } if *stream == watch));
    assert_eq!(rig.direct.values("k").await, ["v"]);
}

#[tokio::test]
async fn a_goaway_with_a_code_ends_the_connection() {
    let rig = rig();
    let mut wire = established(&rig);
    rig.proxy.inject("match: {link: etcd}, when: {count: 1}, fault: {goaway: {code: ENHANCE_YOUR_CALM}}");
    assert_eq!(wire.next(), Frame::GoAway { code: ENHANCE_YOUR_CALM, debug: String::new() });
    wire.start("KV/Put", &put("k", "v"));
    assert_eq!(wire.next(), Frame::Closed);
    assert_eq!(rig.client.values("k").await, NOTHING);
}

#[tokio::test]
async fn the_call_that_triggers_a_partition_never_reaches_etcd() {
    let rig = rig();
    for mode in ["reset", "refuse"].repeat(5) {
        let mut wire = established(&rig);
        rig.proxy.inject(&format!(
            "match: {{link: etcd}}, when: {{trigger: {{verb: write}}}}, fault: {{partition: {mode}}}"
        ));
        wire.start("KV/Put", &put("k", "v"));
        assert_eq!(wire.next(), Frame::Closed);
        rig.proxy.lift();
    }
    assert_eq!(rig.client.values("k").await, NOTHING);
}
