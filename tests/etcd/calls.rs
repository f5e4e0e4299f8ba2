//! `delay`, `error`, `timeout`, `hang`, `reset`, `bandwidth`, `truncate` and `conflict`.

use std::time::{Duration, Instant};

use serde_json::json;
use tonic::Code;

use super::{ETCD_VERSION, rig};
use crate::support::client::Client;
use crate::support::etcd::{Etcd, etcdctl};
use crate::support::messages::{Done, Numbers, Put, Range, put, range};
use crate::support::proxy::Counters;
use crate::support::rig::Rig;
use crate::support::wire::{CANCEL, Frame, Wire, framed};
use crate::support::{assert_contains, eventually};

const WRITES: &str = "match: {link: etcd, verb: write, key: k}";
const NOTHING: [&str; 0] = [];

async fn version_of(rig: &Rig, key: &str) -> i64 {
    rig.direct.get(key).await.unwrap().kvs.first().map_or(0, |kv| kv.version)
}

#[tokio::test]
async fn a_delay_holds_one_call_while_its_neighbours_go_on() {
    let rig = rig();
    rig.client.put("k", "before").await;
    rig.proxy.inject(&format!("{WRITES}, fault: {{delay: 1h}}"));

    let held = rig.client.put_in_background("k", "held");
    rig.proxy.has_fired(1).await;
    rig.round_trip().await;
    assert!(!held.is_finished());
    assert_eq!(rig.direct.values("k").await, ["before"]);

    rig.proxy.lift();
    held.await.unwrap().unwrap();
    assert_eq!(rig.direct.values("k").await, ["held"]);
}

#[tokio::test]
async fn a_response_delay_holds_only_the_answer() {
    let rig = rig();
    rig.client.put("k", "before").await;
    rig.proxy.inject(&format!("{WRITES}, fault: {{delay: {{duration: 1h, phase: response}}}}"));

    let held = rig.client.put_in_background("k", "applied");
    rig.proxy.has_fired(1).await;
    rig.round_trip().await;
    assert!(!held.is_finished());
    assert_eq!(rig.direct.values("k").await, ["applied"]);

    rig.proxy.lift();
    held.await.unwrap().unwrap();
    assert_eq!(version_of(&rig, "k").await, 2);
}

#[tokio::test]
async fn delays_add_up_and_the_first_other_fault_wins() {
    let rig = rig();
    rig.proxy.load(&format!(
        "- {{name: a, {WRITES}, fault: {{delay: 150ms}}}}
- {{name: b, {WRITES}, fault: {{error: no-leader}}}}
- {{name: c, {WRITES}, fault: {{error: no-space}}}}
- {{name: d, {WRITES}, fault: {{delay: 250ms}}}}"
    ));
    let started = Instant::now();
    assert_eq!(rig.client.try_put("k", "v").await.unwrap_err().message(), "etcdserver: no leader");
    assert!(started.elapsed() >= Duration::from_millis(400));
    assert_eq!([0, 1, 2, 3].map(|index| rig.proxy.rule(index)["fired"].as_u64().unwrap()), [1, 1, 0, 1]);
}

