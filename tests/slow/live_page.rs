//! The live page in a real browser.

use rustix::process::Signal;
use serde_json::json;

use crate::browser::Browser;
use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::process::{Folder, Port, kubefault, run};
use crate::support::proxy::Proxy;
use crate::support::{DEFAULT_ETCD, eventually, plan, wait_until};

#[tokio::test(flavor = "multi_thread")]
async fn it_asks_for_the_token_shows_faults_as_they_fire_and_stops_them() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    let rules = plan("- {name: stuck, match: {link: etcd, verb: write}, fault: hang}");
    let flags = ["--admin-token-file", &folder.write("token", "sesame"), "--plan", &folder.write("disk.yaml", rules)];
    let mut proxy = Proxy::in_front_of(&etcd.url, &flags);
    let client = Client::new(proxy.address);
    let page = Browser::open(&format!("http://{}/", proxy.listener("admin")));
    page.shows("#login", "needs its token");
    page.click("#stop");
    page.shows("#alerts", "The faults were NOT stopped");
    assert_eq!(page.text("#rules"), "");

    page.type_in("[name=token]", "wrong\n");
    page.shows("#refusal", "does not take this token");
    page.type_in("[name=token]", "sesame\n");
    page.shows("[data-following] #state", "1 plan in force");
    let hung = client.put_in_background("/registry/pods/a/<img src=x>", "v");
    page.shows("#rules", "disk/stuck\topen\t1\t1\t0");
    client.get("/registry/minions/worker-1").await.unwrap();
    page.shows(".calls td", "get nodes worker-1");
    assert!(!hung.is_finished());

    page.click("#stop");
    hung.await.unwrap().unwrap();
    page.shows("#state", "no faults");
    page.shows(".calls td", "update pods a/<img src=x>");
    assert_eq!((page.evaluate("document.images.length"), page.text("#alerts")), (json!(0), String::new()));
    assert_eq!(page.errors().iter().filter(|error| !error.contains("401")).collect::<Vec<_>>(), [""; 0]);

    proxy.process.end_with(Signal::KILL);
    eventually("it says that it is out of date", async || page.text("#state") == "not connected").await;
}

const SLOW: &str = "match: {link: etcd}, fault: {delay: 1ms}";

fn url_of(proxy: &Proxy) -> String {
    format!("http://{}/", proxy.listener("admin"))
}

/// The marks of this kind that the timeline has now.
fn marks(page: &Browser, kind: &str) -> Vec<serde_json::Value> {
    let marks = page.evaluate(&format!("live.timeline.model.marks.filter((mark) => mark.kind === '{kind}')"));
    marks.as_array().unwrap().clone()
}

#[tokio::test(flavor = "multi_thread")]
async fn stop_works_in_the_eighth_tab_and_while_the_proxy_is_paused() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let proxy = Proxy::in_front_of(&etcd.url, &[]);
    proxy.inject(SLOW);
    let page = Browser::open(&url_of(&proxy));
    page.shows("[data-following] #state", "1 plan in force");
    for _ in 2..=8 {
        page.open_tab(&url_of(&proxy));
        page.shows("#state", "1 plan in force");
    }
    Client::new(proxy.address).get("/registry/minions/worker-1").await.unwrap();
    page.shows(".calls td", "get nodes worker-1");
    page.click("#stop");
    page.shows("#state", "no faults");

    proxy.inject(SLOW);
    page.shows("#state", "1 plan in force");
    proxy.process.freeze();
    page.click("#stop");
    page.shows("#stop", "Stopping");
    page.shows("#alerts", "The faults were NOT stopped");
    proxy.process.signal(Signal::CONT);
    page.shows("#state", "no faults");
    page.shows("#stop", "Stop everything");
    wait_until("the alert has gone", || page.text("#alerts").is_empty());
    assert_eq!(proxy.admin("GET", "/v1/plans/test", "").1["state"], "deleted");
}

