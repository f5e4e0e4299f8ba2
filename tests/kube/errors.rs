//! Each injected error beside the real one that it imitates.

use std::net::SocketAddr;

use rustix::process::Signal;
use serde_json::json;

use super::{CLUSTER, ETCD_VERSION, room};
use crate::support::api::{Api, BOTH, Http, PROTOBUF, Reply};
use crate::support::client::Client;
use crate::support::cluster::{Cluster, Room, comparable, config_map};
use crate::support::process::Port;
use crate::support::wait_until;
use crate::support::wire::Frame;

#[track_caller]
fn assert_alike(injected: &Reply, real: &Reply) {
    // Revisions in a message change the lengths that protobuf puts before it.
    let numbers = regex::Regex::new(
        r"(?s)k8s\x00.*?(Failure).{2,3}?([Tt]oo old|Timeout: Too)|\x00\x00\x00.*?ERROR.*?k8s|\d+( \(|, current: )\d+",
    )
    .unwrap();
    let [injected, real] = [injected, real].map(|reply| numbers.replace_all(&comparable(reply), "$1$2").into_owned());
    assert_eq!(injected, real);
}

/// Makes a call that really fails, and then the same call with the fault, in every encoding and HTTP version.
fn compare(room: &Room, fault: &str, connect: impl Fn(SocketAddr, Http) -> Api, call: impl Fn(&mut Api) -> Reply) {
    let forms = [
        ("accept", "application/json"),
        ("accept", PROTOBUF),
        ("accept", "application/yaml"),
        ("user-agent", "curl/8"),
    ];
    for (http, (name, value)) in BOTH.into_iter().flat_map(|http| forms.map(|form| (http, form))) {
        let real = call(&mut connect(room.cluster.address, http).with(name, value));
        if real.status == 406 {
            continue;
        }
        room.proxy.inject(&format!("match: {{link: kube}}, fault: {fault}"));
        let injected = call(&mut connect(room.proxy.address, http).with(name, value));
        assert_eq!(room.proxy.counters().fired, 1);
        assert_alike(&injected, &real);
    }
}

fn compare_as_admin(room: &Room, fault: &str, line: &str, body: &str) {
    compare(
        room,
        fault,
        |address, http| room.cluster.connect(address, http, Some(&room.cluster.admin)),
        |api| api.send(line, body),
    );
}

#[test]
fn not_found_already_exists_and_conflict() {
    let room = room();
    let outdated = room.set("a", "old").text();
    room.set("a", "new");
    compare_as_admin(&room, "{error: not-found}", &format!("GET {}", room.path("%3Cb%3E")), "");
    compare_as_admin(&room, "{error: not-found}", "GET /apis/apps/v1/namespaces/default/deployments/b", "");
    compare_as_admin(&room, "{error: already-exists}", &format!("POST {}", room.maps), &config_map("a", "v"));
    compare_as_admin(&room, "{error: conflict}", &format!("PUT {}", room.path("a")), &outdated);
    compare_as_admin(&room, "conflict", &format!("PUT {}", room.path("a")), &outdated);
    assert_eq!(room.stored("a").unwrap(), "new");
}