#[tokio::test]
async fn each_preset_has_etcds_code_and_text_and_writes_nothing() {
    let rig = rig();
    for (error, code, message) in [
        ("request-timed-out", Code::Unavailable, "etcdserver: request timed out"),
        ("leader-changed", Code::Unavailable, "etcdserver: leader changed"),
        ("no-leader", Code::Unavailable, "etcdserver: no leader"),
        ("no-space", Code::ResourceExhausted, "etcdserver: mvcc: database space exceeded"),
        ("compacted", Code::OutOfRange, "etcdserver: mvcc: required revision has been compacted"),
        ("too-many-requests", Code::Unknown, "etcdserver: too many requests"),
        ("request-too-large", Code::InvalidArgument, "etcdserver: request is too large"),
        ("lease-not-found", Code::NotFound, "etcdserver: requested lease not found"),
        ("server-stopped", Code::Unavailable, "etcdserver: server stopped"),
        (r#"{code: DataLoss, message: "100% ünï\r\nx: y"}"#, Code::DataLoss, "100% ünï\r\nx: y"),
    ] {
        rig.proxy.inject(&format!("{WRITES}, fault: {{error: {error}}}"));
        let status = rig.client.try_put("k", "v").await.unwrap_err();
        assert_eq!((status.code(), status.message()), (code, message));
    }
    assert_eq!(rig.direct.values("k").await, NOTHING);

    rig.proxy.lift();
    rig.client.put("k", "v").await;
    assert_eq!(rig.direct.values("k").await, ["v"]);
}

#[tokio::test]
async fn injected_errors_are_the_frames_that_etcd_sends() {
    let rig = rig();
    rig.direct.put("k", "old").await;
    rig.direct.compact(rig.direct.put("k", "new").await).await;
    let mut real = Wire::connect(rig.etcd.address);
    let mut through = Wire::connect(rig.proxy.address);
    for (preset, answer) in [
        ("compacted", real.call("KV/Range", &Range { revision: 1, ..range("k") })),
        ("lease-not-found", real.call("KV/Put", &Put { lease: 99, ..put("k", "v") })),
    ] {
        rig.proxy.inject(&format!("match: {{link: etcd}}, fault: {{error: {preset}}}"));
        assert_eq!(through.call("KV/Put", &put("k", "v")), answer);
    }
}

#[tokio::test]
async fn no_space_is_what_a_full_etcd_answers() {
    let rig = Rig::around(Etcd::start(ETCD_VERSION, &["--quota-backend-bytes=1048576"]));
    let mut through = Wire::connect(rig.proxy.address);
    assert_eq!(through.call("KV/Put", &put("k", "v")).field("grpc-status"), "0");
    rig.proxy.inject(&format!("{WRITES}, fault: {{error: no-space}}"));
    let injected = through.call("KV/Put", &put("k", "v"));

    let filler = "x".repeat(100_000);
    eventually("etcd is full", async || rig.direct.try_put("filler", &filler).await.is_err()).await;
    let mut real = Wire::connect(rig.etcd.address);
    eventually("etcd refuses small writes too", async || {
        real.call("KV/Put", &put("other", "v")).field("grpc-status") != "0"
    })
    .await;
    assert_eq!(injected, real.call("KV/Put", &put("k", "v")));
    assert_eq!(version_of(&rig, "k").await, 1);
}

#[tokio::test]
async fn timeout_is_what_an_etcd_without_quorum_answers_after_as_long() {
    let mut members = Etcd::cluster(ETCD_VERSION, 3, "http", &[]);
    let is_leader = |member: &Etcd| {
        let status = etcdctl(ETCD_VERSION, &member.url, &["endpoint", "status", "--write-out=json"]).succeeded();
        let status = &serde_json::from_str::<serde_json::Value>(&status.stdout).unwrap()[0]["Status"];
        status["leader"].is_u64() && status["leader"] == status["header"]["member_id"]
    };
    eventually("a member leads", async || members.iter().any(is_leader)).await;
    // A follower that sees its links break names them in its error. The leader gives the plain text.
    let leader = members.remove(members.iter().position(is_leader).unwrap());
    let rig = Rig::around(leader);
    let timed = |address, key: &'static str| {
        std::thread::spawn(move || {
            let started = Instant::now();
            (Wire::connect(address).call("KV/Put", &put(key, "v")), started.elapsed())
        })
    };
    assert_eq!(timed(rig.proxy.address, "control").join().unwrap().0.field("grpc-status"), "0");
    rig.proxy.inject(&format!("{WRITES}, fault: timeout"));
    let (injected, injected_wait) = timed(rig.proxy.address, "k").join().unwrap();
    assert_eq!(rig.direct.values("k").await, NOTHING);

    members.iter().for_each(|follower| follower.process.freeze());
    let (real, real_wait) = timed(rig.etcd.address, "real").join().unwrap();
    assert_eq!(injected, real);
    assert_eq!(real.field("grpc-message"), "etcdserver: request timed out");
    assert!(injected_wait.min(real_wait) >= Duration::from_secs(7), "{injected_wait:?} and {real_wait:?}");
}

