//! `kubefault inject` and `uninject`, with kubectl as the judge of what manifests mean.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::assert_contains;
use crate::support::cluster::KUBERNETES;
use crate::support::process::{Finished, Folder, kubefault, program, run};

const OTHER: &str = "# It stays as it is.\napiVersion: v1\nkind: ConfigMap\nmetadata:   {name: settings}\n";
const DEPLOYMENT: &str = r#"# Source: shop
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop, namespace: "no", labels: &labels {app: "on", version: "1.10"}}
spec:
  template:
    metadata: {labels: *labels}
    spec:
      enableServiceLinks: off
      volumes: [{name: key, secret: {secretName: key, defaultMode: 0440}}]
      containers:
        - {name: helper, image: a}
        - name: manager
          image: a
          args:
            - |
              echo "a: b" # c
          env: [{name: KUBERNETES_SERVICE_HOST, value: api.example.com}, {name: MODE, value: '0440'}]
"#;

fn edit(command: &str, manifests: &str, flags: &[&str]) -> Finished {
    let folder = Folder::new();
    run(kubefault()
        .env("KUBEFAULT_IMAGE", "example.com/kubefault")
        .args([command, &folder.write("it.yaml", manifests)])
        .args(flags))
}

fn as_kubectl_reads(manifests: &str) -> Vec<Value> {
    let folder = Folder::new();
    let mut kubectl = Command::new(program(&format!("kubectl@{KUBERNETES}")));
    kubectl.env_clear().args([
        "label",
        "--local",
        "--output=json",
        "read=yes",
        "-f",
        &folder.write("it.yaml", manifests),
    ]);
    serde_json::Deserializer::from_str(&run(&mut kubectl).succeeded().stdout).into_iter().map(Result::unwrap).collect()
}

#[test]
fn it_changes_only_what_it_has_to_and_uninject_undoes_that() {
    let original = format!("{OTHER}---\n{DEPLOYMENT}");
    let injected = edit("inject", &original, &["--plan", "overloaded-apiserver"]).succeeded().stdout;
    assert!(injected.starts_with(OTHER) && injected.contains("---\n# Source: shop\n"));
    let [_, plans, deployment] = &as_kubectl_reads(&injected)[..] else { panic!("{injected}") };
    let pod = &deployment["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0], json!({"name": "helper", "image": "a"}));
    assert_eq!(pod["containers"][1]["env"][0]["value"], "127.0.0.1");
    assert_eq!(pod["initContainers"][0]["env"][1]["value"], "api.example.com");
    assert_eq!((&plans["metadata"]["namespace"], &plans["metadata"]["name"]), (&json!("no"), &json!("shop-kubefault")));
    assert_eq!(plans["data"]["overloaded-apiserver.yaml"], include_str!("../../faults/overloaded-apiserver.yaml"));

    assert_eq!(edit("inject", &injected, &["--plan", "overloaded-apiserver"]).succeeded().stdout, injected);
    assert_eq!(as_kubectl_reads(&edit("uninject", &injected, &[]).succeeded().stdout), as_kubectl_reads(&original));
}

#[test]
fn a_list_in_json_and_a_file_from_windows_give_the_same_workload() {
    let expected = as_kubectl_reads(&edit("inject", DEPLOYMENT, &[]).succeeded().stdout);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": as_kubectl_reads(DEPLOYMENT)});
    for saved in [list.to_string(), format!("\u{feff}---\n{DEPLOYMENT}---").replace('\n', "\r\n")] {
        assert_eq!(as_kubectl_reads(&edit("inject", &saved, &[]).succeeded().stdout), expected);
    }
}

#[test]
fn a_token_of_the_pods_own_is_kept_and_none_is_added() {
    let own = "volumeMounts: [{name: key, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]\n          args:";
    let original = DEPLOYMENT.replace("enableServiceLinks", "automountServiceAccountToken").replace("args:", own);
    let injected = edit("inject", &original, &[]).succeeded().stdout;
    assert!(!injected.contains("serviceAccountToken:"));
    assert_eq!(as_kubectl_reads(&edit("uninject", &injected, &[]).succeeded().stdout), as_kubectl_reads(&original));
}

#[test]
fn what_could_not_work_is_refused_and_nothing_is_printed() {
    let folder = Folder::new();
    let limits = folder.write("limits.yaml", "faults: [hang]");
    let account =
        "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}, automountServiceAccountToken: false}";
    for (manifests, flags, cause) in [
        (OTHER, &[][..], "have no workload"),
        ("a: [", &[], "not a manifest"),
        (DEPLOYMENT, &["--workload=shob"], "deployment/shop"),
        (DEPLOYMENT, &["--plan=slow-disk"], "A sidecar has only the kube link"),
        (DEPLOYMENT, &["--plan=lagging-watch", "--limits", &limits], "`limits.faults`"),
        (&DEPLOYMENT.replace("name: manager", "name: main"), &[], "give --container one of: helper, main"),
        (&DEPLOYMENT.replace("name: MODE", "name: KUBECONFIG"), &[], "would call past the sidecar"),
        (&DEPLOYMENT.replace("image: a}", "ports: [containerPort: 9797]}"), &[], "give --admin-port another"),
        (&DEPLOYMENT.replace("enableServiceLinks", "automountServiceAccountToken"), &[], "mounts no token"),
        (&format!("{DEPLOYMENT}{account}"), &[], "mounts no token"),
        (
            &format!("{DEPLOYMENT}      serviceAccount: shop\n{}", account.replace("default", "shop")),
            &[],
            "mounts no token",
        ),
        (&DEPLOYMENT.replace("api.example.com", "$(HOST_IP)"), &[], "refers to a variable"),
    ] {
        let refused = edit("inject", manifests, flags).exited(2);
        assert_contains(&refused.stderr, cause);
        assert_eq!(refused.stdout, "");
    }
    assert_contains(&edit("uninject", DEPLOYMENT, &[]).exited(2).stderr, "no workload with the sidecar");
}

#[test]
fn an_account_without_a_token_counts_only_in_its_own_namespace() {
    let with_account_in = |namespace: &str| {
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "automountServiceAccountToken": false,
            "metadata": {"name": "default", "namespace": namespace}});
        edit("inject", &format!("{DEPLOYMENT}---\n{account}"), &[])
    };
    with_account_in("other").succeeded();
    assert_contains(&with_account_in("no").exited(2).stderr, "mounts no token");
}
