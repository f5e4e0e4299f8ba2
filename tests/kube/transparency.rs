//! With no rule firing, a client cannot tell the proxy from the apiserver.

use std::io::Write;
use std::net::SocketAddr;

use serde_json::json;

use super::{CLUSTER, ETCD_VERSION, room};
use crate::support::api::{Api, BOTH, Http, PROTOBUF, Reply};
use crate::support::assert_contains;
use crate::support::cluster::{Mode, Room, comparable, config_map};
use crate::support::process::Port;
use crate::support::wire::Frame;

const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";
const METADATA: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// The first message of a watch over WebSocket.
fn websocket_event(mut api: Api, path: &str) -> Reply {
    let head = api.open_websocket(path).is(101);
    Reply { body: api.event().unwrap().into(), ..head }
}

/// Leaves the room as it found it.
fn conversation(room: &Room, widgets: &str, address: SocketAddr, http: Http) -> Vec<String> {
    let connect = |http| CLUSTER.connect(address, http, Some(&CLUSTER.admin));
    let maps = &room.maps;
    let one = room.path("one");
    let mut replies = Vec::new();
    for accept in ["application/json", PROTOBUF] {
        let mut api = connect(http).with("accept", accept).with("accept-encoding", "gzip");
        let start = CLUSTER.direct().get(maps).revision();
        replies.push(api.send(&format!("POST {maps}"), config_map("one", "created")).is(201));
        replies.push(api.send(&format!("POST {maps}"), config_map("one", "again")).is(409));
        let stored = api.get(&one).is(200);
        replies.extend([api.send(&format!("PUT {one}"), &stored.body).is(200), stored]);
        replies.push(api.send(&format!("PATCH {one}"), r#"{"data": {"value": "patched"}}"#).is(200));
        let list = api.get(maps).is(200);
        assert_eq!(list.header("content-encoding"), "gzip");
        let token = CLUSTER.direct().get(&format!("{maps}?limit=2")).json()["metadata"]["continue"].take();
        replies.extend([list, api.get(&format!("{maps}?limit=2&continue={}", token.as_str().unwrap())).is(200)]);
        replies.push(api.send(&format!("DELETE {one}"), "").is(200));
        replies.push(api.send(&format!("DELETE {maps}?labelSelector=absent"), "").is(200));
        replies.push(api.get(&one).is(404));
        let mut watch = api.watching(&format!("{maps}?watch=1&resourceVersion={start}"));
        let headers = vec![("content-type".into(), accept.into())];
        replies.extend([(); 3].map(|()| Reply {
            status: 200,
            headers: headers.clone(),
            body: watch.event().unwrap().into(),
        }));
    }
    let mut api = connect(http);
    replies.push(api.send(&format!("POST {widgets}"), room.widget("w")).is(201));
    replies.extend([api.get(widgets).is(200), api.send(&format!("DELETE {widgets}/w"), "").is(200)]);
    replies.extend(["/version", "/healthz", "/no/such/path", "/api/v1/nodes?timeout=x"].map(|path| api.get(path)));
    replies.push(api.send("OPTIONS /api/v1/nodes", ""));
    replies.extend(
        [TABLE, METADATA, "application/yaml", "text/csv"]
            .map(|accept| connect(http).with("accept", accept).get("/api/v1/namespaces/default/services")),
    );
    replies.push(websocket_event(
        connect(Http::One),
        &format!("{maps}?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dsmall"),
    ));
    replies
        .iter()
        .map(|reply| regex::Regex::new(r#""\d+m\d*s?""#).unwrap().replace_all(&comparable(reply), "*").into())
        .collect()
}

#[test]
fn the_same_requests_get_the_same_answers_directly_and_through_the_proxy() {
    let room = room();
    (0..5).for_each(|index| drop(room.set(&format!("large-{index}"), &"x".repeat(40_000))));
    room.set("small", "v");
    let widgets = room.widgets();
    for http in BOTH {
        let direct = conversation(&room, &widgets, CLUSTER.address, http);
        let same_as_direct = |address| {
            for (seen, expected) in conversation(&room, &widgets, address, http).iter().zip(&direct) {
                assert!(seen == expected, "{http:?}:\n{seen:.1500}\n\nis not\n\n{expected:.1500}");
            }
        };
        same_as_direct(CLUSTER.address);
        room.proxy.lift();
        same_as_direct(room.proxy.address);
        room.proxy.inject("match: {link: kube, name: never-used}, fault: {watch: drop}");
        same_as_direct(room.proxy.address);
    }
}

#[test]
fn a_streaming_list_begins_as_it_does_directly() {
    let room = room();
    room.set("a", "v");
    let path = format!(
        "{}?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true",
        room.maps
    );
    let [mut direct, mut through] = [CLUSTER.direct(), room.client(Http::Two)].map(|api| api.watching(&path));
    assert_eq!(through.event(), direct.event());
    // On an older etcd the apiserver has no streaming lists, and that first event says so.
    if ETCD_VERSION >= "3.5" {
        through.expect(&["k8s.io/initial-events-end"]);
    }
}

#[test]
fn the_goaway_after_an_anonymous_request_is_passed_on() {
    let proxy = CLUSTER.proxy();
    for address in [CLUSTER.address, proxy.address] {
        let mut api = CLUSTER.connect(address, Http::Two, None);
        api.start("GET /healthz", "");
        api.wire().until(|frame| matches!(frame, Frame::GoAway { code: 0, .. }));
    }
}

#[tokio::test]
async fn a_bad_request_ends_only_its_own_connection() {
    let room = room();
    let mut watch = room.client(Http::One).watching(&format!("{}?watch=1&resourceVersion=0", room.maps));
    let oversized = format!("GET / HTTP/1.1\r\nhost: a\r\nx-large: {}\r\n\r\n", "x".repeat(2 << 20));
    for (request, status) in [("NOT HTTP\r\n\r\n", 400), (&oversized, 431)] {
        let mut api = room.client(Http::One);
        api.raw().get_mut().write_all(request.as_bytes()).unwrap();
        api.finish().is(status);
        assert_eq!(api.head(), None);
    }
    room.proxy.has_noted("the client broke the rules of HTTP/1.1").await;
    room.set("a", "v");
    watch.expect(&["ADDED"]);
}

#[tokio::test]
async fn an_upstream_that_is_down_gets_no_invented_answer() {
    let nobody = Port::reserve();
    let proxy = CLUSTER.proxy_with(Mode::Reissue, &format!("https://{}", nobody.address), &[]);
    for http in BOTH {
        let mut api = CLUSTER.connect(proxy.address, http, Some(&CLUSTER.admin));
        api.start("GET /version", "");
        assert_eq!(api.head(), None);
    }
    proxy.has_noted("cannot reach the upstream").await;
}

#[tokio::test]
async fn the_journal_names_the_caller_and_the_object_and_holds_no_secret() {
    let room = room();
    let mut api = room.client(Http::One).with("authorization", "Bearer alice-token");
    let revision = api.send(&format!("POST {}?fieldManager=hunter2", room.maps), config_map("a", "hunter2")).revision();
    let record = room.proxy.record(json!({"type": "call", "verb": "create", "name": "a", "outcome": "201"})).await;
    assert_eq!((&record["client"], record["revision"].to_string()), (&json!("admin"), revision));
    let journal = json!(room.proxy.journal()).to_string();
    assert_contains(&journal, &room.namespace);
    assert!(!journal.contains("hunter2") && !journal.contains("alice-token"));
}
