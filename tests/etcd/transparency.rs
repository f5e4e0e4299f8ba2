//! With no rule firing, a client cannot tell the proxy from etcd.

use std::process::Stdio;

use prost::Message;
use rustix::process::Signal;

use super::{ETCD_VERSION, rig};
use crate::support::client::Client;
use crate::support::etcd::{Etcd, etcdctl};
use crate::support::messages::*;
use crate::support::process::{Folder, kubefault};
use crate::support::proxy::Proxy;
use crate::support::wire::{CANCEL, Frame, Wire, framed};
use crate::support::{assert_contains, eventually, http};

/// A rule makes the proxy look into every call, which is another path through it.
const IDLE_RULE: &str = "match: {link: etcd, key: never-used}, fault: hang";

#[tokio::test]
async fn answers_and_errors_of_every_service_are_the_same_frames() {
    let rig = rig();
    rig.direct.put("k", "v").await;
    rig.direct.call::<Done>("Lease/LeaseGrant", Numbers(600, 7)).await.unwrap();
    let with_unknown_field = [range("k").encode_to_vec(), vec![0xf8, 0x07, 1]].concat();
    let prefixed = |bytes: &[u8]| [&[0, 0, 0, 0, bytes.len() as u8], bytes].concat();
    let mut calls = vec![
        ("KV/Range", framed(&range("k"))),
        ("KV/Range", prefixed(&with_unknown_field)),
        ("KV/Range", prefixed(&[0xff; 7])),
        ("KV/Range", [&[1, 0, 0, 0, 3][..], b"zip"].concat()),
        ("KV/DeleteRange", framed(&range("absent"))),
        ("KV/Txn", framed(&guarded_write("k", 1, Some("w")))),
        ("KV/Compact", framed(&Numbers(999, 0))),
        ("Lease/LeaseGrant", framed(&Numbers(600, 7))),
        ("Lease/LeaseRevoke", framed(&Numbers(8, 0))),
        ("Lease/LeaseKeepAlive", framed(&Numbers(7, 0))),
    ];
    let without_arguments = "KV/Put KV/RangeStream KV/NoSuchMethod NoSuchService/Method Lease/LeaseLeases \
        Cluster/MemberList Maintenance/Alarm Auth/UserList Auth/RoleGet";
    calls.extend(without_arguments.split(' ').map(|method| (method, framed(&()))));

    let [mut direct, mut through] = [rig.etcd.address, rig.proxy.address].map(Wire::connect);
    for _ in ["no plan", "a plan that does not fire"] {
        for (method, bytes) in &calls {
            let [real, relayed] = [&mut direct, &mut through].map(|wire| {
                let stream = wire.open(method, &[]);
                wire.data(stream, bytes, true);
                wire.answer(stream)
            });
            assert_eq!(relayed, real, "{method}");
        }
        rig.proxy.inject(IDLE_RULE);
    }
    rig.proxy.has_noted("is not valid protobuf; it is forwarded untouched").await;
}

#[tokio::test]
async fn etcdctl_works_through_the_proxy() {
    let rig = rig();
    let folder = Folder::new();
    let through = |command: &str| {
        let url = format!("http://{}", rig.proxy.address);
        etcdctl(ETCD_VERSION, &url, &command.split(' ').collect::<Vec<_>>()).succeeded().stdout
    };
    through("put k v");
    assert_eq!(through("get k"), "k\nv\n");
    assert_contains(&through("member list"), &rig.etcd.url);
    assert_contains(&through("endpoint status"), ETCD_VERSION);
    assert_contains(&through("lease grant 60"), "granted");
    assert_contains(&through("role add reader"), "created");
    through("defrag");
    through(&format!("snapshot save {}", folder.join("snapshot")));
    // It ends with its own checksum. From 3.6 on, etcdctl has no command that checks it.
    let snapshot = std::fs::read(folder.join("snapshot")).unwrap();
    let (database, checksum) = snapshot.split_at(snapshot.len() - 32);
    assert_eq!(ring::digest::digest(&ring::digest::SHA256, database).as_ref(), checksum);
}

#[tokio::test]
async fn messages_may_straddle_frames_in_any_way() {
    let rig = rig();
    rig.proxy.inject("match: {link: etcd, key: refused}, fault: {error: no-space}");
    let mut wire = Wire::connect(rig.proxy.address);
    for (key, status) in [("taken", "0"), ("refused", "8")] {
        let stream = wire.open("KV/Put", &[]);
        for byte in framed(&put(key, "v")) {
            wire.data(stream, &[byte], false);
            wire.flush();
        }
        wire.data(stream, &[], true);
        assert_eq!(wire.answer(stream).field("grpc-status"), status);
    }
    assert_eq!(rig.direct.values("taken").await, ["v"]);
}

