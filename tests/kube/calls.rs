//! `delay`, `error`, `timeout`, `hang`, `reset`, `bandwidth` and `conflict`, over both HTTP versions.

use std::time::{Duration, Instant};

use serde_json::json;

use super::room;
use crate::support::api::{Api, BOTH, Http, PROTOBUF};
use crate::support::cluster::{Room, config_map};
use crate::support::wire::Frame;
use crate::support::{assert_contains, wait_until};

const WRITES: &str = "match: {link: kube, verb: write, resource: configmaps}";

fn creating(room: &Room, http: Http, name: &str) -> Api {
    let mut api = room.client(http);
    api.start(&format!("POST {}", room.maps), config_map(name, "v"));
    api
}

fn fresh(prefix: &str, http: Http) -> String {
    format!("{prefix}-{http:?}").to_lowercase()
}

#[tokio::test]
async fn a_delayed_or_hung_write_goes_on_when_the_fault_stops() {
    let room = room();
    for (http, (fault, is_applied)) in BOTH.into_iter().flat_map(|http| {
        let faults = [
            ("{delay: 1h}", false),
            ("{delay: {duration: 1h, phase: response}}", true),
            ("hang", false),
            ("{hang: {commit: true}}", true),
        ];
        faults.map(|fault| (http, fault))
    }) {
        room.proxy.inject(&format!("{WRITES}, fault: {fault}"));
        let mut held = creating(&room, http, "a");
        room.proxy.has_fired(1).await;
        assert_eq!(room.client(http).get(&room.path("a")).status == 200, is_applied, "{fault}");
        room.proxy.lift();
        held.finish().is(201);
        room.delete("a");
    }
    room.proxy.inject(&format!("{WRITES}, fault: {{delay: 300ms}}"));
    let started = Instant::now();
    creating(&room, Http::One, "b").finish().is(201);
    assert!(started.elapsed() >= Duration::from_millis(300));
}

#[tokio::test]
async fn a_hung_write_is_discarded_if_its_caller_has_left() {
    let room = room();
    for (connection, http) in (1..).zip(BOTH) {
        room.proxy.inject(&format!("{WRITES}, fault: hang"));
        let leaving = creating(&room, http, "a");
        room.proxy.has_fired(1).await;
        drop(leaving);
        room.proxy.record(json!({"type": "call", "connection": connection, "outcome": "cancelled"})).await;
    }
    room.proxy.lift();
    creating(&room, Http::Two, "a").finish().is(201);
}

#[test]
fn commit_decides_whether_a_failed_write_is_applied() {
    let room = room();
    let faults = [
        ("{error: {preset: internal, commit: @}}", Some(500)),
        ("{timeout: {after: 10ms, commit: @}}", Some(504)),
        ("{reset: {commit: @}}", None),
    ];
    for (http, (fault, status)) in BOTH.into_iter().flat_map(|http| faults.map(|fault| (http, fault))) {
        for commit in ["false", "true", "{after: 200ms}"] {
            room.proxy.inject(&format!("{WRITES}, fault: {}", fault.replace('@', commit)));
            assert_eq!(creating(&room, http, "a").head().map(|reply| reply.status), status);
            if commit.contains("after") {
                wait_until("the write lands", || room.stored("a").is_some());
            }
            assert_eq!(room.stored("a").is_some(), commit != "false", "{fault} {commit} {http:?}");
            room.stored("a").inspect(|_| room.delete("a"));
        }
    }
}

#[tokio::test]
async fn a_connection_stays_usable_after_a_fault_and_a_failing_commit_gets_its_real_answer() {
    let room = room();
    for http in BOTH {
        let mut api = room.client(http);
        let name = fresh("a", http);
        room.proxy.inject(&format!("{WRITES}, fault: {{error: {{preset: internal, commit: true}}}}"));
        api.send(&format!("POST {}", room.maps), config_map(&name, "v")).is(500);
        api.send(&format!("POST {}", room.maps), config_map(&name, "v")).is(409);
        api.get(&room.path(&name)).is(200);
    }
    room.proxy.has_skipped("the write itself failed").await;
}

#[tokio::test]
async fn pings_are_answered_during_a_hang_and_not_in_a_blackhole() {
    let room = room();
    room.proxy.inject(&format!("{WRITES}, fault: hang"));
    let mut api = creating(&room, Http::Two, "a");
    room.proxy.has_fired(1).await;
    api.wire().ping();
    assert_eq!(api.wire().next(), Frame::Pong);

    assert_eq!(
        room.proxy
            .admin("PUT", "/v1/plans/cut", &crate::support::plan("- {name: it, match: {link: kube}, fault: partition}"))
            .0,
        200
    );
    api.wire().ping();
    assert!(api.wire().is_silent());
    room.proxy.lift();
    api.finish().is(201);
}

