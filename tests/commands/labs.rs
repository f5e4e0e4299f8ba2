//! What a lab gives its commands, and what it keeps from them and from others.

use std::process::Command;

use super::Desk;
use crate::support::process::{Folder, kubefault, run};
use crate::support::{assert_contains, wait_until};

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

#[test]
fn envtest_is_sent_to_a_lab_unless_the_user_says_otherwise() {
    let desk = Desk::new();
    let script = "kubectl get --raw /version > /dev/null && echo $USE_EXISTING_CLUSTER";
    let exec = || desk.command("exec --lab --etcd 3.4.16 --plan slow.yaml", script);
    let ran = run(exec().env_remove("USE_EXISTING_CLUSTER")).succeeded();
    assert_eq!(ran.stdout, "true\n");
    assert_contains(&ran.stderr, "(streaming lists are off)");
    assert_eq!(run(exec().env("USE_EXISTING_CLUSTER", "false")).succeeded().stdout, "false\n");
}

#[test]
fn no_inherited_variable_leads_a_step_or_a_program_out_of_the_lab() {
    let desk = Desk::new();
    let body = r#"
lab:
  apiservers: []
  programs: [{name: app, command: '"$SCENARIO_DIR/look"; exec sleep 600'}]
steps:
  - expect: {log: app, contains: only the lab, within: 60s}
  - expect: {run: $SCENARIO_DIR/look, contains: only the lab}
  - expect: {run: $SCENARIO_DIR/look, contains: only the lab, proxy: true}
"#;
    let look = r#"set -e
        env | grep elsewhere && exit 1
        [ "$KUBE_CONFIG_PATH $K8S_AUTH_KUBECONFIG" = "$KUBECONFIG $KUBECONFIG" ]
        [ "$NO_PROXY $no_proxy $KUBERNETES_VERSION" = "mine,127.0.0.1 mine,127.0.0.1 kept" ]
        [ "$(kubectl config view -o jsonpath={..server})" = https://127.0.0.1:0 ]
        echo only the lab"#;
    desk.folder.script("look", look);
    let names = "KUBERNETES_MASTER KUBERNETES_SERVICE_HOST KUBERNETES_AUTH_TOKEN HELM_KUBEAPISERVER KUBE_HOST \
        KUBE_CONFIG_PATH K8S_AUTH_HOST K8S_AUTH_KUBECONFIG ETCDCTL_USER KUBEFAULT_ADMIN KUBEFAULT_ADMIN_TOKEN_FILE";
    let mut command = desk.equip(scenario(&desk.folder, body));
    command.envs(names.split(' ').map(|name| (name, "elsewhere"))).env("KUBERNETES_VERSION", "kept");
    run(command.env("https_proxy", "http://127.0.0.1:0").env("NO_PROXY", "mine").env_remove("no_proxy")).succeeded();
}

#[test]
fn a_process_that_hides_is_stopped_with_its_program_or_its_lab() {
    let desk = Desk::new();
    let body = r#"
lab:
  apiservers: []
  programs: [{name: app, command: 'env -i setsid "$SCENARIO_DIR/daemon" "$SCENARIO_DIR/app" & wait'}]
steps:
  - run: env -i setsid "$SCENARIO_DIR/daemon" "$SCENARIO_DIR/step" &
  - expect: {run: 'cd "$SCENARIO_DIR"; test -s step && kill -0 $(cat app)', within: 60s}
  - kill: app
  - expect: {run: '! grep -s "State:.[RSD]" /proc/$(cat "$SCENARIO_DIR/app")/status'}
  - expect: {run: 'grep "State:.[RSD]" /proc/$(cat "$SCENARIO_DIR/step")/status'}
"#;
    desk.folder.script("daemon", r#"echo $$ > "$1"; exec sleep 600"#);
    run(&mut scenario(&desk.folder, body)).succeeded();
    wait_until("the step's process is gone", || !desk.lives("step"));
}
