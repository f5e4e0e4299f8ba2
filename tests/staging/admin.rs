//! The control API, the journal, and what the proxy prints.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use rustix::process::Signal;
use serde_json::json;

use super::FULL;
use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::process::{Folder, Port, kubefault, run};
use crate::support::proxy::Proxy;
use crate::support::rig::Rig;
use crate::support::{DEFAULT_ETCD, assert_contains, eventually, plan, wait_until};

#[tokio::test]
async fn a_plan_is_in_force_from_its_put_to_its_delete_and_stays_readable() {
    let rig = Rig::start(DEFAULT_ETCD);
    let (status, loaded) = rig.proxy.admin("PUT", "/v1/plans/disk?ttl=none", &format!("seed: 7\n{}", plan(FULL)));
    let report = |state, open, count| {
        let rule = json!({"name": "full", "open": open, "matched": count, "fired": count, "skipped": 0});
        json!({"name": "disk", "state": state, "seed": 7, "rules": [rule]})
    };
    assert_eq!((status, loaded), (200, report("active", true, 0)));
    rig.client.try_put("k", "v").await.unwrap_err();

    assert_eq!(rig.proxy.admin("DELETE", "/v1/plans/disk", "").0, 204);
    rig.client.put("k", "v").await;
    assert_eq!(rig.proxy.admin("GET", "/v1/plans/disk", ""), (200, report("deleted", false, 1)));
    assert_eq!(rig.proxy.admin("GET", "/v1/plans", "").1, json!({"plans": [report("deleted", false, 1)]}));
}

#[tokio::test]
async fn a_bad_put_leaves_the_old_plan_in_force() {
    let rig = Rig::start(DEFAULT_ETCD);
    rig.proxy.load(FULL);
    for (path, body, cause) in [
        ("/v1/plans/test", plan(&FULL.replace("no-space", "no-spcae")), "test:4:"),
        ("/v1/plans/test", plan(&FULL.replace("etcd", "tcp")), "does not exist on the tcp link"),
        ("/v1/plans/test", "#".repeat(2 << 20), "limit of 1 MiB"),
        ("/v1/plans/test?ttl=5", plan(FULL), "has no unit"),
        ("/v1/plans/test?tll=5m", plan(FULL), "the parameters are: ttl"),
        ("/v1/plans/a%20b", plan(FULL), "a plan's name is"),
    ] {
        let (status, answer) = rig.proxy.admin("PUT", path, &body);
        assert_eq!(status, 400);
        assert_contains(answer["message"].as_str().unwrap(), cause);
        rig.client.try_put("k", "v").await.unwrap_err();
    }
    assert_eq!(rig.proxy.counters().fired, 6);
}