#[test]
fn bandwidth_paces_an_answer() {
    let room = room();
    let real = room.set("a", &"x".repeat(40_000)).body;
    room.proxy.inject("match: {link: kube, verb: get}, fault: {bandwidth: 100kB/s}");
    for http in BOTH {
        let started = Instant::now();
        assert!(room.client(http).get(&room.path("a")).body == real);
        assert!(started.elapsed() >= Duration::from_millis(350));
    }
}

#[tokio::test]
async fn conflict_takes_only_the_writes_that_say_what_they_expect() {
    let room = room();
    let stored = room.set("a", "old");
    let path = room.path("a");
    let revision = stored.revision();
    let as_protobuf = room.cluster.direct().with("accept", PROTOBUF).get(&path).body;
    room.proxy.inject(&format!("{WRITES}, fault: conflict"));
    let mut api = room.client(Http::Two);
    for (method, body) in [
        ("PUT", stored.body.clone()),
        ("PUT", as_protobuf),
        ("PATCH", json!({"metadata": {"resourceVersion": revision}}).to_string().into()),
        (
            "PATCH",
            json!([{"op": "replace", "path": "/metadata/resourceVersion", "value": revision}]).to_string().into(),
        ),
        ("DELETE", json!({"preconditions": {"resourceVersion": revision}}).to_string().into()),
    ] {
        assert_contains(&api.send(&format!("{method} {path}"), body).is(409).text(), "the object has been modified");
    }
    assert_eq!(room.cluster.direct().get(&path).revision(), revision);

    api.send(&format!("PATCH {path}"), r#"{"data": {"resourceVersion": "1"}}"#).is(200);
    room.proxy.has_skipped("names no resourceVersion").await;
    // A 409 would tell this caller that its object has been replaced.
    let by_uid = json!({"preconditions": {"uid": stored.json()["metadata"]["uid"]}, "dryRun": ["All"]});
    api.send(&format!("DELETE {path}"), by_uid.to_string()).is(200);
    room.proxy.lift();
    let current = api.get(&path).body;
    api.send(&format!("PUT {path}"), current).is(200);
}

#[test]
fn rules_match_by_name_in_the_body_by_subresource_and_by_query_and_spare_probes() {
    let room = room();
    let mut api = room.client(Http::Two);
    let other = room.set("b", "v");
    let as_protobuf = room.cluster.direct().with("accept", PROTOBUF).get(&room.path("b")).body;
    let create = format!("POST {}", room.maps);
    let status = format!("GET /api/v1/namespaces/{}/status", room.namespace);
    for (matcher, (line, body), (other_line, other_body)) in [
        ("verb: create, name: b", (&*create, &as_protobuf[..]), (&*create, config_map("c", "v").as_bytes())),
        ("verb: create, name: b", (&create, &other.body), (&create, b"not an object")),
        ("verb: create, name: d", (&create, b"---\nmetadata:\n  name: d"), (&create, b"---\nmetadata:\n  name: e")),
        ("subresource: status", (&status, b""), ("GET /api/v1/namespaces/default", b"")),
        ("subresource: ''", ("GET /api/v1/namespaces/default", b""), (&status, b"")),
        ("query: {labelSelector: 'a=*'}", ("GET /api/v1/nodes?labelSelector=a%3Db", b""), ("GET /api/v1/nodes", b"")),
        (
            "query: {resourceVersion: '0'}",
            ("GET /api/v1/nodes?resourceVersion=0", b""),
            ("GET /api/v1/nodes?resourceVersion=&resourceVersion=0", b""),
        ),
        ("group: apps, verb: list", ("GET /apis/apps/v1/deployments", b""), ("GET /apis/batch/v1/jobs", b"")),
        ("path: '/*'", ("GET /version", b""), ("GET /readyz", b"")),
        ("path: '/readyz*'", ("GET /readyz/etcd", b""), ("GET /livez", b"")),
    ] {
        room.proxy.inject(&format!("match: {{link: kube, {matcher}}}, fault: {{error: {{code: 418}}}}"));
        assert_eq!(api.send(line, body).status, 418, "{matcher}");
        assert_ne!(api.send(other_line, other_body).status, 418, "{matcher}");
    }
}
