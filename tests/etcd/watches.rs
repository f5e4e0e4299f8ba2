//! The watch faults. A second watch on the same stream shows what has been held: its later event arrives first.

use std::time::{Duration, Instant};

use tonic::Code;

use super::{ETCD_VERSION, rig};
use crate::support::client::{Client, Watches};
use crate::support::messages::{Numbers, WatchRequest};
use crate::support::rig::Rig;

const FAULTY: &str = "match: {link: etcd, key: '/a/*'}";

/// A stream with watch 0 on `/a/` and watch 1 on `/b/`, shown to deliver while there is no fault.
async fn two_watches(rig: &Rig) -> Watches {
    let mut watches = rig.client.watch("/a/").await;
    watches.and("/b/").await;
    rig.direct.put("/a/control", "control").await;
    watches.expect(&["control"]).await;
    watches
}

async fn assert_nothing_is_delivered(rig: &Rig, watches: &mut Watches) {
    rig.direct.put("/b/marker", "marker").await;
    watches.expect(&["marker"]).await;
}

#[tokio::test]
async fn hold_stalls_one_watch_and_flushes_it_in_order() {
    let rig = rig();
    let mut watches = two_watches(&rig).await;
    rig.proxy.inject(&format!("{FAULTY}, fault: {{watch: hold}}"));
    for value in ["1", "2", "3"] {
        rig.direct.put("/a/k", value).await;
    }
    assert_nothing_is_delivered(&rig, &mut watches).await;
    assert_eq!(rig.client.values("/a/k").await, ["3"]);
    assert_eq!(rig.proxy.counters().fired, 1);

    rig.proxy.lift();
    watches.expect(&["1", "2", "3"]).await;
}

#[tokio::test]
async fn hold_keeps_back_the_streams_progress_until_the_events_are_out() {
    let rig = rig();
    let mut watches = two_watches(&rig).await;
    // Progress requests came with 3.4; before that, etcd ignores them.
    let has_progress = ETCD_VERSION >= "3.4";
    let progress = || WatchRequest { progress: Some(()), ..WatchRequest::default() };
    if has_progress {
        watches.send(progress());
        assert_eq!(watches.next().await.unwrap().watch_id, -1);
    }
    rig.proxy.inject(&format!("{FAULTY}, fault: {{watch: hold}}"));
    let revision = rig.direct.put("/a/k", "held").await;
    rig.proxy.has_fired(1).await;
    watches.send(progress());
    // etcd answers requests in order, so the report is in the proxy once this is answered.
    watches.send(WatchRequest { cancel: Some(Numbers(1, 0)), ..WatchRequest::default() });
    assert!(watches.next().await.unwrap().canceled);

    rig.proxy.lift();
    watches.expect(&["held"]).await;
    if has_progress {
        let report = watches.next().await.unwrap();
        assert_eq!((report.watch_id, report.header.revision), (-1, revision));
    }
}

#[tokio::test]
async fn hold_on_a_name_stalls_the_whole_watch_from_that_event_and_lasts_across_a_reconnect() {
    let rig = rig();
    let mut watches = rig.client.watch("/registry/pods/").await;
    watches.and("/b/").await;
    rig.proxy.inject("match: {link: etcd, resource: pods, name: web}, when: {count: 1}, fault: {watch: hold}");
    rig.direct.put("/registry/pods/a/other", "passes").await;
    watches.expect(&["passes"]).await;
    let first_held = rig.direct.put("/registry/pods/a/web", "web").await;
    rig.direct.put("/registry/pods/a/other", "behind it").await;
    assert_nothing_is_delivered(&rig, &mut watches).await;
    drop(watches);

    let mut resumed = Client::new(rig.proxy.address).watch_from("/registry/pods/", first_held).await;
    resumed.and("/b/").await;
    // etcd catches up old watches together, so this one's events come with those of the held one.
    Client::named(rig.proxy.address, "another").watch_from("/registry/pods/", first_held).await.expect(&["web"]).await;
    assert_nothing_is_delivered(&rig, &mut resumed).await;

    rig.proxy.lift();
    resumed.expect(&["web", "behind it"]).await;
}

#[tokio::test]
async fn a_watch_that_holds_more_than_64_mib_is_expired() {
    let rig = rig();
    let mut watches = two_watches(&rig).await;
    rig.proxy.inject(&format!("{FAULTY}, fault: {{watch: hold}}"));
    let value = "x".repeat(1 << 20);
    // Each event also carries the value before it.
    for _ in 0..33 {
        rig.direct.put("/a/k", &value).await;
    }
    watches.expect_compaction(0).await;
    rig.proxy.has_noted("64 MiB").await;
    assert_nothing_is_delivered(&rig, &mut watches).await;
}