#[tokio::test]
async fn a_fault_is_lifted_while_a_plan_that_takes_minutes_is_being_read() {
    let rig = Rig::start(DEFAULT_ETCD);
    rig.proxy.load(FULL);
    let rule = |number| format!("- {{name: r{number}, match: {{link: etcd, key: *key}}, fault: hang}}\n");
    let slow = format!("x-key: &key '{}'\n{}", "*z".repeat(3900), plan(&(0..1000).map(rule).collect::<String>()));
    let head = format!("PUT /v1/plans/slow HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}", slow.len());
    let mut loading = TcpStream::connect(rig.proxy.listener("admin")).unwrap();
    let idle = rig.proxy.process.cpu_seconds();
    write!(loading, "{head}\r\n\r\n{slow}").unwrap();
    wait_until("the plan is being read", || rig.proxy.process.cpu_seconds() > idle + 0.2);
    rig.client.try_put("k", "v").await.unwrap_err();

    rig.proxy.lift();
    rig.client.put("k", "v").await;
    loading.set_nonblocking(true).unwrap();
    assert_eq!(loading.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn a_plan_that_expires_lets_its_hung_calls_go() {
    let rig = Rig::start(DEFAULT_ETCD);
    let hang = plan("- {name: it, match: {link: etcd}, fault: hang}");
    rig.proxy.admin("PUT", "/v1/plans/test?ttl=none", &hang);
    let hung = rig.client.put_in_background("k", "v");
    rig.proxy.has_fired(1).await;

    assert_eq!(rig.proxy.admin("PUT", "/v1/plans/test?ttl=100ms", &hang).1["rules"][0]["fired"], 1);
    hung.await.unwrap().unwrap();
    assert_eq!(rig.proxy.admin("GET", "/v1/plans/test", "").1["state"], "expired");
}

#[tokio::test]
async fn a_manual_rule_is_switched_by_its_routes() {
    let rig = Rig::start(DEFAULT_ETCD);
    rig.proxy.load(&FULL.replace("fault:", "when: {manual: true}, fault:"));
    rig.client.put("k", "v").await;
    rig.proxy.switch("full", "enable");
    rig.client.try_put("k", "v").await.unwrap_err();
    rig.proxy.switch("full", "disable");
    rig.client.put("k", "v").await;

    for (method, path, status) in [
        ("POST", "/v1/plans/test/rules/absent/enable", 404),
        ("GET", "/v1/plans/test/rules/full/enable", 405),
        ("DELETE", "/v1/plans/absent", 404),
        ("GET", "/v2", 404),
    ] {
        let (found, body) = rig.proxy.admin(method, path, "");
        assert_eq!((found, body["message"].is_string()), (status, true), "{method} {path}");
    }
}

#[test]
fn a_foreign_origin_or_host_and_a_wrong_token_are_refused() {
    let folder = Folder::new();
    let nobody = Port::reserve();
    let token_file = folder.write("token", "sesame\n");
    let proxy = Proxy::in_front_of(&format!("http://{}", nobody.address), &["--admin-token-file", &token_file]);
    let token = ("Authorization", "Bearer sesame");
    for (headers, status) in [
        (&[token][..], 200),
        (&[], 401),
        (&[("Authorization", "Bearer sesam")], 401),
        (&[token, ("Origin", "http://example.com")], 403),
        (&[token, ("Sec-Fetch-Site", "cross-site"), ("Sec-Fetch-Dest", "image")], 403),
        (&[token, ("Host", "example.com")], 403),
    ] {
        assert_eq!(proxy.admin_with("GET", "/v1/plans", headers, "").0, status, "{headers:?}");
    }
}

#[test]
fn an_address_beyond_loopback_needs_a_token_and_tls() {
    let folder = Folder::new();
    let token = format!("--admin-token-file={}", folder.write("token", "sesame"));
    let proxy = ["proxy", "--etcd=127.0.0.1:0=http://127.0.0.1:1", "--admin=0.0.0.0:0"];
    assert_contains(&run(kubefault().args(proxy)).exited(2).stderr, "needs --admin-token-file");
    assert_contains(&run(kubefault().args(proxy).arg(&token)).exited(2).stderr, "its token needs TLS");
    let refused = run(kubefault().args(["ctl", "--admin=192.0.2.1:9797", &token, "status"]));
    assert_contains(&refused.exited(2).stderr, "the token is not sent beyond loopback without TLS");
}

#[test]
fn a_new_journal_is_its_owners_alone() {
    let folder = Folder::new();
    let journal = folder.join("journal");
    let _proxy = Proxy::of(kubefault().args(["proxy", "--etcd=127.0.0.1:0=http://127.0.0.1:1", "--journal", &journal]));
    assert_eq!(std::fs::metadata(journal).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_unix_socket_is_its_owners_alone_and_goes_with_the_proxy() {
    let folder = Folder::new();
    let nobody = Port::reserve();
    let path = folder.join("socket");
    let route = format!("--etcd=127.0.0.1:0=http://{}", nobody.address);
    let mut proxy = Proxy::of(kubefault().args(["proxy", &route, &format!("--admin=unix:{path}")]));
    assert_eq!(std::fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let mut socket = UnixStream::connect(&path).unwrap();
    let mut answer = String::new();
    socket.write_all(b"GET /v1/plans HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut answer).unwrap();
    assert_contains(&answer, r#"{"plans":[]}"#);

    assert_eq!(proxy.process.end_with(Signal::TERM), Some(0));
    assert!(!std::fs::exists(path).unwrap());
}

#[tokio::test]
async fn the_journal_tells_calls_in_kubernetes_words_and_holds_no_value() {
    let rig = Rig::start(DEFAULT_ETCD);
    let mut watches = rig.client.watch("/registry/secrets/").await;
    let revision = rig.client.write_if("/registry/secrets/a/b", 0, Some("hunter2")).await.unwrap().header.revision;
    watches.expect(&["hunter2"]).await;
    rig.proxy.load(FULL);
    rig.client.write_if("/registry/secrets/a/b", revision, Some("hunter2")).await.unwrap_err();

    let object = |more: serde_json::Value| {
        let mut fields = json!({"v": 1, "listener": "etcd-1", "resource": "secrets", "namespace": "a", "name": "b"});
        fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        fields
    };
    rig.proxy.record(json!({"type": "watch", "verb": "watch", "resource": "secrets", "userAgent": "tests"})).await;
    rig.proxy.record(object(json!({"type": "call", "verb": "create", "outcome": "OK", "revision": revision}))).await;
    rig.proxy.record(object(json!({"type": "fault", "rule": "full", "outcome": "fired", "nth": 1}))).await;
    let faults = json!([{"plan": "test", "rule": "full", "fault": "error"}]);
    rig.proxy.record(object(json!({"verb": "update", "outcome": "ResourceExhausted", "faults": faults}))).await;
    assert!(!json!(rig.proxy.journal()).to_string().contains("hunter2"));
}

#[tokio::test]
async fn a_journal_of_faults_only_leaves_other_calls_out() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    let proxy =
        Proxy::in_front_of(&etcd.url, &["--journal-faults-only", "--plan", &folder.write("p.yaml", plan(FULL))]);
    let client = Client::new(proxy.address);
    client.get("read").await.unwrap();
    client.try_put("written", "v").await.unwrap_err();
    proxy.record(json!({"type": "call"})).await;
    let types: Vec<_> = proxy.journal().iter().map(|record| record["type"].clone()).collect();
    assert_eq!(types, ["notice", "plan", "window", "fault", "call"]);
}

#[tokio::test]
async fn the_proxy_prints_a_line_for_each_fault_and_a_table_when_it_stops() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    let rules = format!("{FULL}\n- {{name: idle, match: {{link: etcd, key: unused}}, fault: hang}}");
    let mut proxy =
        Proxy::in_front_of(&etcd.url, &["-v", "--seed=5", "--plan", &folder.write("disk.yaml", plan(&rules))]);
    Client::new(proxy.address).try_put("/registry/minions/evil\x1b[2J", "v").await.unwrap_err();
    eventually("the line is out", async || proxy.process.log().contains("fired")).await;

    assert_eq!(proxy.process.end_with(Signal::INT), Some(0));
    let log = proxy.process.log();
    assert_contains(&log, "disk is active, with seed 5");
    assert_contains(&log, r"fired   disk/full  update nodes evil\u{1b}[2J from 127.0.0.1:");
    assert_contains(&log, "disk/full        1        1        0\ndisk/idle        0        0        0  never fired");
}
