//! Signals and the dry run.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::json;

use super::{FULL, HANG};
use crate::kube::CLUSTER;
use crate::support::api::{BOTH, Http};
use crate::support::client::Client;
use crate::support::cluster::{Room, config_map};
use crate::support::etcd::Etcd;
use crate::support::messages::put;
use crate::support::process::{Folder, kubefault, run};
use crate::support::proxy::{Counters, Proxy};
use crate::support::rig::Rig;
use crate::support::wire::{Frame, Wire};
use crate::support::{DEFAULT_ETCD, assert_contains, eventually, plan, wait_until};

#[tokio::test]
async fn sigusr1_lets_thousands_of_hung_calls_go_and_the_proxy_stays() {
    let rig = Rig::start(DEFAULT_ETCD);
    rig.proxy.inject(HANG);
    let hung: Vec<_> = (0..2000).map(|_| rig.client.put_in_background("k", "v")).collect();
    rig.proxy.has_fired(2000).await;
    assert_eq!(rig.direct.values("k").await, [""; 0]);

    rig.proxy.process.signal(Signal::HUP);
    rig.proxy.process.signal(Signal::USR1);
    for call in hung {
        call.await.unwrap().unwrap();
    }
    assert_eq!(rig.direct.get("k").await.unwrap().kvs[0].version, 2000);
    rig.proxy.record(json!({"type": "plan", "state": "aborted", "reason": "SIGUSR1"})).await;
    assert_eq!(rig.proxy.admin("POST", "/v1/plans/test/renew", "").0, 409);
    rig.proxy.load(FULL);
    rig.client.try_put("k", "v").await.unwrap_err();
}

#[tokio::test]
async fn sigterm_lets_calls_and_held_events_finish_and_then_ends() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let mut proxy = Proxy::in_front_of(&etcd.url, &["--drain-timeout=1h", "--allow-destructive"]);
    let client = Client::new(proxy.address);
    let direct = Client::new(etcd.address);
    let mut wire = Wire::connect(proxy.address);
    let [mut held, mut damaged] = [client.watch("held").await, client.watch("lost").await];
    proxy.load(
        "- {name: a, match: {link: etcd, key: held}, fault: {watch: hold}}
- {name: b, match: {link: etcd, key: lost}, fault: {watch: drop}}
- {name: c, match: {link: etcd, key: hung}, fault: hang}",
    );
    direct.put("held", "late").await;
    direct.put("lost", "unseen").await;
    let hung = wire.start("KV/Put", &put("hung", "v"));
    wire.flush();
    eventually("all have fired", async || (0..3).all(|index| proxy.rule(index)["fired"] == 1)).await;

    etcd.process.freeze();
    proxy.process.signal(Signal::TERM);
    assert!(matches!(wire.until(|frame| matches!(frame, Frame::GoAway { .. })), Frame::GoAway { code: 0, .. }));
    held.expect(&["late"]).await;
    assert_eq!(held.next().await.unwrap_err().code(), tonic::Code::Unavailable);
    damaged.expect_compaction(0).await;
    wait_until("it takes no new connection", || TcpStream::connect(proxy.address).is_err());
    assert_eq!(proxy.admin("PUT", "/v1/plans/test", &plan(FULL)).0, 409);

    etcd.process.signal(Signal::CONT);
    assert_eq!(wire.answer(hung).field("grpc-status"), "0");
    drop((wire, held, damaged, client));
    assert_eq!(tokio::task::spawn_blocking(move || proxy.process.exit_code()).await.unwrap(), Some(0));
}

#[test]
fn sigterm_answers_a_hung_kube_call_and_ends_watches_cleanly() {
    for http in BOTH {
        let mut room = Room::new(&CLUSTER);
        let since = room.set("a", "1").revision();
        let mut watch = room.client(http).watching(&format!("{}?watch=1&resourceVersion={since}", room.maps));
        room.proxy.inject("match: {link: kube, verb: create}, fault: hang");
        let mut writer = room.client(http);
        writer.start(&format!("POST {}", room.maps), config_map("b", "2"));
        wait_until("it hangs", || room.proxy.counters().fired == 1);

        room.proxy.process.signal(Signal::TERM);
        writer.finish().is(201);
        assert!(std::iter::from_fn(|| watch.event()).all(|event| event.contains("ADDED")));
        drop((writer, watch));
        assert_eq!(room.proxy.process.exit_code(), Some(0));
        assert!(!room.proxy.process.log().contains("still open"));
    }
}

#[test]
fn a_second_signal_or_the_timeout_ends_the_drain() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (timeout, is_hurried) in [("--drain-timeout=1h", true), ("--drain-timeout=10ms", false)] {
        let mut proxy = Proxy::start(&[&format!("--tcp=127.0.0.1:0={}", silent.local_addr().unwrap()), timeout]);
        let _open = (TcpStream::connect(proxy.address).unwrap(), silent.accept().unwrap());
        proxy.process.signal(Signal::TERM);
        wait_until("it drains", || proxy.process.log().contains("draining"));
        if is_hurried {
            proxy.process.signal(Signal::INT);
        }
        assert_eq!(proxy.process.exit_code(), Some(0));
        assert_contains(&proxy.process.log(), "closing 1 connections");
    }
}

