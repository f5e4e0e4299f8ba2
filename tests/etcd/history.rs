//! `stale` and `rewind`.

use std::time::{Duration, Instant};

use tonic::Code;

use super::{ETCD_VERSION, rig};
use crate::support::etcd::etcdctl;
use crate::support::eventually;
use crate::support::messages::{Found, Range, range};
use crate::support::proxy::Counters;

const NOTHING: [&str; 0] = [];

#[tokio::test]
async fn frozen_gives_the_very_answer_of_the_moment_the_window_opened() {
    let rig = rig();
    rig.direct.put("/a/changed", "old").await;
    rig.direct.put("/a/deleted", "old").await;
    let then = rig.direct.get("/a/").await.unwrap();
    rig.proxy.inject("match: {link: etcd}, fault: {stale: frozen}");
    rig.direct.put("/a/changed", "new").await;
    rig.direct.delete("/a/deleted").await;
    rig.client.put("/a/added", "new").await;

    assert_eq!(rig.client.get("/a/").await.unwrap(), then);
    assert_eq!(rig.client.values("/a/added").await, NOTHING);
    assert_eq!(rig.direct.values("/a/").await, ["new", "new"]);

    rig.proxy.lift();
    assert_eq!(rig.client.get("/a/").await.unwrap(), rig.direct.get("/a/").await.unwrap());
}

#[tokio::test]
async fn a_stale_list_larger_than_4_mib_is_whole() {
    let rig = rig();
    for index in 0..6 {
        rig.direct.put(&format!("/a/{index}"), &"x".repeat(1 << 20)).await;
    }
    let then = rig.direct.get("/a/").await.unwrap();
    rig.proxy.inject("match: {link: etcd}, fault: {stale: frozen}");
    rig.direct.delete("/a/").await;
    assert!(rig.client.get("/a/").await.unwrap() == then);
}

#[tokio::test]
async fn versions_goes_back_by_the_keys_own_writes_and_stays_pinned() {
    let rig = rig();
    for value in ["1", "2", "3", "4"] {
        rig.direct.put("k", value).await;
        rig.direct.put("other", value).await;
    }
    assert_eq!(rig.client.values("k").await, ["4"]);
    rig.proxy.inject("match: {link: etcd}, fault: {stale: {versions: 2}}");

    let stale = rig.client.get("k").await.unwrap();
    assert_eq!(stale.kvs[0].value, "2");
    let snapshot: Found =
        rig.direct.call("KV/Range", Range { revision: stale.header.revision, ..range("k") }).await.unwrap();
    assert_eq!(stale.kvs, snapshot.kvs);

    rig.direct.put("k", "5").await;
    assert_eq!(rig.client.get("k").await.unwrap(), stale);
    assert_eq!(rig.direct.values("k").await, ["5"]);
}

#[tokio::test]
async fn versions_counts_creations_and_deletions_as_writes() {
    let rig = rig();
    rig.direct.put("/a/kept", "kept").await;
    rig.direct.put("/a/gone", "gone").await;
    rig.direct.delete("/a/gone").await;
    for _ in 0..70 {
        rig.direct.put("other", "v").await;
    }
    rig.proxy.inject("match: {link: etcd}, fault: {stale: {versions: 1}}");
    assert_eq!(rig.client.values("/a/gone").await, ["gone"]);
    assert_eq!(rig.client.values("/a/").await, ["gone", "kept"]);
    assert_eq!(rig.client.values("/a/kept").await, NOTHING);

    assert_eq!(rig.client.values("/a/never").await, NOTHING);
    assert_eq!(rig.proxy.counters(), Counters { matched: 4, fired: 3, skipped: 1 });
}

