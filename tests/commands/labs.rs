//! What a lab gives its commands, and what it keeps from them and from others.

use std::process::Command;

use crate::support::assert_contains;
use crate::support::process::{Folder, kubefault, run};

fn scenario(folder: &Folder, body: &str) -> Command {
    let mut command = kubefault();
    command.args(["run", &folder.write("it.yaml", format!("apiVersion: kubefault/v1\nkind: Scenario\n{body}"))]);
    command
}

#[test]
fn on_an_old_etcd_no_watch_fails_by_itself() {
    let body = r#"
lab:
  etcd: 3.4.16
  apiservers: [{flags: ["--feature-gates=${{ gates }}"]}]
  controllerManagers: [{name: kcm, flags: [--controllers=ttl], start: false}]
steps:
  - expect: {run: "kubectl get --raw /api/v1/secrets?resourceVersion=0", within: 60s}
  - symptom:
      run: kubectl get --raw '/api/v1/secrets?watch=1&timeoutSeconds=1&allowWatchBookmarks=true'
      contains: '"type":"ERROR"'
  - symptom: {run: 'echo "[$KUBE_FEATURE_WatchListClient]"', contains: "[]"}
  - start: kcm
  - expect: {log: kcm, contains: Starting TTL controller, within: 60s}
  - run: echo '{"metadata":{"name":"a"}}' | kubectl create --raw /api/v1/nodes -f -
  - expect: {run: kubectl get node a -o yaml, contains: node.alpha.kubernetes.io/ttl, within: 60s}
  - symptom: {calls: {link: kube, client: kcm, verb: watch, resource: nodes}, atLeast: 2, within: 2s}
cases:
  default: {vars: {gates: ListFromCacheSnapshot=false}, symptom: absent}
  forced-on: {vars: {gates: WatchList=true}, symptom: present}
"#;
    let ran = run(scenario(&Folder::new(), body).env_remove("KUBE_FEATURE_WatchListClient")).succeeded();
    assert_contains(&ran.stdout, "2 of 2 cases passed");
}

#[test]
fn etcds_peer_port_admits_nobody_without_the_labs_certificate() {
    let body = r#"
lab: {apiservers: [], etcd: 3.4.16}
steps:
  - run: |
      peer=$(etcdctl member list | cut -d, -f4 | sed 's#.*//##')
      etcdctl put k hush
      unset ETCDCTL_ENDPOINTS ETCDCTL_CERT ETCDCTL_KEY
      ! etcdctl --command-timeout=1s --dial-timeout=1s --endpoints="https://$peer" get k || exit
      unset ETCDCTL_CACERT
      ! etcdctl --command-timeout=1s --dial-timeout=1s --endpoints="http://$peer" get k
  - expect: {log: etcd-1, matches: "client didn't provide a certificate"}
"#;
    assert_contains(&run(&mut scenario(&Folder::new(), body)).succeeded().stdout, "passed");
}
