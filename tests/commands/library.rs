//! The Rust API. `examples/from_rust.rs` covers the lab.

use std::process::Command;

use kubefault::{Error, Lab, Proxy};

use super::{Desk, FAILED_WRITES};
use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::process::run;
use crate::support::{DEFAULT_ETCD, assert_contains, plan};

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
    let folder = crate::support::process::Folder::new();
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
