//! Programs that run as in their pods.

use std::process::Command;
use std::sync::PoisonError;

use crate::envtest::EXAMPLE;
use crate::labs::MACHINE;
use crate::support::assert_contains;
use crate::support::process::{Folder, kubefault, kubefault_on, run};

const HEAD: &str = "apiVersion: kubefault/v1\nkind: Scenario\n";

#[test]
fn kubectl_finds_its_account_and_has_only_its_rights() {
    let scenario = r#"
lab:
  programs:
    - name: reader
      serviceAccount: default/reader
      start: false
      command: kubectl auth whoami; kubectl get secrets; until kubectl get configmap hello; do sleep 0.1; done; exec sleep 600
rules: [{name: own, match: {link: kube, client: reader, resource: configmaps}, when: {count: 1}, fault: {error: internal}}]
steps:
  - run: >-
      kubectl create serviceaccount reader && kubectl create configmap hello &&
      kubectl create role reader --verb=get --resource=configmaps &&
      kubectl create rolebinding reader --role=reader --serviceaccount=default:reader
  - start: reader
  - expect: {log: reader, matches: "^hello ", within: 60s}
  - expect: {log: reader, matches: "^Username +system:serviceaccount:default:reader"}
  - expect: {log: reader, contains: cannot list resource "secrets"}
  - expect: {log: reader, contains: InternalError}
"#;
    kubefault_on("run", scenario, &[]).succeeded();
}

#[test]
fn a_deployment_gives_its_variables_arguments_volumes_and_pod() {
    let folder = Folder::new();
    folder.write(
        "manifests.yml",
        r#"
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: "red; $(false) 'x'"}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      volumes: [{name: settings, configMap: {name: settings}}]
      containers:
        - {name: sidecar, image: none, args: [wrong]}
        - name: manager
          image: none
          command: [/manager, --pod=$(POD)]
          args: ["--colour=$(COLOUR)"]
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: COLOUR, valueFrom: {configMapKeyRef: {name: settings, key: colour}}}
          volumeMounts: [{name: settings, mountPath: /etc/kubefault-test}]
"#,
    );
    folder.script(
        "manager",
        r#"echo "port $KUBERNETES_SERVICE_PORT"; echo "$1|$2|$(hostname)|$(cat /etc/kubefault-test/colour)"; kubectl version; exec sleep 600"#,
    );
    let scenario = r#"
lab: {programs: [{name: one, deployment: default/shop, start: false, command: $SCENARIO_DIR/manager}]}
steps:
  - run: kubectl apply -f $SCENARIO_DIR/manifests.yml
  - start: one
  - expect: {log: one, contains: "--pod=shop-one|--colour=red; $(false) 'x'|shop-one|red; $(false) 'x'", within: 60s}
  - expect: {log: one, contains: port 443}
  - expect: {objects: {resource: pods, name: shop-one, has: status.phase=Running}}
"#;
    run(kubefault().args(["run", &folder.write("it.yaml", [HEAD, scenario].concat())])).succeeded();
    assert!(!std::path::Path::new("/etc/kubefault-test").exists());
}

#[test]
fn volumes_behave_as_a_kubelets_and_the_machines_files_stay_whole() {
    let (folder, host) = (Folder::new(), Folder::new());
    host.write("data/keep", "mine");
    host.write("other/keep", "mine");
    let manifests = r#"
{apiVersion: v1, kind: ConfigMap, metadata: {name: tools}, data: {greet: echo greetings, spare: x}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      volumes: [{name: tools, configMap: {name: tools, defaultMode: 0755}}, {name: data, emptyDir: {}}, {name: tmp, emptyDir: {}}]
      containers:
        - name: manager
          image: none
          volumeMounts: [{name: tools, mountPath: /kubefault-tools}, {name: data, mountPath: HOST/data}, {name: tmp, mountPath: /tmp}]
"#;
    let at_host = |text: &str| text.replace("HOST", host.path().to_str().unwrap());
    folder.write("manifests.yml", at_host(manifests));
    let script = r#"kubectl version; /kubefault-tools/greet; echo "data holds [$(ls HOST/data)]"
        rm -r HOST/other; touch HOST/data/new /tmp/new-$$ "$HOME/new" new && echo written
        while [ -e /kubefault-tools/spare ]; do sleep 0.1; done; echo removed; exec sleep 600"#;
    folder.script("manager", &at_host(script));
    let scenario = r#"
lab: {programs: [{name: one, deployment: default/shop, start: false, command: $SCENARIO_DIR/manager}]}
steps:
  - run: kubectl apply -f $SCENARIO_DIR/manifests.yml
  - start: one
  - expect: {log: one, contains: written, within: 60s}
  - expect: {log: one, contains: greetings}
  - expect: {log: one, contains: "data holds []"}
  - expect: {log: one, contains: removed, atMost: 0}
  - run: kubectl patch configmap tools -p '{"data":{"spare":null}}'
  - expect: {log: one, contains: removed, within: 60s}
"#;
    run(kubefault().args(["run", &folder.write("it.yaml", [HEAD, scenario].concat())])).succeeded();
    assert_eq!(["data/keep", "other/keep"].map(|file| host.read(file)), ["mine"; 2]);
    assert!(!host.path().join("data/new").exists());
}

/// A folder with the executable `webhook`, and `crd.yml`, whose versions the Service `converter` converts.
fn conversion_webhook() -> Folder {
    let folder = Folder::new();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/slow/conversion_webhook.go");
    run(Command::new("go").args(["build", "-o", &folder.join("webhook"), source])).succeeded();
    folder.write(
        "crd.yml",
        r#"
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: default, name: converter}}}
  versions:
    - {name: v1, served: true, storage: true, schema: &any {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
    - {name: v2, served: true, storage: false, schema: *any}
"#,
    );
    folder
}