#[test]
fn a_rules_bar_ends_when_the_proxy_is_killed_and_the_outage_is_marked() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let port = Port::reserve();
    let folder = Folder::new();
    let start = || {
        let listener = format!("--etcd=127.0.0.1:0={}", etcd.url);
        let journal = format!("--journal={}", folder.join("journal"));
        Proxy::of(kubefault().args(["proxy", &listener, &journal, &format!("--admin={}", port.address)]))
    };
    let mut proxy = start();
    let page = Browser::open(&url_of(&proxy));
    page.shows("[data-following] #state", "no faults");
    proxy.inject(SLOW);
    wait_until("the bar is drawn", || !marks(&page, "window").is_empty());
    wait_until("the journal has the window", || folder.read("journal").contains("window"));

    proxy.process.end_with(Signal::KILL);
    page.shows("#state", "not connected");
    let _proxy = start();
    page.shows(".remarks", "gap in the contact with the proxy");
    let outage = marks(&page, "gap").into_iter().find(|gap| gap["text"] == "no contact with the proxy").unwrap();
    assert_eq!(marks(&page, "window").iter().map(|bar| &bar["end"]).collect::<Vec<_>>(), [&outage["start"]]);

    wait_until("the journal has both starts", || folder.read("journal").matches("has started").count() == 2);
    run(kubefault().args(["report", &folder.join("journal"), "--out", &folder.join("out")])).succeeded();
    let report = folder.read("out/report.html");
    let data = report.split_once(r#"<script type="application/json">"#).unwrap().1.split_once("</script>").unwrap().0;
    let data: serde_json::Value = serde_json::from_str(data).unwrap();
    let mark = |kind: &str| data["marks"].as_array().unwrap().iter().find(|mark| mark["kind"] == kind).unwrap();
    assert_eq!(mark("window")["end"], mark("gap")["start"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_calls_pushes_out_no_faulted_one_and_the_cut_is_marked() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let proxy = Proxy::in_front_of(&etcd.url, &[]);
    let page = Browser::open(&url_of(&proxy));
    page.shows("[data-following] #state", "no faults");
    page.evaluate("KEPT.calls = 5");
    let client = Client::new(proxy.address);
    proxy.inject("match: {link: etcd, name: hit}, fault: {delay: 1ms}");
    for name in ["hit"].into_iter().chain(["plain"; 20]).chain(["last"]) {
        client.get(&format!("/registry/minions/{name}")).await.unwrap();
    }
    page.shows(".calls td", "get nodes last");
    page.shows(".calls td", "get nodes hit");
    page.shows(".count", "6 of 6 calls");
    assert!(marks(&page, "gap").iter().any(|gap| gap["text"] == "too much traffic to keep it all"));
}

#[tokio::test(flavor = "multi_thread")]
async fn opened_in_mid_experiment_on_a_phone_it_has_the_past_and_the_held_calls() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let proxy = Proxy::in_front_of(&etcd.url, &[]);
    let client = Client::new(proxy.address);
    proxy.inject("match: {link: etcd, verb: write}, when: {count: 1}, fault: hang");
    proxy.admin("PUT", "/v1/plans/other", &plan("- {name: it, match: {link: etcd, name: hit}, fault: {delay: 1ms}}"));
    let _hung = client.put_in_background("/registry/pods/shop/web", "v");
    proxy.has_fired(1).await;
    for name in ["hit", "plain"] {
        client.get(&format!("/registry/minions/{name}")).await.unwrap();
    }
    proxy.record(json!({"type": "call", "name": "plain"})).await;

    let page = Browser::open(&url_of(&proxy));
    page.shows(".count", "2 of 2 calls");
    page.shows("#held", "update pods shop/web");
    page.shows("#rules", "test/it\thas spent its count");
    let mut lanes = Vec::from_iter(marks(&page, "window").iter().map(|bar| bar["lane"].to_string()));
    lanes.sort();
    assert_eq!(lanes, [r#""other/it""#, r#""test/it""#]);

    page.evaluate("getSelection().selectAllChildren(document.querySelector('#rules td'))");
    client.get("/registry/minions/later").await.unwrap();
    page.shows(".count", "3 of 3 calls");
    assert_eq!(page.evaluate("String(getSelection())"), "other/it");
    for width in [500, 390] {
        page.narrow_to(width);
        wait_until("all has room", || page.has_room_for("#stop, #rules td, .calls td, canvas"));
        assert!(page.evaluate("document.querySelector('.calls td:nth-child(3)').clientWidth").as_u64() > Some(300));
    }
    assert_eq!(page.errors(), [""; 0]);
}