#[test]
fn forbidden_and_unauthorized() {
    let room = room();
    let dave = CLUSTER.user("dave", "guests");
    for (line, body) in [
        (&*format!("GET {}", room.path("a")), ""),
        (&format!("POST {}", room.maps), &config_map("a", "v")),
        ("GET /apis/apps/v1/deployments", ""),
        ("PATCH /api/v1/nodes/n/status", "{}"),
        ("GET /metrics", ""),
        ("POST /a%3Cb%3E", "{}"),
        ("PUT /metrics", "{}"),
        ("GET /api/v1/nodes?fieldSelector=metadata.name%3Da%5C,b%5C%3D", ""),
        ("GET /api/v1/nodes?fieldSelector=metadata.name%3Db,metadata.name%3Da", ""),
        ("GET /api/v1/nodes?fieldSelector=metadata.name%3Da/b", ""),
        ("GET /api/v1/nodes?fieldSelector=metadata.name%3Da%3Db", ""),
        ("GET /api/v1/nodes?fieldSelector=metadata.name%3Da,nonsense", ""),
    ] {
        compare(
            &room,
            "{error: forbidden}",
            |address, http| CLUSTER.connect(address, http, Some(&dave)),
            |api| api.send(line, body),
        );
    }
    let with_bad_token = |address, http| CLUSTER.connect(address, http, None).with("authorization", "Bearer wrong");
    compare(&room, "{error: unauthorized}", with_bad_token, |api| api.get("/api/v1/nodes"));
    for address in [CLUSTER.address, room.proxy.address] {
        let mut api = with_bad_token(address, Http::Two);
        api.start("GET /api/v1/nodes", "");
        api.wire().until(|frame| matches!(frame, Frame::GoAway { code: 0, .. }));
    }
}

#[test]
fn too_large_resource_version() {
    let room = room();
    let path = format!("{}?resourceVersion=99999999", room.maps);
    let real = CLUSTER.direct().get(&path);
    room.proxy.inject("match: {link: kube}, fault: {error: too-large-resource-version}");
    assert_alike(&room.client(Http::Two).get(&path), &real);
}

#[test]
fn internal() {
    let room = room();
    let nobody = Port::reserve();
    let webhook = json!({"metadata": {"name": room.namespace}, "webhooks": [{
        "name": "down.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": format!("https://{}", nobody.address)},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": room.namespace}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}],
    }]});
    CLUSTER
        .direct()
        .send("POST /apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", webhook.to_string())
        .is(201);
    let line = format!("POST {}?dryRun=All", room.maps);
    let body = config_map("a", "v");
    wait_until("the webhook is called", || CLUSTER.direct().send(&line, &body).status == 500);
    let message = CLUSTER.direct().send(&line, &body).json()["message"].take();
    let fault = format!("{{error: {{preset: internal, message: {message}}}}}");
    let real = CLUSTER.direct().with("accept", PROTOBUF).send(&line, &body);
    room.proxy.inject(&format!("match: {{link: kube}}, fault: {fault}"));
    assert_alike(&room.client(Http::Two).with("accept", PROTOBUF).send(&line, &body), &real);
    assert_alike(&room.client(Http::Two).send(&line, &body), &CLUSTER.direct().send(&line, &body));
}