#[test]
fn a_conversion_webhook_is_reached_by_its_service_over_the_webhook_link() {
    let folder = conversion_webhook();
    let scenario = r#"
lab: {programs: [{name: converter, serviceAccount: default/default, start: false, command: 'kubectl version; $SCENARIO_DIR/webhook'}]}
rules: [{name: fails, match: {link: webhook, upstream: converter}, when: {manual: true}, fault: {error: unavailable}}]
x-read: &read kubectl get --raw /apis/example.com/v2/namespaces/default/widgets/w
steps:
  - run: kubectl create service clusterip converter --tcp=443 && kubectl apply -f $SCENARIO_DIR/crd.yml
  - start: converter
  - expect:
      run: >-
        echo '{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": {"size": 3}}' | kubectl create -f -
      within: 60s
  - expect: {run: *read, contains: '"replicas":3', within: 60s}
  - enable: fails
  - expect: {run: *read, contains: unable to handle the request, exit: 1}
  - disable: fails
  - run: *read
  - kill: converter
  - expect: {run: *read, contains: conversion webhook, exit: 1}
"#;
    run(kubefault().args(["run", &folder.write("it.yaml", [HEAD, scenario].concat())])).succeeded();
}

/// Nobody knows how many connections an apiserver opens, so curl calls in its place, through the same forward proxy.
#[test]
fn new_connections_to_a_service_go_to_each_replica_in_turn() {
    let folder = conversion_webhook();
    folder.script(
        "call",
        r#"exec curl --silent --show-error --insecure --noproxy '' --proxy "$(cat proxy)" --data '{}' "$@""#,
    );
    let scenario = r#"
x-replica: &replica {serviceAccount: default/default, start: false, command: 'kubectl version; $SCENARIO_DIR/webhook'}
lab: {programs: [{name: one, <<: *replica}, {name: two, <<: *replica}]}
steps:
  - run: kubectl create service clusterip a --tcp=443 && kubectl create service clusterip b --tcp=443
  - start: [one, two]
  - expect: {log: one, contains: listening, within: 60s}
  - expect: {log: two, contains: listening, within: 60s}
  - run: tr '\0' '\n' < /proc/$(pgrep --parent $PPID kube-apiserver)/environ | sed -n 's/^HTTPS_PROXY=//p' | grep . > proxy
  - run: for service in a b a b; do $SCENARIO_DIR/call https://$service.default.svc/$service; done
  - expect: {calls: {link: webhook, upstream: one, path: /a}, atLeast: 1, atMost: 1, within: 10s}
  - expect: {calls: {link: webhook, upstream: two, path: /a}, atLeast: 1, atMost: 1, within: 10s}
  - run: $SCENARIO_DIR/call --http1.1 --header 'Connection:close' --parallel --parallel-immediate 'https://a.default.svc/at-once?[1-20]'
  - expect: {calls: {link: webhook, upstream: one, path: /at-once}, atLeast: 10, atMost: 10, within: 10s}
  - expect: {calls: {link: webhook, upstream: two, path: /at-once}, atLeast: 10, atMost: 10, within: 10s}
"#;
    run(kubefault().args(["run", &folder.write("it.yaml", [HEAD, scenario].concat())])).succeeded();
}

#[test]
fn of_two_replicas_the_leader_is_cut_off_and_the_other_takes_over() {
    run(Command::new("make").current_dir(EXAMPLE).arg("build")).succeeded();
    let _turn = MACHINE.write().unwrap_or_else(PoisonError::into_inner);
    let ran = run(kubefault().current_dir(EXAMPLE).args(["run", "failover.yaml", "--jobs=2"])).succeeded();
    assert_contains(&ran.stdout, "cases passed");
}

#[test]
fn a_missing_account_or_deployment_is_named() {
    for (key, kind) in [("serviceAccount", "ServiceAccount"), ("deployment", "Deployment")] {
        let scenario = format!(
            "lab: {{programs: {{name: it, command: 'true', start: false, {key}: default/absent}}}}\nsteps: [start: it]"
        );
        assert_contains(
            &kubefault_on("run", &scenario, &[]).exited(4).stderr,
            &format!("there is no {kind} default/absent"),
        );
    }
}

#[test]
fn a_host_without_user_namespaces_is_told_so() {
    let folder = Folder::new();
    let scenario = "lab: {programs: {command: 'true', serviceAccount: default/default}}\nsteps: [run: 'true']";
    let file = folder.write("it.yaml", [HEAD, scenario].concat());
    // The limit is that of the new namespace, and not the machine's.
    let script = r#"echo 0 > /proc/sys/user/max_user_namespaces && exec "$0" run "$1""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "sh", "-c", script, env!("CARGO_BIN_EXE_kubefault"), &file]);
    assert_contains(&run(&mut command).exited(4).stderr, "unprivileged user namespaces");
}