#[tokio::test]
async fn lag_delivers_late_and_in_order() {
    let rig = rig();
    let mut watches = two_watches(&rig).await;
    rig.proxy.inject(&format!("{FAULTY}, fault: {{watch: {{lag: 300ms}}}}"));
    rig.direct.put("/a/k", "1").await;
    let second_written = Instant::now();
    rig.direct.put("/a/k", "2").await;
    watches.expect(&["1", "2"]).await;
    assert!(second_written.elapsed() >= Duration::from_millis(300));

    rig.proxy.inject(&format!("{FAULTY}, fault: {{watch: {{lag: 1h}}}}"));
    rig.direct.put("/a/k", "3").await;
    assert_nothing_is_delivered(&rig, &mut watches).await;
    rig.proxy.lift();
    watches.expect(&["3"]).await;
}

#[tokio::test]
async fn close_and_error_end_the_stream_and_nothing_is_lost() {
    let rig = rig();
    for (fault, message) in [("close", "etcdserver: server stopped"), ("{error: no-leader}", "etcdserver: no leader")] {
        let mut watches = two_watches(&rig).await;
        rig.proxy.inject(&format!("{FAULTY}, when: {{count: 1}}, fault: {{watch: {fault}}}"));
        let status = watches.next().await.unwrap_err();
        assert_eq!((status.code(), status.message()), (Code::Unavailable, message));

        let revision = rig.direct.put("/a/k", "meanwhile").await;
        rig.client.watch_from("/a/", revision).await.expect(&["meanwhile"]).await;
    }
}

#[tokio::test]
async fn expire_is_the_answer_of_a_real_compaction_for_one_watch() {
    let rig = rig();
    let mut watches = two_watches(&rig).await;
    let revision = rig.client.put("other", "v").await;
    rig.proxy.inject(&format!("{FAULTY}, fault: {{watch: expire}}"));
    let injected = watches.next().await.unwrap();
    rig.direct.put("/a/k", "after the end").await;
    assert_nothing_is_delivered(&rig, &mut watches).await;
    rig.direct.watch_from("/a/", 1).await.expect(&["control"]).await;

    rig.direct.compact(revision).await;
    let mut real = rig.direct.watch_from("/a/", 1).await.next().await.unwrap();
    // Older servers leave this flag out. Clients go by the revision.
    real.canceled |= ETCD_VERSION < "3.3";
    assert_eq!(injected, real);
}

#[tokio::test]
async fn an_expired_watch_is_refused_until_its_owner_has_listed() {
    let rig = rig();
    let next = rig.client.put("/a/k", "1").await + 1;
    rig.proxy.inject(&format!("{FAULTY}, fault: {{watch: expire}}"));
    rig.client.watch_from("/a/", next).await.expect_compaction(0).await;
    rig.client.watch_from("/a/", next).await.expect_compaction(0).await;

    let listed = rig.client.get("/a/").await.unwrap().header.revision;
    let mut watches = rig.client.watch_from("/a/", listed + 1).await;
    rig.direct.put("/a/k", "2").await;
    watches.expect(&["2"]).await;
    assert_eq!(rig.proxy.counters().fired, 1);
}

#[tokio::test]
async fn an_expiry_knows_how_far_a_watch_had_come_before_there_was_a_plan() {
    let rig = rig();
    let mut watches = rig.client.watch("/a/").await;
    let mut last = 0;
    for value in ["1", "2", "3"] {
        last = rig.direct.put("/a/k", value).await;
        watches.expect(&[value]).await;
    }
    rig.proxy.inject(&format!("{FAULTY}, when: {{count: 1}}, fault: {{watch: expire}}"));
    watches.expect_compaction(0).await;
    rig.client.watch_from("/a/", last + 1).await.expect_compaction(0).await;
    rig.client.watch_from("/a/", last).await.expect(&["3"]).await;
}