#[tokio::test]
async fn age_slides_behind_the_present() {
    let rig = rig();
    rig.direct.put("k", "old").await;
    rig.proxy.inject("match: {link: etcd, key: k}, fault: {stale: {age: 1s}}");
    assert_eq!(rig.client.values("k").await, ["old"]);
    eventually("a second of history is known", async || {
        rig.direct.put("other", "v").await;
        rig.client.get("k").await.unwrap();
        rig.proxy.counters().fired > 0
    })
    .await;

    let written = Instant::now();
    rig.direct.put("k", "new").await;
    eventually("the write shows", async || rig.client.values("k").await == ["new"]).await;
    assert!(written.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_read_of_a_snapshot_does_not_match() {
    let rig = rig();
    rig.direct.put("k", "1").await;
    rig.proxy.inject("match: {link: etcd}, fault: {stale: frozen}");
    let revision = rig.direct.put("k", "2").await;
    let found: Found = rig.client.call("KV/Range", Range { revision, ..range("k") }).await.unwrap();
    assert_eq!(found.kvs[0].value, "2");
    assert_eq!(rig.proxy.counters().matched, 0);
}

#[tokio::test]
async fn compacted_history_is_never_made_up() {
    let rig = rig();
    rig.direct.put("k", "old").await;
    rig.proxy.inject("match: {link: etcd}, fault: {stale: frozen}");
    let revision = rig.direct.put("k", "new").await;
    assert_eq!(rig.client.values("k").await, ["old"]);

    rig.direct.compact(revision).await;
    assert_eq!(rig.client.values("k").await, ["new"]);
    rig.proxy.has_skipped("compacted").await;
}

#[tokio::test]
async fn history_is_read_with_the_callers_own_rights() {
    let rig = rig();
    rig.direct.put("secret", "old").await;
    rig.direct.put("secret", "new").await;
    for command in ["user add root:pw", "user add guest:pw", "user grant-role root root", "auth enable"] {
        etcdctl(ETCD_VERSION, &rig.etcd.url, &command.split(' ').collect::<Vec<_>>()).succeeded();
    }
    let root = rig.client.log_in("root", "pw").await;
    let guest = rig.client.log_in("guest", "pw").await;
    rig.proxy.inject("match: {link: etcd}, fault: {stale: {versions: 1}}");

    assert_eq!(root.values("secret").await, ["old"]);
    assert_eq!(guest.get("secret").await.unwrap_err().code(), Code::PermissionDenied);
    rig.proxy.has_skipped("permission denied").await;
}

#[tokio::test]
async fn stale_leaves_writes_to_the_real_state() {
    let rig = rig();
    let old = rig.direct.put("k", "old").await;
    rig.direct.put("k", "new").await;
    rig.proxy.inject("match: {link: etcd}, fault: {stale: {versions: 1}}");
    assert_eq!(rig.client.values("k").await, ["old"]);
    assert!(!rig.client.write_if("k", old, Some("based on old")).await.unwrap().succeeded);
    assert_eq!(rig.direct.values("k").await, ["new"]);
}

#[tokio::test]
async fn rewind_judges_transactions_by_the_older_key() {
    let rig = rig();
    let old = rig.direct.put("k", "old").await;
    let then = rig.direct.get("k").await.unwrap();
    let new = rig.direct.put("k", "new").await;
    assert!(!rig.client.write_if("k", old, Some("control")).await.unwrap().succeeded);
    rig.proxy.inject("match: {link: etcd}, fault: {rewind: {versions: 1}}");

    assert_eq!(rig.client.get("k").await.unwrap(), then);
    let refused = rig.client.write_if("k", new, Some("based on new")).await.unwrap();
    assert_eq!((refused.succeeded, refused.header.revision), (false, old));
    assert_eq!(refused.responses[0].range, Some(then));
    assert_eq!(rig.direct.values("k").await, ["new"]);

    assert!(rig.client.write_if("k", old, Some("based on old")).await.unwrap().succeeded);
    assert_eq!(rig.direct.values("k").await, ["based on old"]);
}

#[tokio::test]
async fn a_frozen_rewind_lets_a_create_replace_a_key_that_came_since() {
    let rig = rig();
    rig.direct.put("other", "v").await;
    rig.proxy.inject("match: {link: etcd}, fault: {rewind: frozen}");
    rig.direct.put("k", "first").await;
    assert!(rig.client.write_if("k", 0, Some("second")).await.unwrap().succeeded);
    assert_eq!(rig.direct.values("k").await, ["second"]);

    rig.proxy.lift();
    assert!(!rig.client.write_if("k", 0, Some("third")).await.unwrap().succeeded);
}
