//! What a watch fault remembers about a caller from one watch to the next.

use super::{ETCD_VERSION, rig};
use crate::support::client::{Client, Watches};
use crate::support::etcd::etcdctl;
use crate::support::messages::{Found, Range, range};
use crate::support::proxy::Proxy;
use crate::support::rig::Rig;

const ENDED_UNHEALED: &str = "its owner's cache stays wrong";

/// A watch on `/a/` that has lost an event, and the revision at which its owner would resume.
async fn damaged_watch(rig: &Rig) -> (Watches, i64) {
    let mut watches = rig.client.watch("/a/").await;
    rig.proxy.inject("match: {link: etcd}, when: {count: 1}, fault: {watch: drop}");
    rig.direct.put("/a/lost", "lost").await;
    let last = rig.direct.put("/a/seen", "seen").await;
    watches.expect(&["seen"]).await;
    (watches, last + 1)
}

async fn assert_is_served(rig: &Rig, from: i64) {
    let mut watches = rig.client.watch_from("/a/", from).await;
    rig.direct.put("/a/k", "served").await;
    watches.expect(&["served"]).await;
}

#[tokio::test]
async fn nothing_that_its_owner_does_before_the_expiry_heals_a_watch() {
    let rig = rig();
    let (watches, next) = damaged_watch(&rig).await;
    drop(watches);
    rig.proxy.has_noted(ENDED_UNHEALED).await;
    rig.proxy.lift();

    rig.client.call::<Found>("KV/Range", Range { keys_only: true, ..range("/a/") }).await.unwrap();
    // An apiserver lists for its clients too, and has other watches than that of its cache.
    rig.client.get("/a/").await.unwrap();
    let _from_now = rig.client.watch("/a/").await;
    rig.client.watch_from("/a/", 1).await.expect(&["lost", "seen"]).await;

    rig.client.watch_from("/a/", next).await.expect_compaction(0).await;
    rig.client.get("/a/").await.unwrap();
    assert_is_served(&rig, next).await;
}

#[tokio::test]
async fn a_second_watch_does_not_use_up_the_expiry_of_the_first() {
    let rig = rig();
    let (watches, next) = damaged_watch(&rig).await;
    drop(watches);
    rig.proxy.has_noted(ENDED_UNHEALED).await;
    rig.proxy.lift();

    // It could be the first, back from another member, so it is expired too.
    let later = rig.direct.put("/a/k", "later").await + 1;
    rig.client.watch_from("/a/", later).await.expect_compaction(0).await;
    rig.client.get("/a/").await.unwrap();
    assert_is_served(&rig, later).await;

    rig.client.watch_from("/a/", next).await.expect_compaction(0).await;
}

#[tokio::test]
async fn only_a_list_of_values_that_was_answered_ends_an_expiry() {
    let rig = rig();
    let next = rig.client.put("/a/k", "1").await + 1;
    rig.proxy.load(
        "- {name: expired, match: {link: etcd}, fault: {watch: expire}}
- {name: failing, match: {link: etcd, verb: list}, when: {nth: 3}, fault: {error: no-leader}}",
    );
    rig.client.watch_from("/a/", next).await.expect_compaction(0).await;
    rig.client.call::<Found>("KV/Range", Range { keys_only: true, ..range("/a/") }).await.unwrap();
    rig.client.call::<Found>("KV/Range", Range { count_only: true, ..range("/a/") }).await.unwrap();
    rig.client.get("/a/").await.unwrap_err();
    rig.client.watch_from("/a/", next).await.expect_compaction(0).await;

    rig.client.get("/a/").await.unwrap();
    assert_is_served(&rig, next).await;
}

#[tokio::test]
async fn a_fault_on_one_listener_does_not_follow_its_caller_to_another() {
    let rig = rig();
    let route = format!("--etcd=127.0.0.1:0={}", rig.etcd.url);
    let proxy = Proxy::start(&[&route, &route]);
    let [named, other] = ["etcd-1", "etcd-2"].map(|name| Client::new(proxy.listener(name)));
    for matcher in ["listener: etcd-1", "not: {listener: etcd-2}"] {
        for fault in ["hold", "{lag: 1h}", "expire"] {
            let revision = rig.direct.put("/a/k", fault).await;
            proxy.inject(&format!("match: {{link: etcd, {matcher}}}, fault: {{watch: {fault}}}"));
            let _faulty = named.watch_from("/a/", revision).await;
            proxy.has_fired(1).await;
            other.watch_from("/a/", revision).await.expect(&[fault]).await;
        }
    }
}

#[tokio::test]
async fn a_count_of_a_resource_is_no_list_but_etcdctl_is() {
    let rig = rig();
    let pods = || range("/registry/pods/");
    rig.proxy.inject("match: {link: etcd, verb: list, resource: pods}, fault: {error: {code: PermissionDenied}}");
    rig.client.call::<Found>("KV/Range", Range { count_only: true, ..pods() }).await.unwrap();
    rig.client.call::<Found>("KV/Range", Range { keys_only: true, ..pods() }).await.unwrap();
    assert_eq!(rig.proxy.counters().matched, 0);

    rig.client.get("/registry/pods/").await.unwrap_err();
    let url = format!("http://{}", rig.proxy.address);
    etcdctl(ETCD_VERSION, &url, &["get", "--prefix", "--keys-only", "/registry/pods/"]).exited(1);
    assert_eq!(rig.proxy.counters().fired, 2);
}