#[tokio::test]
async fn a_watch_stream_flows_both_ways_and_its_cancellation_reaches_etcd() {
    let rig = rig();
    let has_watchers = async |count: u32| {
        let (_, metrics) = http("GET", &format!("{}/metrics", rig.etcd.url), &[], b"").unwrap();
        metrics.contains(&format!("\netcd_debugging_mvcc_watcher_total {count}\n"))
    };
    let mut watches = rig.client.watch("/a/").await;
    let second = watches.and("/b/").await;
    rig.client.put("/b/k", "b").await;
    watches.expect(&["b"]).await;
    watches.send(WatchRequest { cancel: Some(Numbers(second, 0)), ..WatchRequest::default() });
    assert!(watches.next().await.unwrap().canceled);
    assert!(has_watchers(1).await);

    drop(watches);
    eventually("etcd has no watcher", async || has_watchers(0).await).await;
}

#[tokio::test]
async fn a_deadline_reaches_etcd() {
    let rig = rig();
    let mut wire = Wire::connect(rig.proxy.address);
    let stream = wire.open("Watch/Watch", &[("grpc-timeout", "200m")]);
    wire.data(stream, &framed(&watch_from("k", 0)), false);
    // Which of the two etcd does is a race within it.
    let answer = wire.answer(stream);
    assert!(answer.field("grpc-message").contains("deadline exceeded") || answer.reset.is_some(), "{answer:?}");
}

#[tokio::test]
async fn a_response_of_256_mib_streams_through_in_little_memory() {
    let rig = rig();
    let value = "x".repeat(1 << 20);
    for index in 0..4 {
        rig.direct.put(&format!("/a/{index}"), &value).await;
    }
    rig.proxy.inject(IDLE_RULE);
    let answer: TxnResult = rig.client.call("KV/Txn", repeated_read("/a/", 64)).await.unwrap();

    let values = answer.responses.iter().flat_map(|response| &response.range.as_ref().unwrap().kvs);
    assert_eq!(values.filter(|kv| kv.value == value).count(), 256);
    assert!(rig.proxy.process.peak_memory() < 96 << 20, "{}", rig.proxy.process.peak_memory());
}

