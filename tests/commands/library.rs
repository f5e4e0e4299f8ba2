//! The Rust API. `examples/from_rust.rs` covers the lab.

use std::process::Command;

use kubefault::{Error, Lab, Proxy};
use serde_json::json;

use super::{Desk, FAILED_WRITES};
use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::process::{Folder, run};
use crate::support::{DEFAULT_ETCD, assert_contains, eventually, http, plan};

#[test]
fn faults_last_as_long_as_their_handle() -> Result<(), Error> {
    let desk = Desk::new();
    let proxy = Proxy::for_kubeconfig(desk.folder.join("config"))?;
    let create = |name| {
        let mut kubectl = desk.equip(Command::new("kubectl"));
        kubectl.env("KUBECONFIG", proxy.kubeconfig().unwrap()).env("KUBECACHEDIR", desk.folder.path());
        run(kubectl.args(["create", "configmap", name, "--namespace", &desk.namespace]))
    };
    let faults = proxy.apply(&plan(FAILED_WRITES))?;
    create("a").exited(1);
    assert_eq!(faults.counters("no")?.fired, 1);
    drop(faults);
    create("a").succeeded();
    Ok(())
}

#[tokio::test]
async fn it_works_inside_a_runtime() -> Result<(), Error> {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    let file = format!(
        "{{apiVersion: kubefault/v1, kind: Proxy, listeners: [{{link: etcd, listen: '127.0.0.1:0', upstreams: [{{url: '{}'}}]}}]}}",
        etcd.url
    );
    for proxy in [Proxy::for_etcd(&etcd.url)?, Proxy::from_file(folder.write("proxy.yaml", file))?] {
        let client = Client::new(proxy.address("etcd-1").unwrap());
        let faults =
            proxy.apply(&plan("- {name: a, match: {link: etcd}, when: {manual: true}, fault: {error: no-leader}}"))?;
        assert!(client.get("k").await.is_ok());
        faults.enable("a")?;
        assert!(client.get("k").await.is_err());
        faults.disable("a")?;
        assert!(client.get("k").await.is_ok());
        let counters = faults.counters("a")?;
        assert_eq!((counters.matched, counters.fired, counters.skipped), (1, 1, 0));

        assert!(matches!(faults.counters("b"), Err(Error::BadInput(_))));
        assert_contains(&proxy.apply(&plan(FAILED_WRITES)).err().unwrap().to_string(), "no listener fits");
    }
    Ok(())
}

#[test]
fn a_destructive_plan_has_to_be_asked_for_by_name() -> Result<(), Error> {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let proxy = Proxy::for_etcd(&etcd.url)?;
    let lost_events = plan("- {name: a, match: {link: etcd}, fault: {watch: {mode: drop, heal: none}}}");
    assert_contains(&proxy.apply(&lost_events).err().unwrap().to_string(), "destructive");
    assert_eq!(proxy.apply_destructive(&lost_events)?.counters("a")?.fired, 0);
    Ok(())
}

#[test]
fn its_handles_can_be_shared_between_tests() {
    fn shareable<T: Send + Sync>(started: Result<T, Error>) -> String {
        started.err().unwrap().to_string()
    }
    assert_contains(&shareable(Lab::start_kubernetes("latest")), "is not a version");
    assert_contains(&shareable(Proxy::for_etcd("etcd")), "is not a URL");
}

#[tokio::test]
async fn a_proxy_file_brings_its_plans_guards_reloading_journal_and_control_api() -> Result<(), Error> {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let guarded = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    let write_plan = |preset: &str| {
        folder.write("it.yaml", plan(&format!("- {{name: a, match: {{link: etcd}}, fault: {{error: {preset}}}}}")))
    };
    write_plan("no-leader");
    let file = json!({
        "apiVersion": "kubefault/v1", "kind": "Proxy",
        "plans": ["it.yaml"], "admin": "127.0.0.1:0", "journal": "journal.jsonl",
        "guards": [{"url": format!("{}/version", guarded.url), "every": "50ms", "timeout": "1m"}],
        "listeners": [{"link": "etcd", "listen": "127.0.0.1:0", "upstreams": etcd.url}],
    });
    let proxy = Proxy::from_file(folder.write("proxy.yaml", file.to_string()))?;
    let client = Client::new(proxy.address("etcd-1").unwrap());
    let fails_with = async |text: &str| client.get("k").await.is_err_and(|status| status.message().contains(text));
    assert!(fails_with("no leader").await);

    write_plan("request-timed-out");
    eventually("the edit is in force", async || fails_with("timed out").await).await;
    drop(guarded);
    eventually("the guard has lifted it", async || client.get("k").await.is_ok()).await;
    let url = format!("http://{}/v1/plans/it", proxy.admin_address().unwrap());
    assert_contains(&http("GET", &url, &[], b"").unwrap().1, r#""state":"aborted""#);
    drop(proxy);
    assert_contains(&folder.read("journal.jsonl"), "has tripped");
    assert!(http("GET", &url, &[], b"").is_err());

    folder.write("it.yaml", "nonsense");
    assert!(matches!(Proxy::from_file(folder.join("proxy.yaml")), Err(Error::BadInput(_))));
    Ok(())
}