#[tokio::test]
async fn drop_loses_one_event_and_expires_the_watch_when_it_stops() {
    let rig = rig();
    let mut watches = two_watches(&rig).await;
    rig.proxy.inject(&format!("{FAULTY}, when: {{nth: 2}}, fault: {{watch: drop}}"));
    for value in ["1", "2", "3"] {
        rig.direct.put(&format!("/a/{value}"), value).await;
    }
    watches.expect(&["1", "3"]).await;
    assert_eq!(rig.direct.values("/a/2").await, ["2"]);

    rig.proxy.lift();
    watches.expect_compaction(0).await;
    assert_nothing_is_delivered(&rig, &mut watches).await;
}

#[tokio::test]
async fn a_watch_that_lost_an_event_is_expired_also_after_a_reconnect() {
    let rig = rig();
    let mut watches = two_watches(&rig).await;
    rig.proxy.inject(&format!("{FAULTY}, when: {{count: 1}}, fault: {{watch: drop}}"));
    rig.direct.put("/a/k", "lost").await;
    let last = rig.direct.put("/a/k", "seen").await;
    watches.expect(&["seen"]).await;

    // The owner never reads the expiry, as if its connection had broken just then.
    rig.proxy.lift();
    rig.proxy.has_noted("the watch is expired").await;
    drop(watches);
    rig.client.watch_from("/a/", last + 1).await.expect_compaction(0).await;

    let mut resumed = rig.client.watch_from("/a/", last + 1).await;
    rig.direct.put("/a/k", "goes on").await;
    resumed.expect(&["goes on"]).await;
}

#[tokio::test]
async fn drop_picks_one_event_out_of_a_batch_and_heal_none_leaves_the_gap() {
    let rig = rig();
    let first = rig.direct.put("/a/k", "created").await;
    rig.direct.delete("/a/k").await;
    rig.direct.put("/a/k", "created again").await;
    rig.client.watch_from("/a/", first).await.expect(&["created", "", "created again"]).await;

    rig.proxy.inject("match: {link: etcd, event: DELETED}, fault: {watch: {mode: drop, heal: none}}");
    let mut watches = rig.client.watch_from("/a/", first).await;
    watches.expect(&["created", "created again"]).await;
    rig.proxy.lift();
    rig.direct.put("/a/k", "goes on").await;
    watches.expect(&["goes on"]).await;
}

#[tokio::test]
async fn duplicate_delivers_an_event_twice() {
    let rig = rig();
    let mut watches = two_watches(&rig).await;
    rig.proxy.inject(&format!("{FAULTY}, when: {{count: 1}}, fault: {{watch: duplicate}}"));
    rig.direct.put("/a/k", "1").await;
    rig.direct.put("/a/k", "2").await;
    watches.expect(&["1", "1", "2"]).await;
    assert_eq!(rig.direct.get("/a/k").await.unwrap().kvs[0].version, 2);
}

#[tokio::test]
async fn strip_prev_kv_removes_only_the_previous_value() {
    let rig = rig();
    let mut watches = two_watches(&rig).await;
    rig.proxy.inject(&format!("{FAULTY}, when: {{count: 1}}, fault: {{watch: stripPrevKv}}"));
    let mut seen = Vec::new();
    for value in ["1", "2", "3"] {
        rig.direct.put("/a/k", value).await;
        let event = watches.event().await;
        assert_eq!(rig.direct.get("/a/k").await.unwrap().kvs, [event.kv]);
        seen.push(event.prev_kv.map(|previous| previous.value));
    }
    assert_eq!(seen, [None, None, Some("2".into())]);
    rig.proxy.has_skipped("no previous value").await;
}

#[tokio::test]
async fn an_event_can_trigger_a_fault_on_calls() {
    let rig = rig();
    let mut watches = two_watches(&rig).await;
    rig.proxy.inject("match: {link: etcd, verb: get}, when: {trigger: {event: DELETED}}, fault: reset");
    rig.direct.put("/a/k", "added").await;
    watches.expect(&["added"]).await;
    rig.client.get("k").await.unwrap();

    rig.direct.delete("/a/k").await;
    assert!(watches.event().await.is_delete);
    rig.client.get("k").await.unwrap_err();
}

#[tokio::test]
async fn an_idle_watch_does_not_use_up_the_count_of_a_hold() {
    let rig = rig();
    let mut watches = rig.client.watch("/idle/").await;
    for key in ["/a/", "/b/"] {
        watches.and(key).await;
    }
    rig.proxy.inject("match: {link: etcd}, when: {count: 1}, fault: {watch: hold}");
    rig.direct.put("/a/k", "held").await;
    assert_nothing_is_delivered(&rig, &mut watches).await;
    rig.proxy.lift();
    watches.expect(&["held"]).await;
}
