//! The HTML report in a real browser.

use serde_json::json;

use crate::browser::Browser;
use crate::support::api::Http;
use crate::support::cluster::{Cluster, Room, config_map};
use crate::support::process::{Folder, kubefault, run};
use crate::support::rig::Rig;
use crate::support::{DEFAULT_ETCD, wait_until};

const HOSTILE: &str = "</script><img src=x onerror=alert(1)>";

fn report_of(folder: &Folder, records: impl Iterator<Item = serde_json::Value>) -> Browser {
    let journal = folder.write("journal.jsonl", records.map(|record| format!("{record}\n")).collect::<String>());
    run(kubefault().args(["report", &journal, "--out", &folder.join("out")])).succeeded();
    Browser::open(&format!("file://{}", folder.join("out/report.html")))
}

#[tokio::test]
async fn a_stale_read_shows_as_a_step_back_and_a_name_stays_text() {
    let rig = Rig::start(DEFAULT_ETCD);
    let key = format!("/registry/configmaps/default/{HOSTILE}");
    let folder = Folder::new();
    for value in ["old", "new"] {
        rig.client.put(&key, value).await;
        assert_eq!(rig.client.values(&key).await, [value]);
    }
    rig.proxy.inject("match: {link: etcd, verb: get}, fault: {stale: {versions: 1}}");
    assert_eq!(rig.client.values(&key).await, ["old"]);
    rig.proxy.record(json!({"type": "call", "faults": [{"plan": "test", "rule": "it", "fault": "stale"}]})).await;

    let page = report_of(&folder, rig.proxy.journal().into_iter());
    page.shows(".count", "5 of 5 calls in view, 1 with an older resourceVersion");
    page.click("[name=back]");
    page.shows(".count", "1 of 5 calls");
    page.shows(".calls td", "2, older than 3");
    page.shows(".calls td", "<img src=x onerror=alert(1)>");
    assert_eq!((page.evaluate("document.images.length"), page.errors()), (json!(0), vec![]));
}

#[test]
fn a_hundred_thousand_calls_can_be_filtered_and_zoomed() {
    let call = |number: i64| {
        json!({
            "v": 1, "type": "call", "time": jiff::Timestamp::from_millisecond(number).unwrap(), "durationMs": 0.5,
            "link": "kube", "client": format!("client-{}", number % 40), "verb": "update", "resource": "leases",
            "name": format!("lease-{number}."), "revision": number + 1, "outcome": if number % 100 == 7 { "500" } else { "200" },
        })
    };
    let folder = Folder::new();
    let page = report_of(&folder, (0..100_000).map(call));
    page.shows(".count", "100,000 of 100,000 calls in view");
    let colours = "new Set(new Uint32Array(document.querySelector('canvas').getContext('2d').getImageData(300, 0, 400, 1400).data.buffer))";
    assert_eq!(
        page.evaluate(&format!("[0xffb86f1f, 0xff291eb8].map(colour => {colours}.has(colour))")),
        json!([true, true])
    );

    page.click("[name=ok]");
    page.shows(".count", "1,000 of 100,000");
    page.click("[name=ok]");
    page.type_in("[name=filter]", "lease-99999.");
    page.shows(".count", "1 of 100,000");
    page.shows(".calls td", "client-39");
    page.type_in("[name=filter]", "");
    page.shows(".count", "100,000 of");

    let in_view = || page.text(".count").split(' ').next().unwrap().replace(',', "").parse::<u32>().unwrap();
    page.click("[data-key='+']");
    wait_until("half of them are in view", || (49_990..50_010).contains(&in_view()));
    page.drag("canvas", 0, 40);
    wait_until("the dragged span is in view", || (500..5000).contains(&in_view()));
    page.click("[data-key='0']");
    page.shows(".count", "100,000 of");
    assert_eq!(page.errors(), [""; 0]);
}

