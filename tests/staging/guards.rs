//! Guards: what they see, and what they keep from starting.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{FULL, HANG, proxy_with};
use crate::kube::CLUSTER;
use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::process::{Folder, Port};
use crate::support::proxy::Proxy;
use crate::support::{DEFAULT_ETCD, assert_contains, eventually, plan};

#[tokio::test]
async fn a_guard_lifts_everything_and_bars_plans_until_it_holds_again() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let watched = Etcd::start(DEFAULT_ETCD, &[]);
    let guard = json!({"name": "store", "url": format!("{}/version?secret", watched.url), "every": "20ms", "timeout": "1s", "failures": 2});
    let proxy = proxy_with(&etcd.url, json!({"guards": [guard]}), &[]);
    let client = Client::new(proxy.address);
    proxy.inject(HANG);
    let hung = client.put_in_background("k", "v");
    proxy.has_fired(1).await;

    watched.process.freeze();
    hung.await.unwrap().unwrap();
    let reason = format!("guard store has tripped: {}/version failed 2 times in a row (no answer in 1s)", watched.url);
    proxy.record(json!({"type": "plan", "state": "aborted", "reason": reason})).await;
    let (status, refusal) = proxy.admin("PUT", "/v1/plans/test", &plan(FULL));
    assert_eq!((status, proxy.metric(r#"guard_tripped{guard="store"}"#)), (409, 1.0));
    assert_contains(refusal["message"].as_str().unwrap(), &reason);

    watched.process.signal(Signal::CONT);
    proxy.record(json!({"type": "notice", "message": "guard store holds again"})).await;
    client.put("k", "v").await;
    proxy.load(FULL);
}

#[tokio::test]
async fn a_guard_speaks_tls_and_goes_by_the_status() {
    let ca = &CLUSTER.ca.files.cert;
    let admin = &CLUSTER.admin;
    let nobody = Port::reserve();
    let guard = |name, tls| json!({"name": name, "url": format!("https://{}/api", CLUSTER.address), "every": "50ms", "timeout": "1m", "tls": tls});
    let guards =
        [guard("known", json!({"ca": ca, "cert": admin.cert, "key": admin.key})), guard("stranger", json!({"ca": ca}))];
    let proxy = proxy_with(&format!("http://{}", nobody.address), json!({"guards": guards}), &[]);
    proxy.record(json!({"type": "notice", "message": "3 times in a row (it answered 403 Forbidden)"})).await;
    assert_eq!(
        proxy.admin("GET", "/v1/status", "").1["guards"][0],
        json!({"name": "known", "tripped": false, "failures": 0})
    );
}

fn guard_on(url: &str, failures: u64) -> Value {
    json!({"name": "store", "url": format!("{url}/version"), "every": "20ms", "timeout": "1s", "failures": failures})
}

#[tokio::test]
async fn a_files_plan_waits_until_the_guards_hold_and_a_lift_meanwhile_wins() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let watched = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    let files = ["kept", "lifted"].map(|name| format!("--plan={}", folder.write(&format!("{name}.yaml"), plan(FULL))));
    watched.process.freeze();
    let proxy = proxy_with(&etcd.url, json!({"guards": [guard_on(&watched.url, 2)]}), &[&files[0], &files[1]]);
    let client = Client::new(proxy.address);
    client.put("k", "v").await;
    assert_eq!(proxy.admin("PUT", "/v1/plans/test", &plan(FULL)).0, 409);
    proxy.record(json!({"type": "notice", "message": "guard store has tripped"})).await;
    assert!(proxy.journal().iter().all(|record| record["type"] != "plan"));
    proxy.admin("DELETE", "/v1/plans/lifted", "");

    watched.process.signal(Signal::CONT);
    proxy.record(json!({"type": "notice", "message": "lifted was lifted while it waited"})).await;
    client.try_put("k", "v").await.unwrap_err();
    let plans = proxy.admin("GET", "/v1/plans", "").1["plans"].take();
    assert_eq!(plans.as_array().unwrap().iter().map(|plan| &plan["name"]).collect::<Vec<_>>(), ["kept"]);
}

#[tokio::test]
async fn while_a_guard_fails_a_plan_can_be_renewed_and_none_can_start() {
    let watched = Etcd::start(DEFAULT_ETCD, &[]);
    let mut guard = guard_on(&watched.url, 1_000_000);
    guard["timeout"] = "1m".into();
    let proxy = proxy_with("http://127.0.0.1:1", json!({"guards": [guard]}), &[]);
    proxy.load(FULL);
    drop(watched);
    eventually("it fails", async || proxy.admin("GET", "/v1/status", "").1["guards"][0]["failures"] != 0).await;

    proxy.load(FULL);
    for (path, rules) in [("/v1/plans/other", FULL), ("/v1/plans/test", &FULL.replace("no-space", "no-leader"))] {
        let (status, refusal) = proxy.admin("PUT", path, &plan(rules));
        assert_eq!(status, 409);
        assert_contains(refusal["message"].as_str().unwrap(), "guard store does not hold");
    }
}

#[tokio::test]
async fn a_guard_on_a_listener_sees_the_faults_that_its_clients_see() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let port = Port::reserve();
    let mut guard = guard_on(&format!("http://{}", port.address), 2);
    guard["userAgent"] = "kube-probe/1.34".into();
    guard["timeout"] = "1m".into();
    let listener = json!({"link": "etcd", "listen": port.address, "upstreams": etcd.url});
    let file = json!({"apiVersion": "kubefault/v1", "kind": "Proxy", "listeners": [listener], "guards": [guard]});
    let folder = Folder::new();
    let proxy = Proxy::start(&["--config", &folder.write("proxy.json", file.to_string())]);

    proxy.inject("match: {link: etcd, userAgent: 'kube-probe/*'}, fault: {partition: reset}");
    proxy.record(json!({"type": "plan", "state": "aborted", "reason": "guard store has tripped"})).await;
    proxy.record(json!({"type": "notice", "message": "guard store holds again"})).await;
}

#[tokio::test]
async fn a_waiting_plan_outlasts_a_refused_file_of_the_same_name() {
    let watched = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    folder.write("it.yaml", plan(FULL));
    watched.process.freeze();
    let plans = format!("--plan={}", folder.path().display());
    let proxy = proxy_with("http://127.0.0.1:1", json!({"guards": [guard_on(&watched.url, 2)]}), &[&plans]);
    let twin = folder.write("it.yml", plan(FULL));
    proxy.record(json!({"type": "notice", "message": "rename one"})).await;
    std::fs::remove_file(twin).unwrap();
    proxy.record(json!({"type": "notice", "message": "which has gone"})).await;

    watched.process.signal(Signal::CONT);
    proxy.record(json!({"type": "plan", "plan": "it"})).await;
}
