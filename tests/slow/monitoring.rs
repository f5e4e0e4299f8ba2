//! `examples/monitoring` and the check `prometheus`, on a real Prometheus.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::cluster::Cluster;
use crate::support::etcd::Etcd;
use crate::support::process::{Folder, Port, Running, run};
use crate::support::proxy::Proxy;
use crate::support::staging::Staging;
use crate::support::{DEFAULT_ETCD, assert_contains, eventually, http, wait_until};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/monitoring");

struct Prometheus {
    url: String,
    _process: Running,
    _port: Port,
    _folder: Folder,
}

impl Prometheus {
    fn scraping(proxy: &Proxy) -> Self {
        let (folder, port) = (Folder::new(), Port::reserve());
        let config = json!({
            "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
            "rule_files": [format!("{EXAMPLE}/alerts.yml")],
            "scrape_configs": [{"job_name": "kubefault", "static_configs": [{"targets": [proxy.listener("metrics")]}]}],
        });
        let process = Running::start(Command::new("prometheus").args([
            format!("--config.file={}", folder.write("config.json", config.to_string())),
            format!("--storage.tsdb.path={}", folder.join("data")),
            format!("--web.listen-address={}", port.address),
        ]));
        let prometheus =
            Self { url: format!("http://{}", port.address), _process: process, _port: port, _folder: folder };
        wait_until("it has scraped the proxy", || prometheus.has_result("up == 1"));
        prometheus
    }

    fn has_result(&self, query: &str) -> bool {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
        let Ok((status, body)) = http("GET", &format!("{}/api/v1/query?{query}", self.url), &[], b"") else {
            return false;
        };
        assert_ne!(status, 400, "{body}");
        let value = serde_json::from_str::<Value>(&body).map(|answer| answer["data"]["result"][0]["value"][1].clone());
        value.is_ok_and(|value| value.is_string() && value != "NaN")
    }
}

#[test]
fn promtool_takes_the_alert_rules_and_their_test_passes() {
    assert_contains(
        &run(Command::new("promtool").current_dir(EXAMPLE).args(["check", "rules", "alerts.yml"])).succeeded().stdout,
        "7 rules",
    );
    run(Command::new("promtool").current_dir(EXAMPLE).args(["test", "rules", "alerts-test.yml"])).succeeded();
}

#[tokio::test(flavor = "multi_thread")]
async fn every_query_of_the_dashboard_and_the_alerts_finds_the_proxys_series() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    let config = json!({
        "apiVersion": "kubefault/v1", "kind": "Proxy", "metrics": "127.0.0.1:0",
        "listeners": [{"link": "etcd", "listen": "127.0.0.1:0", "upstreams": etcd.url}],
        "guards": [{"url": format!("{}/version", etcd.url), "timeout": "1m"}],
    });
    let proxy = Proxy::start(&["--config", &folder.write("proxy.json", config.to_string())]);
    let prometheus = Prometheus::scraping(&proxy);
    let firing = r#"ALERTS{alertname="KubefaultFaultsInForce", alertstate="firing"}"#;
    assert!(!prometheus.has_result(firing));
    proxy.inject("match: {link: etcd}, fault: {delay: 1ms}");

    let dashboard: Value = serde_json::from_str(include_str!("../../examples/monitoring/dashboard.json")).unwrap();
    let alerts: Value = serde_yaml::from_str(include_str!("../../examples/monitoring/alerts.yml")).unwrap();
    let all = |list: &Value| list.as_array().unwrap().clone();
    let targets = all(&dashboard["panels"]).into_iter().flat_map(|panel| all(&panel["targets"]));
    let of_dashboard = targets.chain(all(&dashboard["annotations"]["list"])).map(|target| {
        target["expr"]
            .as_str()
            .unwrap()
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m")
            .replace("$__range", "1h")
    });
    // With `bool`, a comparison has a result also while it does not hold.
    let of_alerts = all(&alerts["groups"][0]["rules"])
        .into_iter()
        .map(|rule| rule["expr"].as_str().unwrap().replace(" > ", " > bool ").replace(" == ", " == bool "));
    let queries = Vec::from_iter(of_dashboard.chain(of_alerts).chain([firing.into()]));
    assert!(queries.len() > 20);
    let client = Client::new(proxy.address);
    for query in queries {
        eventually(&format!("{query} has a result"), async || {
            client.put("k", "v").await > 0 && prometheus.has_result(&query)
        })
        .await;
    }
}

#[test]
fn a_query_aborts_an_experiment_and_one_without_a_result_never_holds() {
    let cluster = Cluster::start(DEFAULT_ETCD, &[]);
    let staging = Staging::on(&cluster);
    let prometheus = Prometheus::scraping(&staging.proxies[0]);
    let errors = r#"sum(rate(kubefault_calls_total{outcome="500"}[3s])) or vector(0)"#;
    let scenario = |query: &str| {
        format!(
            "steadyState:
  baseline: 1ms
  checks:
    - {{name: errors, prometheus: '{url}', query: '{query}', atMost: 0.01, every: 200ms, timeout: 1m}}
    - {{name: ready, http: '{url}/-/ready', contains: Ready, every: 200ms, timeout: 1m}}
rules: [{{name: down, match: {{link: kube, resource: pods}}, when: {{manual: true}}, fault: {{error: internal}}}}]
steps:
  - enable: down
  - wait: {{run: kubectl get pods, within: 1m}}",
            url = prometheus.url
        )
    };
    for (query, cause) in [
        ("absent_series", "the query's result is empty"),
        ("vector(0) / vector(0)", "NaN"),
        ("sum(", "refuses the query"),
        ("up[1m]", "needs an instant vector"),
    ] {
        assert_contains(&run(&mut staging.command(&scenario(query))).exited(4).stderr, cause);
    }
    assert_contains(
        &run(&mut staging.command(&scenario(errors).replace("/-/ready", "/absent"))).exited(4).stderr,
        "it answered 404",
    );
    assert_eq!(staging.states(), [""; 0]);
    run(staging.command(&scenario(errors)).arg("--no-faults")).succeeded();

    assert_contains(
        &run(&mut staging.command(&scenario(errors))).exited(1).stderr,
        "a check of the steady state broke: errors",
    );
    let checks = &staging.cell()["experiment"]["checks"];
    assert!(checks[0]["recovery"]["afterMs"].as_u64() > Some(1000), "{checks}");
    assert_eq!(checks[1]["failures"], 0);
}