#[tokio::test]
async fn a_timeout_comes_no_later_than_the_callers_deadline() {
    let rig = rig();
    rig.proxy.inject(&format!("{WRITES}, fault: {{timeout: 1h}}"));
    let mut wire = Wire::connect(rig.proxy.address);
    let stream = wire.open("KV/Put", &[("grpc-timeout", "100m")]);
    wire.data(stream, &framed(&put("k", "v")), true);
    assert_eq!(wire.answer(stream).field("grpc-message"), "etcdserver: request timed out");
    assert_eq!(rig.direct.values("k").await, NOTHING);
}

/// The faults that answer by themselves, each with a place for `commit`.
const FAILING: [&str; 3] =
    ["{error: {preset: request-timed-out, commit: @}}", "{timeout: {after: 20ms, commit: @}}", "{reset: {commit: @}}"];

#[tokio::test]
async fn commit_decides_whether_a_failed_write_is_applied() {
    let rig = rig();
    for fault in FAILING {
        let before = version_of(&rig, "k").await;
        rig.proxy.inject(&format!("{WRITES}, fault: {}", fault.replace('@', "false")));
        rig.client.try_put("k", "lost").await.unwrap_err();
        assert_eq!(version_of(&rig, "k").await, before, "{fault}");

        rig.proxy.inject(&format!("{WRITES}, fault: {}", fault.replace('@', "true")));
        rig.client.try_put("k", "applied").await.unwrap_err();
        assert_eq!(version_of(&rig, "k").await, before + 1, "{fault}");
        assert_eq!(rig.direct.values("k").await, ["applied"]);
    }
    rig.proxy.lift();
    rig.client.put("k", "plain").await;
}

#[tokio::test]
async fn a_late_commit_lands_although_its_caller_has_gone() {
    let rig = rig();
    for fault in FAILING.into_iter().chain(["{hang: {commit: @}}"]) {
        let before = version_of(&rig, "k").await;
        rig.proxy.inject(&format!("{WRITES}, fault: {}", fault.replace('@', "{after: 300ms}")));
        let started = Instant::now();
        let mut wire = Wire::connect(rig.proxy.address);
        wire.call("KV/Range", &range("unrelated"));
        wire.start("KV/Put", &put("k", "late"));
        wire.flush();
        rig.proxy.has_fired(1).await;
        drop(wire);

        eventually("the write lands", async || version_of(&rig, "k").await == before + 1).await;
        assert!(started.elapsed() >= Duration::from_millis(300), "{fault}");
    }
}

#[tokio::test]
async fn a_late_commit_outlives_its_window_but_not_its_plan() {
    let rig = rig();
    let rule = |key, when| {
        format!(
            "match: {{link: etcd, key: {key}}}, when: {{{when}}},
             fault: {{error: {{preset: request-timed-out, commit: {{after: 2s}}}}}}"
        )
    };
    rig.proxy.inject(&rule("lifted", ""));
    rig.client.try_put("lifted", "v").await.unwrap_err();
    rig.proxy.inject(&rule("ended", "trigger: {key: ended}, for: 50ms"));
    rig.client.try_put("ended", "v").await.unwrap_err();

    eventually("the later write lands", async || rig.direct.values("ended").await == ["v"]).await;
    assert_eq!(rig.direct.values("lifted").await, NOTHING);
}