#[test]
fn the_later_pages_of_a_list_are_no_step_back_in_the_report_or_on_the_live_page() {
    let cluster = Cluster::start(DEFAULT_ETCD, &[]);
    let room = Room::new(&cluster);
    let live = Browser::open(&format!("http://{}/", room.proxy.listener("admin")));
    live.shows("[data-following] #state", "no faults");
    let mut client = room.client(Http::Two);
    let collection = &room.maps;
    let create = |name: &str| room.client(Http::Two).send(&format!("POST {collection}"), config_map(name, "")).is(201);
    create("a");
    create("b");
    let first = client.get(&format!("{collection}?limit=1")).is(200);
    create("c");
    let token = first.json()["metadata"]["continue"].as_str().unwrap().to_owned();
    assert_eq!(client.get(&format!("{collection}?limit=1&continue={token}")).is(200).revision(), first.revision());

    let calls = || room.proxy.journal().iter().filter(|record| record["type"] == "call").count();
    wait_until("the journal has every call", || calls() == 5);
    let folder = Folder::new();
    for page in [live, report_of(&folder, room.proxy.journal().into_iter())] {
        page.shows(".count", "5 of 5 calls in view");
        assert_eq!(page.text(".count"), "5 of 5 calls in view");
    }
}

#[test]
fn a_journal_that_is_too_long_is_thinned_out_evenly_and_keeps_its_one_fault() {
    let call = |number: i64| {
        json!({
            "type": "call", "time": jiff::Timestamp::from_millisecond(number).unwrap(), "link": "kube", "verb": "get",
            "outcome": if number % 4 == 0 { "404" } else { "200" },
            "faults": if number == 418_501 { json!([{"rule": "late"}]) } else { json!([]) },
        })
    };
    let folder = Folder::new();
    let page = report_of(&folder, (0..450_000).map(call));
    page.shows(".remarks", "200,000 calls are left out");
    page.click("[name=faults]");
    page.shows(".count", "1 of 250,000 calls");
    page.shows(".calls td", "418.501");

    page.click("[name=faults]");
    page.click("[data-key='+']");
    for _ in 0..2 {
        page.click("[data-key=ArrowRight]");
    }
    let in_view = || page.text(".count").split(' ').next().unwrap().replace(',', "").parse::<u32>().unwrap();
    wait_until("the second half has half of the calls", || {
        page.text(".calls td").starts_with("225.0") && (124_990..125_010).contains(&in_view())
    });
}

#[test]
fn the_grid_leads_to_each_cell() {
    let out = Folder::new();
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/results-v1");
    run(kubefault().args(["report", sample, "--out"]).arg(out.path())).exited(4);
    let page = Browser::open(&format!("file://{}", out.join("report.html")));
    page.shows("h2", "dice[seed=1]");
    page.click("nav a.passed");
    page.shows("h2", "baseline");
    assert!(!page.text("h2").contains("dice"));
}

#[test]
fn a_whole_field_can_be_picked_and_a_recording_has_its_length() {
    let call = |(second, resource)| {
        let time = jiff::Timestamp::from_second(second).unwrap();
        json!({"type": "call", "time": time, "link": "kube", "client": HOSTILE, "verb": "get", "resource": resource, "outcome": "200"})
    };
    let folder = Folder::new();
    let page = report_of(&folder, [(0, "roles"), (1, "clusterroles"), (750, "clusterroles")].into_iter().map(call));
    page.shows("h2", "750.0 s");
    page.shows(".callers td", HOSTILE);
    for (filter, count) in [("=roles", "1 of 3"), ("roles", "3 of 3"), ("-=roles", "2 of 3")] {
        page.type_in("[name=filter]", filter);
        page.shows(".count", count);
    }
    page.narrow_to(390);
    wait_until("all has room", || page.has_room_for(".calls td, canvas, .wide"));
}

#[test]
fn every_badge_has_enough_contrast() {
    let folder = Folder::new();
    let page = report_of(&folder, [json!({"type": "notice", "time": "2026-01-01T00:00:00Z"})].into_iter());
    let contrast = "(verdict) => {
        const badge = Object.assign(document.querySelector('header .verdict'), { className: `verdict ${verdict}` });
        const pen = new OffscreenCanvas(1, 1).getContext('2d');
        const luminance = (...layers) => {
            for (const layer of layers) Object.assign(pen, { fillStyle: layer }).fillRect(0, 0, 1, 1);
            const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
        };
        const [style, page] = [badge, document.body].map((element) => getComputedStyle(element));
        return luminance(page.backgroundColor, style.backgroundColor) / luminance(style.color);
    }";
    let least =
        page.evaluate(&format!("Math.min(...['recorded', 'passed', 'failed', 'inconclusive'].map({contrast}))"));
    assert!(least.as_f64().unwrap() >= 4.5, "{least}");
}
