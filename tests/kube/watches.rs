//! The watch faults, on JSON over HTTP/1.1 and on protobuf over HTTP/2.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{ETCD_VERSION, room};
use crate::support::api::{Api, Http, PROTOBUF};
use crate::support::cluster::Room;

const WATCHES: &str = "match: {link: kube, resource: configmaps}";

/// Runs a test in each encoding, with a way to open a watch that has these further parameters.
async fn in_each_encoding(test: impl AsyncFn(&Room, &dyn Fn(&str) -> Api)) {
    for (http, accept) in [(Http::One, "application/json"), (Http::Two, PROTOBUF)] {
        let room = room();
        let watch = |more: &str| {
            room.client(http)
                .with("accept", accept)
                .watching(&format!("{}?watch=1&{more}&resourceVersion=0", room.maps))
        };
        test(&room, &watch).await;
    }
}

/// An open watch that was shown to deliver while there is no fault.
fn opened(room: &Room, watch: &dyn Fn(&str) -> Api) -> Api {
    let mut open = watch("");
    room.set("control", "control");
    open.expect(&["control"]);
    open
}

#[tokio::test]
async fn hold_keeps_events_back_and_flushes_them_in_order() {
    in_each_encoding(async |room, watch| {
        let mut open = opened(room, watch);
        room.proxy.inject(&format!("{WATCHES}, fault: {{watch: hold}}"));
        let start = room.set("a", "first").revision();
        room.set("a", "second");
        room.proxy.has_fired(1).await;
        // This one ends at its timeout with nothing delivered, not even its last bookmark.
        assert_eq!(watch(&format!("resourceVersion={start}&timeoutSeconds=3&allowWatchBookmarks=true")).event(), None);

        room.proxy.lift();
        open.expect(&["first", "second"]);
        watch(&format!("resourceVersion={start}")).expect(&["second"]);
    })
    .await;
}

#[tokio::test]
async fn hold_on_a_name_stalls_from_that_event_on_and_across_a_reconnect() {
    in_each_encoding(async |room, watch| {
        room.proxy.inject("match: {link: kube, name: stuck}, when: {count: 1}, fault: {watch: hold}");
        let mut open = watch("timeoutSeconds=2");
        room.set("a", "passes");
        open.expect(&["passes"]);
        let stuck = room.set("stuck", "stuck").revision();
        room.set("a", "behind it");
        assert_eq!(open.event(), None);
        assert_eq!(watch(&format!("resourceVersion={stuck}&timeoutSeconds=1")).event(), None);
        room.proxy.lift();
        watch(&format!("resourceVersion={stuck}")).expect(&["behind it"]);
    })
    .await;
}

#[tokio::test]
async fn initial_events_pass_a_hold() {
    in_each_encoding(async |room, watch| {
        room.set("a", "initial");
        room.proxy.inject(&format!("{WATCHES}, fault: {{watch: hold}}"));
        let mut open = vec![watch("timeoutSeconds=2")];
        open[0].expect(&["initial"]);
        if ETCD_VERSION >= "3.5" {
            open.push(watch(
                "timeoutSeconds=2&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true",
            ));
            open[1].expect(&["initial", "k8s.io/initial-events-end"]);
            open.push(watch("timeoutSeconds=2&sendInitialEvents=true&resourceVersionMatch=NotOlderThan"));
            open[2].expect(&["initial"]);
        }
        room.set("b", "live");
        open.iter_mut().for_each(|open| assert_eq!(open.event(), None));
    })
    .await;
}

#[tokio::test]
async fn lag_delivers_late_and_in_order_even_past_the_watchs_end() {
    in_each_encoding(async |room, watch| {
        let start = room.set("a", "before").revision();
        room.set("a", "first");
        room.set("a", "second");
        room.proxy.inject(&format!("{WATCHES}, fault: {{watch: {{lag: 1500ms}}}}"));
        let started = Instant::now();
        let mut open = watch(&format!("resourceVersion={start}&timeoutSeconds=1"));
        open.expect(&["first", "second"]);
        assert!(started.elapsed() >= Duration::from_millis(1500));
        assert_eq!(open.event(), None);
    })
    .await;
}

#[tokio::test]
async fn close_ends_a_watch_cleanly_and_error_with_an_event() {
    in_each_encoding(async |room, watch| {
        for (fault, events) in [("close", &[][..]), ("{error: storage-initializing}", &["storage is (re)initializing"])]
        {
            room.proxy.lift();
            let mut open = opened(room, watch);
            room.proxy.inject(&format!("{WATCHES}, fault: {{watch: {fault}}}"));
            open.expect(events);
            assert_eq!(open.event(), None);
        }
    })
    .await;
}