#[tokio::test]
async fn a_committed_write_that_fails_by_itself_gets_its_real_answer() {
    let rig = rig();
    let revision = rig.client.put("k", "v").await;
    rig.proxy.inject(&format!("{WRITES}, when: {{count: 1}}, fault: {{timeout: {{after: 1ms, commit: true}}}}"));

    let refused = rig.client.call::<Done>("KV/Put", Put { lease: 99, ..put("k", "w") }).await.unwrap_err();
    assert_eq!(refused.code(), Code::NotFound);
    assert!(!rig.client.write_if("k", revision - 1, Some("w")).await.unwrap().succeeded);
    assert_eq!(rig.proxy.counters(), Counters { matched: 2, fired: 0, skipped: 2 });
    rig.proxy.has_skipped("the write itself failed").await;

    rig.client.write_if("k", revision, Some("w")).await.unwrap_err();
    assert_eq!(rig.direct.values("k").await, ["w"]);
}

#[tokio::test]
async fn a_hung_call_goes_on_when_the_fault_stops_and_is_applied_once() {
    let rig = rig();
    for (commit, applied_while_hung) in [("false", 0), ("true", 1), ("{after: 1h}", 0)] {
        let before = version_of(&rig, "k").await;
        rig.proxy.inject(&format!("{WRITES}, fault: {{hang: {{commit: {commit}}}}}"));
        let hung = rig.client.put_in_background("k", "v");
        rig.proxy.has_fired(1).await;
        rig.round_trip().await;
        assert!(!hung.is_finished());
        assert_eq!(version_of(&rig, "k").await, before + applied_while_hung, "{commit}");

        rig.proxy.switch("it", "disable");
        hung.await.unwrap().unwrap();
        assert_eq!(version_of(&rig, "k").await, before + 1, "{commit}");
    }
}

#[tokio::test]
async fn a_hung_call_is_discarded_if_its_caller_gave_up() {
    let rig = rig();
    rig.proxy.inject(&format!("{WRITES}, fault: hang"));
    let [mut cancelling, mut leaving] = [(); 2].map(|()| Wire::connect(rig.proxy.address));
    let stream = cancelling.start("KV/Put", &put("k", "cancelled"));
    leaving.start("KV/Put", &put("k", "left"));
    [&mut cancelling, &mut leaving].into_iter().for_each(Wire::flush);
    rig.proxy.has_fired(2).await;

    cancelling.reset(stream, CANCEL);
    cancelling.call("KV/Range", &range("unrelated"));
    drop(leaving);
    rig.proxy.record(json!({"type": "connection", "open": false})).await;
    rig.proxy.lift();

    cancelling.call("KV/Put", &put("afterwards", "v"));
    assert_eq!(rig.direct.values("k").await, NOTHING);
}

#[tokio::test]
async fn pings_are_answered_during_a_hang_and_never_anger_etcd() {
    let rig = rig();
    rig.proxy.inject(&format!("{WRITES}, fault: hang"));
    let mut wire = Wire::connect(rig.proxy.address);
    let stream = wire.start("KV/Put", &put("k", "v"));
    wire.flush();
    rig.proxy.has_fired(1).await;
    for _ in 0..10 {
        wire.ping();
        assert_eq!(wire.next(), Frame::Pong);
    }
    rig.proxy.lift();
    assert_eq!(wire.answer(stream).field("grpc-status"), "0");
}

#[tokio::test]
async fn reset_sends_its_code_and_spares_the_connection() {
    let rig = rig();
    let mut wire = Wire::connect(rig.proxy.address);
    for (fault, code) in [("reset", 2), ("{reset: REFUSED_STREAM}", 7), ("{reset: {code: CANCEL}}", 8)] {
        rig.proxy.inject(&format!("{WRITES}, fault: {fault}"));
        assert_eq!(wire.call("KV/Put", &put("k", "v")).reset, Some(code));
    }
    assert_eq!(rig.direct.values("k").await, NOTHING);
    rig.proxy.lift();
    assert_eq!(wire.call("KV/Put", &put("k", "v")).field("grpc-status"), "0");
}

