//! `stale`.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::{CLUSTER, ETCD_VERSION, room};
use crate::support::api::{Api, BOTH, Http, PROTOBUF, Reply};
use crate::support::cluster::{Room, config_map};
use crate::support::wait_until;

fn stale(room: &Room, past: &str) {
    room.proxy.inject(&format!("match: {{link: kube, verb: read}}, fault: {{stale: {past}}}"));
}

fn value(reply: Reply) -> String {
    reply.is(200).json()["data"]["value"].as_str().unwrap().into()
}

fn values(list: Reply) -> Vec<String> {
    list.is(200).json()["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["data"]["value"].as_str().unwrap().into())
        .collect()
}

#[test]
fn frozen_gives_the_very_bytes_of_that_moment_in_every_form() {
    let room = room();
    let widgets = room.widgets();
    CLUSTER.direct().send(&format!("POST {widgets}"), room.widget("w")).is(201);
    room.set("a", "old");
    let map = room.path("a");
    let widget = format!("{widgets}/w");
    let metadata = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
    let reads = [
        (&map, "application/json".to_owned()),
        (&map, PROTOBUF.into()),
        (&map, format!("application/json{metadata}")),
        (&map, format!("{PROTOBUF}{metadata}")),
        (&widget, "application/json".into()),
    ];
    let read_all = |connect: &dyn Fn() -> Api| {
        reads.each_ref().map(|(path, accept)| connect().with("accept", accept).get(path).is(200).text())
    };
    let then = read_all(&|| CLUSTER.direct());
    // The proxy sees revisions pass before any plan is loaded, but never these objects alone.
    [&room.maps, &widgets].into_iter().for_each(|list| drop(room.client(Http::Two).get(list).is(200)));
    stale(&room, "frozen");
    room.set("a", "new");
    room.set("b", "new");
    CLUSTER.direct().send(&format!("DELETE {widget}"), "").is(200);

    for http in BOTH {
        assert_eq!(read_all(&|| room.client(http)), then);
        let mut api = room.client(http);
        assert_eq!(values(api.get(&room.maps)), ["old"]);
        assert_eq!(api.get(&room.path("b")).is(404).json()["message"], r#"configmaps "b" not found"#);
        let table = api.with("accept", "application/json;as=Table;g=meta.k8s.io;v=v1").get(&map);
        assert_eq!(table.json()["rows"][0]["object"]["metadata"]["resourceVersion"], table.revision());
        assert!(then[0].contains(&format!("\"{}\"", table.revision())));
    }
    room.proxy.lift();
    assert_eq!(values(room.client(Http::Two).get(&room.maps)), ["new", "new"]);
}

#[test]
fn all_pages_of_a_stale_list_are_of_one_moment() {
    let room = room();
    ["a", "b"].into_iter().for_each(|name| drop(room.set(name, "old")));
    let mut api = room.client(Http::Two);
    let then = api.get(&room.maps).revision();
    stale(&room, "frozen");
    ["a", "b"].into_iter().for_each(|name| drop(room.set(name, "new")));
    let first = api.get(&format!("{}?limit=1", room.maps));
    let second =
        api.get(&format!("{}?limit=1&continue={}", room.maps, first.json()["metadata"]["continue"].as_str().unwrap()));
    assert_eq!((first.revision(), second.revision()), (then.clone(), then));
    assert_eq!([values(first), values(second)].concat(), ["old", "old"]);
    assert_eq!(values(api.get(&format!("{}?limit=1&resourceVersion=0", room.maps))), ["old", "old"]);
    api.get(&format!("{}?resourceVersionMatch=NotOlderThan", room.maps)).is(422);
}

#[test]
fn versions_goes_back_by_writes_and_stays_pinned() {
    let room = room();
    ["1", "2", "3", "4"].into_iter().for_each(|value| drop(room.set("a", value)));
    let mut api = room.client(Http::One);
    stale(&room, "{versions: 2}");
    assert_eq!(value(api.get(&room.path("a"))), "2");
    room.set("a", "5");
    assert_eq!(value(api.get(&room.path("a"))), "2");

    room.set("gone", "gone");
    // The search for a deletion takes steps that double, so it needs the object to have lived a while.
    (0..8).for_each(|index| drop(room.set("a", &format!("5.{index}"))));
    room.set("a", "6");
    room.delete("gone");
    stale(&room, "{versions: 1}");
    assert_eq!(values(api.get(&room.maps)), ["6", "gone"]);
    assert_eq!(value(api.get(&room.path("gone"))), "gone");
    assert_eq!(room.stored("gone"), None);
}

#[test]
fn age_slides_behind_the_present() {
    let room = room();
    let mut api = room.client(Http::Two);
    api.send(&format!("POST {}", room.maps), config_map("a", "old")).is(201);
    let created = Instant::now();
    stale(&room, "{age: 1s}");
    wait_until("a second of history is known", || created.elapsed() > Duration::from_secs(1));
    let written = Instant::now();
    api.send(&format!("PUT {}", room.path("a")), config_map("a", "new")).is(200);
    wait_until("the write shows", || value(api.get(&room.path("a"))) == "new");
    assert!(written.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn no_answer_is_older_than_what_was_asked_for_and_unknown_history_is_skipped() {
    let room = room();
    let revisions = ["1", "2", "3"].map(|value| room.set("a", value).revision());
    let mut api = room.client(Http::Two);
    stale(&room, "frozen");
    assert_eq!(value(api.get(&room.path("a"))), "3");
    room.proxy.has_skipped("is not known").await;

    stale(&room, "{versions: 2}");
    for (asked, expected) in [("0", "1"), (&revisions[1], "2"), (&revisions[2], "3")] {
        assert_eq!(value(api.get(&format!("{}?resourceVersion={asked}", room.path("a")))), expected);
    }
    let exact = format!("{}?resourceVersion={}&resourceVersionMatch=Exact", room.maps, revisions[2]);
    assert_eq!(values(api.get(&exact)), ["3"]);
    assert_eq!(room.proxy.counters().matched, 3);
}

#[test]
fn a_kubelet_gets_its_own_earlier_lease_although_it_may_not_list() {
    let room = room();
    let (node, leases) = (&room.namespace, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases");
    let identity = CLUSTER.user(&format!("system:node:{node}"), "system:nodes");
    let mut kubelet = CLUSTER.connect(room.proxy.address, Http::Two, Some(&identity)).with("accept", PROTOBUF);
    kubelet.get(&format!("{leases}?fieldSelector=metadata.name%3D{node}")).is(403);
    let path = format!("{leases}/{node}");
    let mut given =
        vec![kubelet.send(&format!("POST {leases}"), json!({"metadata": {"name": node}}).to_string()).is(201).body];
    let mut renew = |kubelet: &mut Api| {
        let patch = json!({"spec": {"leaseTransitions": given.len()}}).to_string();
        given.push(kubelet.send(&format!("PATCH {path}"), patch).is(200).body);
    };
    renew(&mut kubelet);
    stale(&room, "frozen");
    renew(&mut kubelet);
    renew(&mut kubelet);

    assert_eq!(kubelet.get(&path).body, given[1]);
    stale(&room, "{versions: 3}");
    assert_eq!(kubelet.get(&path).body, given[0]);
    room.proxy.lift();
    assert_eq!(kubelet.get(&path).body, given[3]);
}

#[tokio::test]
async fn a_stale_answer_never_crosses_from_one_caller_to_another() {
    let room = room();
    let rbac = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}", room.namespace);
    let role = json!({"metadata": {"name": "get"}, "rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]});
    let subjects = ["bob", "carol", "dave"].map(|name| json!({"kind": "User", "name": name}));
    let binding =
        json!({"metadata": {"name": "get"}, "roleRef": {"kind": "Role", "name": "get"}, "subjects": subjects});
    CLUSTER.direct().send(&format!("POST {rbac}/roles"), role.to_string()).is(201);
    CLUSTER.direct().send(&format!("POST {rbac}/rolebindings"), binding.to_string()).is(201);
    room.set("a", "old");
    let path = room.path("a");
    let connect = |identity| CLUSTER.connect(room.proxy.address, Http::Two, identity);
    let [carol, dave] = ["carol", "dave"].map(|name| CLUSTER.user(name, "guests"));
    let mut reader = connect(Some(&carol));
    wait_until("the role is in force", || reader.get(&path).status == 200);
    connect(None).with("authorization", "Bearer alice-token").get(&path).is(200);
    let with_websocket_token = |token: &str| {
        let protocols =
            format!("base64url.bearer.authorization.k8s.io.{}, other", BASE64_URL_SAFE_NO_PAD.encode(token));
        let api = CLUSTER.connect(room.proxy.address, Http::One, None).with("sec-websocket-protocol", &protocols);
        api.with("connection", "Upgrade").with("upgrade", "websocket")
    };
    with_websocket_token("alice-token").get(&path).is(200);
    room.client(Http::Two).get(&path).is(200);
    stale(&room, "frozen");
    room.set("a", "new");

    assert_eq!(value(reader.get(&path)), "old");
    for mut other in [
        connect(Some(&dave)),
        with_websocket_token("bob-token"),
        connect(None).with("authorization", "Bearer bob-token"),
        room.client(Http::Two).with("impersonate-user", "bob"),
    ] {
        assert_eq!(value(other.get(&path)), "new");
    }
    connect(None).get(&path).is(403);
    room.proxy.has_skipped("was given no such copy").await;

    CLUSTER.direct().send(&format!("DELETE {rbac}/rolebindings/get"), "").is(200);
    wait_until("a caller who lost its rights gets nothing old", || reader.get(&path).status == 403);
}

#[test]
fn a_streaming_list_starts_in_the_past_and_then_catches_up() {
    for (http, accept) in [(Http::One, "application/json"), (Http::Two, PROTOBUF)] {
        let room = room();
        let query = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
        let stream = || room.client(http).with("accept", accept).watching(&format!("{}?{query}", room.maps));
        let end = "k8s.io/initial-events-end";
        room.set("a", "old");
        room.client(Http::Two).get(&room.maps).is(200);
        stale(&room, "frozen");
        let changed = room.set("a", "new").revision();
        if ETCD_VERSION < "3.5" {
            // The apiserver refuses streaming lists there, and a fault must not make one work.
            stream().expect(&["ERROR"]);
            continue;
        }
        let mut watch = stream();
        watch.expect(&["old"]);
        let bookmark = watch.event().unwrap();
        assert!(bookmark.contains(end) && bookmark.contains("ConfigMap"), "{bookmark}");
        assert!(accept == PROTOBUF || revision_in(&bookmark) < changed.parse().unwrap(), "{bookmark}");
        watch.expect(&["new"]);
        room.proxy.lift();
        stream().expect(&["new", end]);
    }
}

fn revision_in(event: &str) -> u64 {
    let event: serde_json::Value = serde_json::from_str(event).unwrap();
    event["object"]["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}
