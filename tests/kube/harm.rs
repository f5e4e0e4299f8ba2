//! Faults that can do lasting harm, and an apiserver's own traffic to etcd.

use serde_json::json;

use super::{CLUSTER, ETCD_VERSION};
use crate::support::cluster::{Cluster, Mode, config_map, kubeconfig};
use crate::support::etcd::Etcd;
use crate::support::process::{Folder, kubefault, run};
use crate::support::proxy::Proxy;
use crate::support::{assert_contains, plan};

const FALSE_ANSWERS: [&str; 7] = [
    "{error: not-found}",
    "{error: already-exists}",
    "{error: {code: 500, reason: NotFound}}",
    "{error: {preset: forbidden, commit: true}}",
    "{stale: frozen}",
    "{watch: drop}",
    "{watch: duplicate}",
];

fn plan_of(fault: &str) -> String {
    plan(&format!("- {{name: it, match: {{link: kube, resource: configmaps}}, optional: true, fault: {fault}}}"))
}

#[test]
fn a_false_answer_is_refused_on_every_way_in_unless_it_is_allowed() {
    let upstream = format!("https://{}", CLUSTER.address);
    let careful = CLUSTER.proxy_with(Mode::Reissue, &upstream, &[]);
    let permissive = CLUSTER.proxy_with(Mode::Reissue, &upstream, &["--allow-destructive"]);
    let folder = Folder::new();
    let config = folder.write("kubeconfig", kubeconfig(CLUSTER.address, &CLUSTER.ca, &CLUSTER.admin));
    let proxy_file = json!({"apiVersion": "kubefault/v1", "kind": "Proxy", "listeners": [
        {"name": "it", "link": "kube", "listen": "127.0.0.1:0", "upstreams": ["http://127.0.0.1:1"]},
    ]});
    let proxy_file = folder.write("proxy.json", proxy_file.to_string());
    let library = kubefault::Proxy::from_file(&proxy_file).unwrap();
    for fault in FALSE_ANSWERS {
        let text = plan_of(fault);
        let (status, refusal) = careful.admin("PUT", "/v1/plans/test", &text);
        assert_ne!(status, 200, "{fault}");
        assert_contains(&refusal.to_string(), "--allow-destructive");
        assert_eq!(permissive.admin("PUT", "/v1/plans/test", &text).0, 200, "{fault}");
        assert_contains(&library.apply(&text).err().unwrap().to_string(), "--allow-destructive");

        let file = folder.write("plan.yaml", text);
        let said = run(kubefault().args(["check", &file])).succeeded().stdout;
        assert_contains(&said, "only a buggy server could cause this");
        assert_contains(&said, "needs --allow-destructive");
        let refused = run(kubefault().args(["proxy", "--config", &proxy_file, "--plan", &file])).exited(2);
        assert_contains(&refused.stderr, "--allow-destructive");
        for command in ["exec", "matrix", "shrink"] {
            let refused = run(kubefault().args([command, "--kubeconfig", &config, "--plan", &file, "--", "true"]));
            assert_contains(&refused.exited(2).stderr, "--allow-destructive");
        }
    }
    let file = folder.join("plan.yaml");
    run(kubefault().args(["exec", "--allow-destructive", "--kubeconfig", &config, "--plan", &file, "--", "true"]))
        .succeeded();
}

#[tokio::test]
async fn an_apiservers_counts_meet_no_list_rule_and_too_large_costs_an_object_its_managed_fields() {
    let etcd = Etcd::start(ETCD_VERSION, &[]);
    let proxy = Proxy::in_front_of(&etcd.url, &["--allow-destructive"]);
    // Events have no cache, so the apiserver lists them only for a client.
    proxy
        .inject("match: {link: etcd, verb: list, resource: events}, when: {count: 1}, fault: {error: {code: Unknown}}");
    let cluster = Cluster::on(etcd, &format!("http://{}", proxy.address), &["--etcd-count-metric-poll-period=1s"]);
    let count = proxy.record(json!({"type": "call", "method": "Range", "keys": ["/registry/events/"]})).await;
    assert_eq!((&count["verb"], &count["outcome"]), (&json!(null), &json!("OK")));
    assert_eq!(proxy.counters().matched, 0);
    cluster.direct().get("/api/v1/events").is(500);
    cluster.direct().get("/api/v1/events").is(200);

    let has_managed_fields = |name| {
        let created = cluster.direct().send("POST /api/v1/namespaces/default/configmaps", config_map(name, "v"));
        created.is(201).json()["metadata"]["managedFields"].is_array()
    };
    proxy.inject("match: {link: etcd, verb: create, name: hit}, when: {count: 1}, fault: {error: request-too-large}");
    assert!(has_managed_fields("spared"));
    assert!(!has_managed_fields("hit"));
}