#[tokio::test]
async fn etcdctl_is_told_of_a_timeout_for_a_write_that_etcd_holds() {
    let rig = rig();
    let url = format!("http://{}", rig.proxy.address);
    etcdctl(ETCD_VERSION, &url, &["put", "k", "first"]).succeeded();
    rig.proxy.inject(&format!("{WRITES}, fault: {{timeout: {{after: 10ms, commit: true}}}}"));
    let told = etcdctl(ETCD_VERSION, &url, &["put", "k", "second"]).exited(1);
    assert_contains(&told.stderr, "etcdserver: request timed out");
    assert_eq!(rig.direct.values("k").await, ["second"]);
}

#[tokio::test]
async fn bandwidth_paces_an_answer_and_lets_go_when_lifted() {
    let rig = rig();
    let value = "x".repeat(100_000);
    rig.client.put("k", &value).await;
    rig.proxy.inject("match: {link: etcd, key: k}, fault: {bandwidth: 200kB/s}");
    let started = Instant::now();
    assert_eq!(rig.client.values("k").await, [&*value]);
    assert!(started.elapsed() >= Duration::from_millis(450));

    rig.proxy.inject("match: {link: etcd, key: k}, fault: {bandwidth: 1B/s}");
    let client = rig.client.clone();
    let trickling = tokio::spawn(async move { client.values("k").await });
    rig.proxy.has_fired(1).await;
    rig.round_trip().await;
    assert!(!trickling.is_finished());
    rig.proxy.lift();
    assert_eq!(trickling.await.unwrap(), [&*value]);
    assert_eq!(version_of(&rig, "k").await, 1);
}

#[tokio::test]
async fn conflict_really_rewrites_the_key_with_its_value_and_lease() {
    let rig = rig();
    rig.direct.call::<Done>("Lease/LeaseGrant", Numbers(600, 7)).await.unwrap();
    let first = rig.direct.call::<Done>("KV/Put", Put { lease: 7, ..put("k", "mine") }).await.unwrap().header.revision;
    rig.proxy.inject(&format!("{WRITES}, when: {{count: 1}}, fault: conflict"));

    let lost = rig.client.write_if("k", first, Some("new")).await.unwrap();
    assert!(!lost.succeeded);
    let stored = rig.direct.get("k").await.unwrap().kvs.remove(0);
    assert_eq!((&*stored.value, stored.lease, stored.mod_revision), ("mine", 7, first + 1));
    assert_eq!(lost.responses[0].range.as_ref().unwrap().kvs, [stored]);

    assert!(rig.client.write_if("k", first + 1, Some("new")).await.unwrap().succeeded);
    assert_eq!(rig.direct.values("k").await, ["new"]);
}

#[tokio::test]
async fn conflict_is_skipped_for_a_write_that_compares_nothing() {
    let rig = rig();
    rig.client.put("k", "old").await;
    rig.proxy.inject(&format!("{WRITES}, when: {{count: 1}}, fault: conflict"));
    rig.client.put("k", "new").await;
    rig.proxy.has_skipped("does not compare").await;
    assert_eq!(version_of(&rig, "k").await, 2);
}

#[tokio::test]
async fn kubernetes_words_find_their_keys_and_spare_the_health_probe() {
    let rig = rig();
    rig.proxy.inject("match: {link: etcd, verb: create, resource: Node, name: 'worker-*'}, fault: reset");
    rig.client.write_if("/registry/minions/worker-1", 0, Some("v")).await.unwrap_err();
    rig.client.write_if("/registry/minions/master", 0, Some("v")).await.unwrap();
    rig.client.write_if("/registry/pods/a/worker-1", 0, Some("v")).await.unwrap();
    rig.client.put("/registry/minions/worker-1", "an update").await;

    rig.proxy.inject("match: {link: etcd, key: '/registry/*', not: {userAgent: 'spared*'}}, fault: reset");
    rig.client.get("/registry/pods/").await.unwrap_err();
    Client::named(rig.proxy.address, "spared").get("/registry/pods/").await.unwrap();
    rig.client.get("/registry/health").await.unwrap();
    rig.proxy.inject("match: {link: etcd, key: /registry/health}, fault: reset");
    rig.client.get("/registry/health").await.unwrap_err();
}