#[test]
fn a_rules_own_settings_replace_the_presets() {
    let room = room();
    for (error, status, retry_after, text) in [
        ("too-many-requests", 429, "1", "Too many requests"),
        ("{preset: too-many-requests, retryAfter: none}", 429, "", "Too many requests"),
        ("{preset: unavailable, retryAfter: 7s}", 503, "7", r#""retryAfterSeconds":7"#),
        ("{code: 500, message: 'etcdserver: no leader'}", 500, "", r#""message":"etcdserver: no leader","code":500"#),
        (
            r#"{code: 418, reason: Teapot, message: "\"\r\nx: y"}"#,
            418,
            "",
            r#""message":"\"\r\nx: y","reason":"Teapot""#,
        ),
    ] {
        room.proxy.inject(&format!("match: {{link: kube}}, fault: {{error: {error}}}"));
        let reply = room.client(Http::One).get(&room.maps).is(status);
        assert_eq!(reply.header("retry-after"), retry_after);
        assert!(reply.text().contains(text), "{}", reply.text());
    }
}

#[tokio::test]
async fn expired_in_its_three_forms() {
    let cluster = Cluster::start(ETCD_VERSION, &["--feature-gates=ListFromCacheSnapshot=false"]);
    let room = Room::new(&cluster);
    let old = room.set("a", "v").revision();
    room.set("b", "v");
    let token = cluster.direct().get(&format!("{}?limit=1", room.maps)).json()["metadata"]["continue"].take();
    Client::new(cluster.etcd.address).compact(room.set("c", "v").revision().parse().unwrap()).await;
    for query in [
        format!("resourceVersion={old}&resourceVersionMatch=Exact"),
        format!("limit=1&continue={}", token.as_str().unwrap()),
    ] {
        compare_as_admin(&room, "{error: expired}", &format!("GET {}?{query}", room.maps), "");
    }
    let page = format!("{}?limit=1&continue={}", room.maps, token.as_str().unwrap());
    assert_eq!(room.client(Http::Two).get(&page).json(), cluster.direct().get(&page).json());

    room.proxy.inject("match: {link: kube}, fault: {stale: {versions: 1}}");
    room.client(Http::Two).get(&room.path("b")).is(200);
    room.proxy.has_skipped("compacted").await;
    room.proxy.inject("match: {link: kube}, fault: {error: expired}");

    // The cache of custom resources starts late, so it has no early history. Events come straight from etcd.
    let widgets = room.widgets();
    for accept in ["application/json", "application/vnd.kubernetes.protobuf,application/json"] {
        for collection in [&*widgets, "/api/v1/events"] {
            let watch = |api: Api| api.with("accept", accept).get(&format!("{collection}?watch=1&resourceVersion=1"));
            let [injected, real] = [room.client(Http::Two), cluster.direct()].map(watch);
            assert_alike(&injected, &real);
        }
    }
}

#[test]
fn a_cache_that_is_not_ready() {
    let mut refused = None;
    // The first request for a new resource races with the start of its cache.
    wait_until("a watch comes before its cache", || {
        let room = room();
        let watch = format!("{}?watch=1&resourceVersion=0&timeoutSeconds=1", room.untouched_widgets());
        refused = Some((CLUSTER.direct().get(&watch), watch, room)).filter(|(real, ..)| real.status == 429);
        refused.is_some()
    });
    let (real, watch, room) = refused.unwrap();
    room.proxy.inject("match: {link: kube}, fault: {error: storage-initializing}");
    assert_alike(&room.client(Http::Two).get(&watch), &real);
}

#[test]
fn the_timeouts_and_refusals_of_an_apiserver_whose_etcd_is_frozen() {
    let flags =
        ["--enable-priority-and-fairness=false", "--max-mutating-requests-inflight=1", "--max-requests-inflight=1"];
    let cluster = Cluster::start(ETCD_VERSION, &flags);
    let room = Room::new(&cluster);
    room.set("a", "v");
    let dave = cluster.user("dave", "guests");
    let binding = json!({"metadata": {"name": "dave"}, "subjects": [{"kind": "User", "name": "dave"}],
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}});
    cluster.direct().send("POST /apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding.to_string()).is(201);
    let [direct, through] = [cluster.address, room.proxy.address].map(|address| {
        let cluster = &cluster;
        let dave = &dave;
        move || cluster.connect(address, Http::Two, Some(dave))
    });
    // This also shows the proxy that the server has no flow-control headers.
    wait_until("dave may read", || through().get(&room.path("a")).status == 200);
    cluster.etcd.process.freeze();

    // The handler and the filter race for the deadline. The filter's answer has no kind.
    let path = format!("{}?timeout=300ms", room.path("a"));
    let mut real = Reply::default();
    let ask = || {
        let mut api = direct();
        api.start(&format!("GET {path}"), "");
        api.try_finish().unwrap_or_default()
    };
    wait_until("the filter wins", || {
        real = ask();
        real.text().contains("allotted")
    });
    room.proxy.inject("match: {link: kube}, fault: timeout");
    assert_alike(&through().get(&path), &real);

    let mut stuck = Vec::new();
    wait_until("the only seat is taken", || {
        stuck.push(direct());
        stuck.last_mut().unwrap().start(&format!("GET {}", room.path("a")), "");
        real = ask();
        real.status == 429
    });
    room.proxy.inject("match: {link: kube}, fault: {error: too-many-requests}");
    assert_alike(&through().get(&path), &real);
    cluster.etcd.process.signal(Signal::CONT);
}
