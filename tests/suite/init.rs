//! What `kubefault init` makes of a repository. The slow suite runs such a workload.

use crate::support::assert_contains;
use crate::support::process::{Finished, Folder, kubefault, run};

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: caches.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Cache, plural: caches}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {properties: {spec: {required: [size]}}}}}
";
const DEPLOYMENT: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: manager}}";
const ROLE: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: manager}
rules: [{apiGroups: [apps], resources: [statefulsets], verbs: [create]}]
";
const SAMPLE: &str = "{apiVersion: example.com/v1, kind: Cache, metadata: {name: small}, spec: {size: 1}}";

fn init(repository: &Folder, flags: &[&str]) -> Finished {
    run(kubefault().current_dir(repository.path()).arg("init").args(flags))
}

fn steps_of(repository: &Folder) -> String {
    run(kubefault().args(["check", &repository.join("workload.yaml")])).succeeded().stdout
}

#[test]
fn a_kustomization_gives_the_names_and_the_roles_give_the_lab() {
    let repository = Folder::new();
    let monitor = "{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: metrics}}";
    repository.write("config/default/all.yaml", [CRD, DEPLOYMENT, ROLE, monitor].join("\n---\n"));
    repository.write("config/default/kustomization.yaml", "namespace: shop\nnamePrefix: shop-\nresources: [all.yaml]");
    repository.write("config/samples/it's a cache.yaml", SAMPLE);
    let said = init(&repository, &[]).succeeded();
    assert_contains(&said.stderr, "first build ./bin/manager");
    assert_contains(&said.stdout, "kubefault explore ./workload.yaml --target operator");
    let workload = repository.read("workload.yaml");
    for part in [r#"deployment: "shop/shop-manager""#, "controllerManagers", "servicemonitors.monitoring.coreos.com"] {
        assert_contains(&workload, part);
    }
    let steps = steps_of(&repository);
    assert_contains(&steps, r#"kubectl apply -n shop -f "$SCENARIO_DIR"/"config/samples/it's a cache.yaml""#);
    assert_contains(
        &steps,
        r#"kubectl patch caches.v1.example.com/small --type=merge -p '{"spec":{"size":2}}' -n shop"#,
    );

    assert_contains(&init(&repository, &[]).exited(2).stderr, "exists already");
    assert_eq!(repository.read("workload.yaml"), workload);
}

#[test]
fn plain_files_do_as_an_editor_saves_them_and_their_samples_are_not_installed() {
    let repository = Folder::new();
    repository.write("deploy/crd.yaml", format!("\u{feff}{}", CRD.replace('\n', "\r\n")));
    repository.write("deploy/operator.yml", DEPLOYMENT);
    repository.write("deploy/cr.yaml", SAMPLE);
    repository.write("chart/templates/all.yaml", "{{ .CustomResourceDefinition }}: {{ Deployment");
    let said = init(&repository, &[]).succeeded();
    assert_contains(&said.stderr, "manifests  ./deploy/crd.yaml, ./deploy/operator.yml\n");
    assert!(!repository.read("workload.yaml").contains("controllerManagers"));
}

#[test]
fn a_sample_goes_where_the_operator_watches_with_all_that_its_file_holds() {
    let repository = Folder::new();
    let deployment = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: manager, namespace: kube-caches},
        spec: {template: {spec: {containers: [{env: [{name: WATCH_NAMESPACE, value: shop}]}]}}}}";
    repository.write("bundle.yaml", [CRD, deployment, "{apiVersion: v1, kind: ClusterRoleBinding}"].join("\n---\n"));
    let secret = "{apiVersion: v1, kind: Secret, stringData: {password: sesame}}";
    repository.write("samples/all.yaml", [secret, SAMPLE, &SAMPLE.replace("small", "other")].join("\n---\n"));
    init(&repository, &[]).succeeded();
    let steps = steps_of(&repository);
    for part in ["create namespace kube-caches", "create namespace shop", "apply -n shop -f", "example.com/other"] {
        assert_contains(&steps, part);
    }
    assert!(!steps.contains("sesame"));
}

#[test]
fn what_is_missing_is_named_and_nothing_is_written() {
    let repository = Folder::new();
    assert_contains(&init(&repository, &[]).exited(2).stderr, "name them with --manifests");
    repository.write("crd.yaml", CRD);
    repository.write("bundle.yaml", [CRD, DEPLOYMENT].join("\n---\n"));
    repository.write("broken.yaml", "a: [");
    repository.write("test/sly.yaml", SAMPLE.replace("small", r#""a\r  - run: echo sly""#));
    for (flags, reason) in [
        (&[][..], "found no sample of Cache"),
        (&["--manifests=crd.yaml"], "the manifests hold no Deployment"),
        (&["--manifests=broken.yaml"], "cannot read broken.yaml"),
        (&["--sample=crd.yaml"], "holds no object of the operator's kinds, which are Cache"),
        (&["--sample=test/sly.yaml"], "holds a control character"),
        (&["absent"], "cannot read absent"),
    ] {
        assert_contains(&init(&repository, flags).exited(2).stderr, reason);
    }
    repository.write("samples/cache.yaml", "a: [");
    assert_contains(&init(&repository, &[]).exited(2).stderr, "cannot read ./samples/cache.yaml");
    assert!(!repository.path().join("workload.yaml").exists());
}

#[test]
fn another_operators_kind_in_two_versions_gets_one_definition() {
    let repository = Folder::new();
    let route = |version| format!("{{apiVersion: other.io/{version}, kind: Route, metadata: {{name: {version}}}}}");
    repository.write("deploy/all.yaml", [CRD, DEPLOYMENT, &route("v1"), &route("v2")].join("\n---\n"));
    repository.write("deploy/cr.yaml", SAMPLE);
    init(&repository, &[]).succeeded();
    let workload = repository.read("workload.yaml");
    let counts =
        ["routes.other.io", r#""served":true"#, r#""storage":true"#].map(|part| workload.matches(part).count());
    assert_eq!(counts, [1, 2, 1], "{workload}");
}