#[tokio::test]
async fn a_skipped_fault_leaves_the_call_to_the_next_rule() {
    let rig = rig();
    rig.direct.put("k", "old").await;
    rig.proxy.load(
        "- {name: old, match: {link: etcd}, fault: {stale: frozen}}
- {name: next, match: {link: etcd}, when: {count: 2}, fault: reset}",
    );
    rig.client.get("k").await.unwrap_err();
    rig.direct.put("k", "new").await;
    assert_eq!(rig.client.values("k").await, ["old"]);
    rig.proxy.switch("old", "disable");
    rig.client.get("k").await.unwrap_err();
    assert_eq!(rig.client.values("k").await, ["new"]);
    assert_eq!(rig.proxy.rule(1)["skipped"], 0);
}

#[tokio::test]
async fn the_journal_tells_of_a_timeout_cut_short_and_of_a_late_write_that_was_lost() {
    let rig = rig();
    rig.proxy.inject(&format!("{WRITES}, when: {{trigger: {{key: k}}, for: 50ms}}, fault: timeout"));
    rig.client.put("k", "held").await;
    rig.proxy.has_noted("the call was only held").await;

    rig.proxy.load(&format!(
        "- {{name: late, {WRITES}, fault: {{reset: {{commit: {{after: 300ms}}}}}}}}
- {{name: cut, match: {{link: etcd}}, when: {{trigger: {{rule: late}}}}, fault: {{partition: reset}}}}"
    ));
    rig.client.try_put("k", "late").await.unwrap_err();
    rig.proxy.has_noted("the late write got no answer").await;
    assert_eq!(rig.direct.values("k").await, ["held"]);
}

#[tokio::test]
async fn a_truncated_answer_ends_in_a_reset_and_has_no_status() {
    let rig = rig();
    rig.client.put("k", &"x".repeat(40_000)).await;
    let mut wire = Wire::connect(rig.proxy.address);
    let whole = wire.call("KV/Range", &range("k"));
    assert_eq!((whole.field("grpc-status"), whole.reset), ("0", None));
    for (amount, expected) in [("1kB", 1000), ("50%", whole.data.len() / 2)] {
        rig.proxy.inject(&format!("match: {{link: etcd, key: k}}, fault: {{truncate: {amount}}}"));
        let cut = wire.call("KV/Range", &range("k"));
        assert_eq!((cut.field("grpc-status"), cut.reset), ("", Some(2)));
        assert!(cut.data == whole.data[..expected], "{amount}: {} bytes", cut.data.len());
    }
    let failed = etcdctl(ETCD_VERSION, &format!("http://{}", rig.proxy.address), &["get", "k"]);
    assert_contains(&failed.stderr, "rpc error");
    assert_eq!(failed.stdout, "");
    rig.client.try_put("k", "applied").await.unwrap_err();
    rig.proxy.lift();
    assert_eq!(rig.client.values("k").await, ["applied"]);
}

#[tokio::test]
async fn a_range_stream_takes_a_rules_count_only_if_etcd_serves_it() {
    let rig = rig();
    let stream =
        async |client: &Client| client.call::<()>("KV/RangeStream", range("/a/")).await.map_err(|it| it.code());
    let is_served = stream(&rig.direct).await.is_ok();
    rig.proxy.inject("match: {link: etcd, verb: list}, when: {count: 1}, fault: {error: no-leader}");
    let expected = if is_served { Code::Unavailable } else { Code::Unimplemented };
    assert_eq!(stream(&rig.client).await, Err(expected));
    assert_eq!(rig.client.get("/a/").await.is_ok(), is_served);
    assert_eq!(rig.proxy.counters(), Counters { matched: 1 + u64::from(is_served), fired: 1, skipped: 0 });
}
