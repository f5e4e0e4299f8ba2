//! The `limits` of a Proxy file, on a real etcd.

use serde_json::json;

use super::{FULL, proxy_with};
use crate::support::client::Client;
use crate::support::etcd::{Etcd, etcdctl};
use crate::support::process::{Folder, kubefault, run};
use crate::support::{DEFAULT_ETCD, assert_contains, eventually, plan, wait_until};

#[tokio::test]
async fn a_broad_plan_passes_by_what_is_protected() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let limits = json!({"protect": [{"resource": "leases"}, {"namespace": "vault"}, {"userAgent": "backup*"}]});
    for (limits, is_spared) in [(limits, true), (json!({}), false)] {
        let proxy = proxy_with(&etcd.url, json!({"limits": limits}), &[]);
        proxy.load(FULL);
        let (client, backup) = (Client::new(proxy.address), Client::named(proxy.address, "backup"));
        assert!(client.try_put("/registry/pods/shop/web", "v").await.is_err());
        assert_eq!(client.try_put("/registry/leases/shop/lock", "v").await.is_ok(), is_spared);
        assert_eq!(client.try_put("/registry/pods/vault/web", "v").await.is_ok(), is_spared);
        assert_eq!(backup.try_put("/registry/pods/shop/web", "v").await.is_ok(), is_spared);
    }
}

#[test]
fn no_way_in_gets_past_a_limit() {
    let folder = Folder::new();
    folder.write("plans/first.yaml", plan(FULL));
    let settings = json!({"limits": {"maxTTL": "1m", "faults": "error"}, "plans": folder.join("plans")});
    let proxy = proxy_with("http://127.0.0.1:1", settings, &["--allow-destructive"]);
    let left = |name: &str| proxy.admin("GET", &format!("/v1/plans/{name}"), "").1["expiresInMs"].as_u64().unwrap();
    let ctl = |arguments: &[&str]| {
        run(kubefault().args(["ctl", &format!("--admin={}", proxy.listener("admin"))]).args(arguments))
    };
    let allowed = folder.write("allowed.yaml", plan(FULL));
    ctl(&["apply", &allowed]).succeeded();
    assert!(left("first") <= 60_000 && left("allowed") <= 60_000);
    assert_contains(&ctl(&["status"]).succeeded().stdout, "limit: a ttl of at most 1m");

    for ttl in ["61s", "none"] {
        assert_contains(&ctl(&["apply", &allowed, "--ttl", ttl]).exited(2).stderr, "`limits.maxTTL` allows at most 1m");
        assert_eq!(proxy.admin("POST", &format!("/v1/plans/allowed/renew?ttl={ttl}"), "").0, 400);
    }
    assert_contains(&ctl(&["apply", "slow-disk"]).exited(2).stderr, "`limits.faults` does not allow `delay`");
    folder.write("plans/second.yaml", include_str!("../../faults/slow-disk.yaml"));
    wait_until("the file is refused", || proxy.process.log().contains("`limits.faults` does not allow `delay`"));
    assert_eq!(proxy.admin("GET", "/v1/plans/second", "").0, 404);
}

#[tokio::test]
async fn a_range_that_can_return_a_protected_object_is_spared() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let proxy = proxy_with(&etcd.url, json!({"limits": {"protect": {"resource": "leases"}}}), &[]);
    proxy.inject("match: {link: etcd}, fault: {delay: 1ms}");
    for (prefix, fired) in [("/registry/", 0), ("/registry/pods/", 1)] {
        etcdctl(DEFAULT_ETCD, &format!("http://{}", proxy.address), &["get", "--prefix", prefix]).succeeded();
        assert_eq!(proxy.counters().fired, fired);
    }
}

#[tokio::test]
async fn a_watch_is_drawn_once_for_the_faults_on_calls_and_on_watches() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let proxy = proxy_with(&etcd.url, json!({"limits": {"maxShare": 0.25}}), &[]);
    let rule = |name, fault| {
        format!("- {{name: {name}, match: {{link: etcd}}, when: {{probability: 0.25}}, fault: {fault}}}\n")
    };
    proxy.load(&[rule("call", "{delay: 1ms}"), rule("watch", "{watch: close}")].concat());
    for number in 1..=40 {
        let _watches = Client::new(proxy.address).try_watch_from(&format!("/registry/pods/a/{number}"), 0).await;
        eventually("it has been offered", async || proxy.rule(1)["matched"] == number).await;
    }
    let hit = |rule: &str| {
        Vec::from_iter(
            proxy
                .journal()
                .iter()
                .filter(|it| it["type"] == "fault" && it["rule"] == rule)
                .map(|it| it["name"].clone()),
        )
    };
    eventually("the same watches have met both", async || {
        hit("call") == hit("watch") && (4..18).contains(&hit("call").len())
    })
    .await;
}