#[tokio::test]
async fn plain_http_shares_the_port() {
    let rig = rig();
    rig.proxy.inject("match: {link: etcd}, fault: reset");
    for path in ["/version", "/health", "/v2/keys/absent", "/no/such/page"] {
        let [real, relayed] = [rig.etcd.address, rig.proxy.address]
            .map(|address| http("GET", &format!("http://{address}{path}"), &[], b"").unwrap());
        assert_eq!(relayed.0, real.0, "{path}");
    }
    let gateway = if ETCD_VERSION < "3.3" { "v3alpha" } else { "v3" };
    let url = format!("http://{}/{gateway}/kv/put", rig.proxy.address);
    assert_eq!(http("POST", &url, &[], br#"{"key": "aw==", "value": "dg=="}"#).unwrap().0, 200);
    assert_eq!(rig.direct.values("k").await, ["v"]);

    let mut wire = Wire::connect(rig.proxy.address);
    let stream = wire.request("GET", "/version", &[], true);
    let (_, real) = http("GET", &format!("{}/version", rig.etcd.url), &[], b"").unwrap();
    assert_eq!(wire.answer(stream).data, real.as_bytes());
}

#[tokio::test]
async fn the_authority_of_kube_apiserver_1_22_is_accepted() {
    let rig = rig();
    let mut wire = Wire::connect(rig.proxy.address);
    wire.authority = "#initially=[http://127.0.0.1:2379]".into();
    for value in ["1", "2", "3"] {
        assert_eq!(wire.call("KV/Put", &put("k", value)).field("grpc-status"), "0");
    }
    assert_eq!(rig.direct.values("k").await, ["3"]);
}

#[tokio::test]
async fn a_burst_of_cancelled_calls_does_not_end_the_connection() {
    let rig = rig();
    let mut wire = Wire::connect(rig.proxy.address);
    for _ in 0..1500 {
        let stream = wire.start("KV/Range", &range("k"));
        wire.reset(stream, CANCEL);
    }
    assert_eq!(wire.call("KV/Put", &put("k", "v")).field("grpc-status"), "0");
}

#[tokio::test]
async fn a_reader_that_stalls_on_many_small_events_loses_none() {
    let rig = rig();
    let watches = 20;
    let writes = 1000;
    let mut wire = Wire::connect(rig.proxy.address);
    let stream = wire.open("Watch/Watch", &[]);
    for _ in 0..watches {
        wire.data(stream, &framed(&watch_from("k", 2)), false);
    }
    wire.flush();
    for _ in 0..writes {
        rig.direct.put("k", "v").await;
    }
    let mut bytes = Vec::new();
    let mut events = 0;
    while events < watches * writes {
        let Frame::Data { bytes: more, .. } = wire.until(|frame| !matches!(frame, Frame::Headers { .. })) else {
            panic!("the stream ended after {events} events")
        };
        bytes.extend(more);
        while let Some(&[_, a, b, c, d]) = bytes.first_chunk()
            && let end = 5 + u32::from_be_bytes([a, b, c, d]) as usize
            && end <= bytes.len()
        {
            events += WatchResponse::decode(&bytes[5..end]).unwrap().events.len();
            bytes.drain(..end);
        }
    }
    assert_eq!(events, watches * writes);
}

#[tokio::test]
async fn a_frozen_etcd_leaves_pings_and_new_connections_unanswered() {
    let rig = rig();
    let mut old = Wire::connect(rig.proxy.address);
    old.ping();
    assert_eq!(old.next(), Frame::Pong);

    rig.etcd.process.freeze();
    let mut new = Wire::connect(rig.proxy.address);
    for wire in [&mut old, &mut new] {
        wire.ping();
        assert!(wire.is_silent());
    }
    rig.etcd.process.signal(Signal::CONT);
    assert_eq!([old.next(), new.next()], [Frame::Pong, Frame::Pong]);
}

#[tokio::test]
async fn etcds_own_ping_policing_reaches_the_client() {
    let rig = rig();
    let [real, relayed] = [rig.etcd.address, rig.proxy.address].map(|address| {
        let mut wire = Wire::connect(address);
        let mut frames = (0..10).map(|_| {
            wire.ping();
            wire.next()
        });
        frames.find(|frame| *frame != Frame::Pong)
    });
    assert_eq!(relayed, real);
}

#[tokio::test]
async fn a_dead_etcd_ends_connections_without_an_invented_answer() {
    let mut rig = rig();
    rig.client.put("k", "v").await;
    let mut wire = Wire::connect(rig.proxy.address);
    let watch = wire.open("Watch/Watch", &[]);
    wire.data(watch, &framed(&watch_from("k", 0)), false);
    wire.until(|frame| matches!(frame, Frame::Data { .. }));

    rig.etcd.process.end_with(Signal::KILL);
    assert_eq!(wire.next(), Frame::Closed);
    assert_eq!(Wire::connect(rig.proxy.address).next(), Frame::Closed);
    rig.proxy.has_noted("cannot reach the upstream").await;

    rig.etcd.restart();
    assert_eq!(Client::new(rig.proxy.address).values("k").await, ["v"]);
}

#[tokio::test]
async fn idle_connections_are_cheap_and_leave_nothing_behind() {
    let rig = rig();
    rig.round_trip().await;
    let memory = rig.proxy.process.peak_memory();
    let descriptors = rig.proxy.process.open_descriptors();
    let connect = |_| {
        let mut wire = Wire::connect(rig.proxy.address);
        wire.call("KV/Range", &range("k"));
        wire
    };
    let wires: Vec<_> = (0..200).map(connect).collect();
    assert_eq!(rig.proxy.process.open_descriptors(), descriptors + 2 * wires.len());
    let each = (rig.proxy.process.peak_memory() - memory) / wires.len();
    assert!(each < 128 << 10, "{each} bytes for each connection");

    drop(wires);
    eventually("they are closed", async || rig.proxy.process.open_descriptors() == descriptors).await;
}

#[tokio::test]
async fn a_journal_that_nobody_reads_does_not_block_traffic() {
    let etcd = Etcd::start(ETCD_VERSION, &[]);
    let route = format!("--etcd=127.0.0.1:0={}", etcd.url);
    let mut proxy = Proxy::of(kubefault().args(["proxy", &route, "--journal", "-"]).stdout(Stdio::piped()));
    let client = Client::new(proxy.address);
    let key = "k".repeat(100_000);
    for _ in 0..200 {
        client.get(&key).await.unwrap();
    }
    assert_eq!(proxy.process.end_with(Signal::TERM), Some(0));
    assert_contains(&proxy.process.log(), "journal records were lost");
}

#[tokio::test]
async fn garbage_ends_only_its_own_connection() {
    let rig = rig();
    let mut watches = rig.client.watch("k").await;
    let mut wire = Wire::connect(rig.proxy.address);
    wire.call("KV/Range", &range("k"));
    wire.frame(1, 4, 3, &[0xff; 64]);
    wire.until(|frame| *frame == Frame::Closed);
    rig.proxy.has_noted("the client broke the rules of HTTP/2").await;

    rig.client.put("k", "v").await;
    watches.expect(&["v"]).await;
}
