//! Metrics, the journal's files, JSON logs, the member list and completions.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{FULL, HANG};
use crate::kube::CLUSTER;
use crate::support::api::Http;
use crate::support::client::Client;
use crate::support::cluster::Room;
use crate::support::etcd::{Etcd, etcdctl};
use crate::support::messages::{Done, put};
use crate::support::process::{Folder, Running, kubefault, run};
use crate::support::proxy::Proxy;
use crate::support::rig::Rig;
use crate::support::{DEFAULT_ETCD, assert_contains, eventually, http, plan, wait_until};

#[tokio::test]
async fn metrics_count_calls_and_tell_the_injected_time_apart() {
    let rig = Rig::start(DEFAULT_ETCD);
    let of_puts = |name: &str| rig.proxy.metric(&format!(r#"{name}{{listener="etcd-1",operation="Put"}}"#));
    let injected = || of_puts("call_duration_seconds_sum") - of_puts("call_uninjected_duration_seconds_sum");
    rig.client.put("k", "v").await;
    eventually("it is counted", async || of_puts("call_uninjected_duration_seconds_count") == 1.0).await;
    assert_eq!(injected(), 0.0);

    rig.proxy.inject("match: {link: etcd}, fault: {delay: 200ms}");
    rig.client.put("k", "v").await;
    eventually("it is counted", async || of_puts("call_uninjected_duration_seconds_count") == 2.0).await;
    assert!(injected() >= 0.199 && of_puts("call_uninjected_duration_seconds_sum") > 0.0);
    assert!(rig.proxy.record(json!({"type": "call", "faults": [{"plan": "test", "rule": "it", "fault": "delay"}]})).await["injectedMs"].as_f64() >= Some(200.0));
    assert_eq!(rig.proxy.metric(r#"calls_total{listener="etcd-1",operation="Put",outcome="OK"}"#), 2.0);
    assert_eq!(rig.proxy.metric(r#"faults_total{plan="test",rule="it",fault="delay",outcome="fired"}"#), 1.0);
}

#[tokio::test]
async fn gauges_rise_and_come_back_to_zero() {
    let rig = Rig::start(DEFAULT_ETCD);
    let gauges = || {
        [r#"open_connections{listener="etcd-1"}"#, r#"open_watches{listener="etcd-1"}"#, "held_bytes"]
            .map(|name| rig.proxy.metric(name))
    };
    let client = Client::new(rig.proxy.address);
    let mut watch = client.watch("k").await;
    rig.proxy.load(&format!("- {{name: a, match: {{link: etcd}}, fault: {{watch: hold}}}}\n- {{name: b, {HANG}}}"));
    let large = "x".repeat(1 << 20);
    let hung = client.put_in_background("other", "v");
    rig.direct.put("k", &large).await;
    eventually("all is held", async || rig.proxy.rule(1)["fired"] == 1 && gauges()[2] > 1e6).await;
    assert_eq!(gauges()[..2], [1.0, 1.0]);

    rig.proxy.lift();
    hung.await.unwrap().unwrap();
    watch.expect(&[&large]).await;
    drop((watch, client));
    eventually("nothing is left", async || gauges() == [0.0; 3]).await;
}

#[tokio::test]
async fn no_label_takes_its_value_from_a_client() {
    let rig = Rig::start(DEFAULT_ETCD);
    let room = Room::new(&CLUSTER);
    rig.client.call::<Done>("KV/Invented", put("k", "v")).await.unwrap_err();
    room.client(Http::Two).get("/apis/invented/v1/invented/invented").is(404);
    room.client(Http::One).send("INVENTED /api", "");
    for (proxy, labels) in [
        (&rig.proxy, r#"operation="other",outcome="Unimplemented""#),
        (&room.proxy, r#"operation="get",outcome="404""#),
        (&room.proxy, r#"operation="other""#),
    ] {
        eventually("it is counted", async || proxy.metrics().contains(labels)).await;
        assert!(!proxy.metrics().to_lowercase().contains("invented"));
    }
}

#[tokio::test]
async fn the_journal_rotates_and_loses_no_record_on_the_way() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    let flags = [
        &*format!("--etcd=127.0.0.1:0={}", etcd.url),
        "--journal-max-size=4KiB",
        "--journal-keep=20",
        "--journal",
        &folder.join("j"),
    ];
    let proxy = Proxy::of(kubefault().arg("proxy").args(flags));
    let client = Client::new(proxy.address);
    for number in 0..60 {
        client.put(&number.to_string(), "v").await;
    }
    eventually("the last is written", async || folder.read("j").contains(r#"["59"]"#)).await;
    let files: Vec<String> =
        (1..=20).rev().map(|number| folder.read(&format!("j.{number}"))).chain([folder.read("j")]).collect();
    assert!(files.iter().all(|file| file.len() <= 4096) && !folder.read("j.3").is_empty());
    let records = files.iter().flat_map(|file| file.lines()).map(|line| serde_json::from_str::<Value>(line).unwrap());
    let keys: Vec<u32> = records.filter_map(|record| record["keys"][0].as_str()?.parse().ok()).collect();
    assert_eq!(keys, (0..60).collect::<Vec<_>>());
}

#[test]
fn every_line_of_a_json_log_is_json() {
    let folder = Folder::new();
    let flags = ["proxy", "--log-format=json", "--etcd=127.0.0.1:0=http://127.0.0.1:1", "--plan"];
    let mut proxy = Running::start(kubefault().args(flags).arg(folder.write("disk.yaml", plan(FULL))));
    wait_until("it is ready", || proxy.log().contains("kubefault ready"));
    proxy.end_with(Signal::TERM);
    let log = proxy.log() + &run(kubefault().args(flags).arg("absent.yaml")).exited(2).stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| ["time", "level", "msg"].iter().all(|key| line[key].is_string())), "{log}");
    assert!(lines.iter().any(|line| line["plan"] == "disk" && line["state"] == "aborted"), "{log}");
    assert_eq!(lines.last().unwrap()["level"], "error");
}

#[test]
fn a_client_that_syncs_its_endpoints_stays_on_the_proxy_only_if_asked() {
    let members = Etcd::cluster(DEFAULT_ETCD, 3, "http", &[]);
    let folder = Folder::new();
    let synced = |proxy: &Proxy| {
        let listed =
            etcdctl(DEFAULT_ETCD, &format!("http://{}", proxy.address), &["member", "list"]).succeeded().stdout;
        let mut members: Vec<Vec<&str>> = listed.lines().map(|line| line.split(", ").collect()).collect();
        members.sort_by_key(|member| member[2]);
        members.iter().map(|member| member[4].to_owned()).collect::<Vec<_>>()
    };
    let url = |proxy: &Proxy, name| format!("http://{}", proxy.listener(name));
    assert_eq!(
        synced(&Proxy::in_front_of(&members[0].url, &[])),
        members.iter().map(|member| &*member.url).collect::<Vec<_>>()
    );

    let proxy =
        Proxy::in_front_of(&members[0].url, &[&format!("--etcd=127.0.0.1:0={}", members[1].url), "--rewrite-members"]);
    assert_eq!(synced(&proxy), ["etcd-1", "etcd-2", "etcd-1"].map(|name| url(&proxy, name)));
    let health = etcdctl(DEFAULT_ETCD, &url(&proxy, "etcd-1"), &["endpoint", "status", "--cluster"]).succeeded();
    assert_contains(&health.stdout, &url(&proxy, "etcd-2"));

    let listener = json!({"link": "etcd", "listen": "127.0.0.1:0", "upstreams": members[0].url, "rewriteMembers": {&*members[2].url: "https://cp3:12379/"}});
    let file = json!({"apiVersion": "kubefault/v1", "kind": "Proxy", "listeners": [listener]});
    assert_eq!(
        synced(&Proxy::start(&["--config", &folder.write("proxy.json", file.to_string())]))[2],
        "https://cp3:12379"
    );
}

#[test]
fn bash_completes_a_command() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(kubefault ctl cl); COMP_CWORD=2; _kubefault kubefault cl ctl; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        run(Command::new("bash").args(["-c", script]).arg(kubefault().get_program())).succeeded().stdout,
        "clear\n"
    );
}

#[tokio::test]
async fn the_address_for_metrics_has_no_other_route_and_needs_no_token() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    let proxy = Proxy::in_front_of(
        &etcd.url,
        &["--metrics=127.0.0.1:0", "--admin-token-file", &folder.write("token", "sesame")],
    );
    let ask = |method, path| {
        let url = format!("http://{}{path}", proxy.listener("metrics"));
        http(method, &url, &[("Authorization", "Bearer sesame"), ("Accept", "text/html")], b"").unwrap()
    };
    Client::new(proxy.address).put("k", "v").await;
    let counted = r#"kubefault_calls_total{listener="etcd-1",operation="Put",outcome="OK"} 1"#;
    wait_until("the call is counted", || ask("GET", "/metrics").1.contains(counted));
    assert_eq!(http("GET", &format!("http://{}/metrics", proxy.listener("metrics")), &[], b"").unwrap().0, 200);
    for (method, path) in
        [("GET", "/"), ("GET", "/v1/status"), ("GET", "/v1/history"), ("DELETE", "/v1/plans"), ("PUT", "/v1/plans/a")]
    {
        assert_eq!(ask(method, path).0, 404, "{method} {path}");
    }
}

#[test]
fn the_status_says_why_a_rule_is_idle_and_the_journal_has_no_plan_that_may_name_a_token() {
    let proxy = Proxy::in_front_of("http://127.0.0.1:1", &[]);
    let rule = |name, when| format!("- {{name: {name}, match: {{link: etcd}}, when: {{{when}}}, fault: hang}}\n");
    proxy.load(
        &[rule("a", ""), rule("b", "after: 1h"), rule("c", "manual: true"), rule("d", "trigger: {rule: a}")].concat(),
    );
    let status = proxy.admin("GET", "/v1/status", "").1;
    let idle = status["plans"][0]["rules"].as_array().unwrap().iter().map(|rule| rule["idle"].as_str());
    assert_eq!(
        Vec::from_iter(idle),
        [None, Some("waits for its window"), Some("not enabled"), Some("waits for its trigger")]
    );

    proxy.inject("match: {link: etcd, header: {token: sesame}}, fault: hang");
    let texts =
        || Vec::from_iter(proxy.journal().iter().filter(|it| it["state"] == "active").map(|it| it["text"].is_string()));
    wait_until("both plans are journaled", || texts().len() == 2);
    assert_eq!(texts(), [true, false]);
}

#[tokio::test]
async fn a_slowed_watch_counts_as_held_only_until_the_fault_is_lifted() {
    let room = Room::new(&CLUSTER);
    let held = || room.proxy.admin("GET", "/v1/status", "").1["held"].to_string().contains("configmaps");
    room.proxy.inject("match: {link: kube, verb: watch}, fault: {bandwidth: 100kB/s}");
    let mut api = room.client(Http::Two);
    api.start(&format!("GET {}?watch=1&resourceVersion=0", room.maps), "");
    eventually("it is held", async || held()).await;
    room.proxy.lift();
    eventually("it is not", async || !held()).await;
}