#[tokio::test]
async fn an_expired_watch_is_refused_until_its_owner_has_listed() {
    in_each_encoding(async |room, watch| {
        let mut open = opened(room, watch);
        let last = room.set("a", "last").revision();
        open.expect(&["last"]);
        room.proxy.inject(&format!("{WATCHES}, fault: {{watch: expire}}"));
        for mut expired in [open, {
            room.proxy.has_fired(1).await;
            watch(&format!("resourceVersion={last}"))
        }] {
            expired.expect(&[&format!("too old resource version: {last} (")]);
            assert_eq!(expired.event(), None);
        }
        let listed = room.client(Http::Two).get(&room.maps).revision();
        let mut resumed = watch(&format!("resourceVersion={listed}"));
        room.set("a", "goes on");
        resumed.expect(&["goes on"]);
        assert_eq!(room.proxy.counters().fired, 1);
    })
    .await;
}

#[tokio::test]
async fn drop_loses_an_event_and_expires_the_watch_when_it_stops() {
    in_each_encoding(async |room, watch| {
        let mut open = opened(room, watch);
        room.proxy.inject("match: {link: kube, name: a, event: DELETED}, fault: {watch: drop}");
        room.set("a", "v");
        room.delete("a");
        room.delete("control");
        open.expect(&["ADDED", "control"]);
        assert_eq!(room.stored("a"), None);
        room.proxy.lift();
        open.expect(&["too old resource version"]);
    })
    .await;
}

#[tokio::test]
async fn duplicate_delivers_an_event_twice() {
    in_each_encoding(async |room, watch| {
        let mut open = opened(room, watch);
        room.proxy.inject(&format!("{WATCHES}, when: {{count: 1}}, fault: {{watch: duplicate}}"));
        ["first", "second"].into_iter().for_each(|value| drop(room.set("a", value)));
        open.expect(&["first", "first", "second"]);
    })
    .await;
}

#[test]
fn events_of_tables_and_custom_resources_are_known_by_name() {
    let room = room();
    let widgets = room.widgets();
    room.proxy.inject("match: {link: kube, resource: widgets, name: lost}, fault: {watch: drop}");
    let mut open = ["application/json", "application/json;as=Table;g=meta.k8s.io;v=v1"].map(|accept| {
        room.client(Http::Two).with("accept", accept).watching(&format!("{widgets}?watch=1&resourceVersion=0"))
    });
    for name in ["first", "lost", "last"] {
        room.cluster.direct().send(&format!("POST {widgets}"), room.widget(name)).is(201);
    }
    open.iter_mut().for_each(|open| open.expect(&[&json!("first").to_string(), &json!("last").to_string()]));
}

#[tokio::test]
async fn an_expired_watch_cannot_be_resumed_from_an_earlier_revision_either() {
    let room = room();
    let watch = |from: &str| room.client(Http::Two).watching(&format!("{}?watch=1&resourceVersion={from}", room.maps));
    let start = room.set("a", "before").revision();
    let mut open = watch(&start);
    // The very next revision is the one at which a bound that is off by one shows.
    let last = room.set("a", "last").revision();
    open.expect(&["last"]);
    room.proxy.inject(&format!("{WATCHES}, fault: {{watch: expire}}"));
    open.expect(&["too old resource version"]);
    let just_before = (last.parse::<i64>().unwrap() - 1).to_string();
    for from in [&start, &just_before, &last] {
        watch(from).expect(&["too old resource version"]);
    }
    room.proxy.lift();
    watch(&start).expect(&["last"]);
}

#[tokio::test]
async fn a_watch_is_ended_only_after_its_initial_events() {
    in_each_encoding(async |room, watch| {
        room.set("a", "initial");
        for (fault, last) in [("close", &[][..]), ("expire", &["too old"]), ("{error: internal}", &["Internal error"])]
        {
            let rule = format!("{WATCHES}, fault: {{watch: {fault}}}");
            room.proxy.inject(&rule);
            let mut plain = watch("");
            plain.expect(&[&["initial"], last].concat());
            assert_eq!(plain.event(), None);

            room.proxy.inject(&rule);
            let mut streaming =
                watch("sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true");
            let first = streaming.event().unwrap();
            // On an old etcd the apiserver refuses a streaming list, which must not use up a rule.
            let is_refused = first.contains("ERROR");
            if !is_refused {
                assert!(first.contains("initial"), "{first}");
                streaming.expect(&[&["k8s.io/initial-events-end"], last].concat());
            }
            assert_eq!(streaming.event(), None);
            assert_eq!(room.proxy.counters().fired, u64::from(!is_refused), "{fault}: {first}");
        }
    })
    .await;
}

#[tokio::test]
async fn timeout_closes_a_watch_only_once_client_go_would_resume_it() {
    in_each_encoding(async |room, watch| {
        let mut busy = opened(room, watch);
        room.proxy.inject(&format!("{WATCHES}, fault: {{watch: timeout}}"));
        let last = room.set("a", "last").revision();
        // On a slow machine the watch has gone idle, and was closed before this event.
        if let Some(event) = busy.event() {
            assert!(event.contains("last"), "{event}");
            assert_eq!(busy.event(), None);
        }
        let start = Instant::now();
        assert_eq!(watch(&format!("resourceVersion={last}")).event(), None);
        assert!(start.elapsed() > Duration::from_secs(1));
        room.proxy.has_fired(2).await;
    })
    .await;
}