#[tokio::test]
async fn a_dry_run_counts_what_would_fire_and_alters_nothing() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let proxy = Proxy::in_front_of(&etcd.url, &["--dry-run", "--allow-destructive"]);
    let client = Client::new(proxy.address);
    let mut watch = client.watch("k").await;
    proxy.load(
        "- {name: first, match: {link: etcd, verb: write}, when: {count: 2}, fault: {error: no-space}}
- {name: second, match: {link: etcd, verb: write}, fault: hang}
- {name: slow, match: {link: etcd, verb: write}, fault: {delay: 1h}}
- {name: held, match: {link: etcd}, fault: {watch: hold}}
- {name: lossy, match: {link: etcd}, fault: {watch: drop}}
- {name: cut, match: {link: etcd}, fault: {partition: reset}}
- {name: closed, match: {link: etcd}, when: {trigger: {rule: first}}, fault: {partition: refuse}}",
    );
    for value in ["1", "2", "3"] {
        client.put("k", value).await;
        watch.expect(&[value]).await;
    }
    assert_eq!(proxy.counters(), Counters { matched: 3, fired: 2, skipped: 0 });
    assert_eq!([1, 2, 3, 4, 5, 6].map(|index| proxy.rule(index)["fired"].as_u64().unwrap()), [1, 3, 1, 3, 1, 1]);
    assert_eq!(Client::new(proxy.address).values("k").await, ["3"]);
    assert_eq!(proxy.admin("GET", "/v1/plans/test", "").1["dryRun"], true);
    proxy.record(json!({"type": "fault", "rule": "closed", "outcome": "would-fire"})).await;
    assert!(proxy.journal().iter().all(|record| record["outcome"] != "fired" && record["faults"].is_null()));
}

#[test]
fn a_dry_run_leaves_kube_calls_alone_too() {
    let proxy = CLUSTER.proxy_with(
        crate::support::cluster::Mode::Reissue,
        &format!("https://{}", CLUSTER.address),
        &["--dry-run"],
    );
    proxy.inject("match: {link: kube}, fault: {error: internal}");
    CLUSTER.connect(proxy.address, Http::Two, Some(&CLUSTER.admin)).get("/api/v1/nodes").is(200);
    assert_eq!(proxy.counters().fired, 1);
}

#[test]
fn settings_without_effect_are_refused() {
    let folder = Folder::new();
    let manual = folder.write("manual.yaml", plan(&FULL.replace("fault:", "when: {manual: true}, fault:")));
    for (flags, cause) in [
        ("--intercept-existing", "needs --intercept"),
        ("--intercept=0.0.0.0:2379", "is not an IP address and port that clients dial"),
        ("--intercept=[::1]:2379", "listen on [::] for both"),
        ("--balance=source-hash", "needs a listener with several upstreams"),
        ("--expose-upstream", "has no effect"),
        ("--seed=1", "has no effect without --plan or --admin"),
        ("--dry-run", "has no effect without --plan or --admin"),
        ("--allow-destructive", "has no effect without --plan or --admin"),
        ("--verbose", "has no effect without --plan or --admin"),
        ("--journal=- --journal-keep=1", "need a plain file"),
        ("--journal=/dev/null --journal-max-size=1MiB", "need a plain file"),
        (&format!("--plan={manual}"), "without --admin nothing can enable it"),
        ("--journal-keep=1", "needs --journal"),
        ("--journal=j --journal-max-size=10", "is not a size"),
        ("--admin-tls-cert=a --admin-tls-key=b", "needs --admin"),
    ] {
        let refused = run(kubefault().args(["proxy", "--etcd=127.0.0.1:0=http://127.0.0.1:1"]).args(flags.split(' ')));
        assert_contains(&refused.exited(2).stderr, cause);
    }
}

#[test]
fn a_lift_wins_over_a_put_that_was_under_way() {
    let proxy = Proxy::in_front_of("http://127.0.0.1:1", &[]);
    let body = plan(FULL);
    for (lift, status) in [("/v1/plans/other", "200"), ("/v1/plans", "409"), ("/v1/plans/test", "409")] {
        let mut put = BufReader::new(crate::support::connect(proxy.listener("admin")));
        let head = format!(
            "PUT /v1/plans/test HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        put.get_mut().write_all(head.as_bytes()).unwrap();
        assert_contains(&put.by_ref().lines().next().unwrap().unwrap(), "100 Continue");
        proxy.admin("DELETE", lift, "");
        put.get_mut().write_all(body.as_bytes()).unwrap();
        assert_contains(&put.lines().nth(1).unwrap().unwrap(), status);
        assert_eq!(proxy.rule(0)["open"], status == "200");
    }
}
