//! `examples/kubeadm`, on the certificates and with the flags that the real kubeadm gives a control plane.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::Value;

use crate::network::{NODE, in_own_network};
use crate::support::process::{Finished, Folder, Running, kubefault, program, run};
use crate::support::proxy::Proxy;
use crate::support::{assert_contains, below, plan, wait_until};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/kubeadm");
const PROGRAMS: [&str; 4] = ["kubeadm@1.34.3", "etcd@3.5.16", "kube-apiserver@1.34.3", "kubectl@1.34.3"];

/// Its folder stands for /etc/kubernetes.
struct ControlPlane {
    _programs: [Running; 2],
    folder: Folder,
}

fn run_phase(folder: &Folder, phase: &str) {
    let mut kubeadm = Command::new(program(PROGRAMS[0]));
    kubeadm.current_dir(folder.path()).env("KUBEADM_INIT_DRYRUN_DIR", folder.join("manifests"));
    run(kubeadm.args(["init", "phase"]).args(phase.split(' ')).arg("--config=kubeadm.yaml")).succeeded();
}

impl ControlPlane {
    fn start() -> Self {
        let folder = Folder::new();
        let config = format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nlocalAPIEndpoint: {{advertiseAddress: {NODE}}}
nodeRegistration: {{name: cp1, criSocket: 'unix:///absent'}}\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration
kubernetesVersion: v1.34.3\ncertificatesDir: {}\netcd: {{local: {{dataDir: {}}}}}\n",
            folder.join("pki"),
            folder.join("data")
        );
        folder.write("kubeadm.yaml", config);
        folder.write("manifests/.keep", "");
        for phase in [
            "certs all",
            "kubeconfig super-admin --kubeconfig-dir=.",
            "etcd local --dry-run",
            "control-plane apiserver --dry-run",
        ] {
            run_phase(&folder, phase);
        }
        let start = |wanted: &str| {
            let manifest = folder.read(&format!("manifests/{}.yaml", wanted.split('@').next().unwrap()));
            let pod: Value = serde_yaml::from_str(&manifest).unwrap();
            let flags = pod["spec"]["containers"][0]["command"].as_array().unwrap()[1..]
                .iter()
                .map(|flag| flag.as_str().unwrap());
            let needs_etcd_3_6 =
                |flag: &str| flag.contains("InitialCorruptCheck") || flag.starts_with("--watch-progress");
            Running::start(Command::new(program(wanted)).env_clear().args(flags.filter(|flag| !needs_etcd_3_6(flag))))
        };
        let plane = Self { _programs: [start(PROGRAMS[1]), start(PROGRAMS[2])], folder };
        wait_until("the apiserver is ready", || plane.is_ready());
        // It makes the ConfigMap that one of the guards reads.
        run_phase(&plane.folder, "bootstrap-token --kubeconfig=super-admin.conf");
        plane
    }

    fn kubectl(&self, arguments: &str) -> Finished {
        let mut kubectl = Command::new(program(PROGRAMS[3]));
        kubectl.env_clear().env("HOME", self.folder.path()).env("KUBECONFIG", self.folder.join("super-admin.conf"));
        run(kubectl.args(arguments.split(' ')))
    }

    fn is_ready(&self) -> bool {
        ["get --raw /readyz", "get namespace default"].iter().all(|arguments| self.kubectl(arguments).code == Some(0))
    }

    fn proxy(&self) -> Proxy {
        let config = self.folder.write("kubefault/proxy.yaml", include_str!("../../examples/kubeadm/proxy.yaml"));
        Proxy::start(&["--config", &config])
    }
}

fn guards_hold(proxy: &Proxy) -> bool {
    proxy.admin("GET", "/v1/status", "").1["guards"].as_array().unwrap().iter().all(|guard| guard["failures"] == 0)
}

#[test]
fn its_guards_end_a_total_outage_and_a_wrong_file_never_starts_one() {
    in_own_network(&PROGRAMS, || {
        let plane = ControlPlane::start();
        for (right, wrong, cause) in [
            ("{ca: ../pki/etcd/ca.crt", "{ca: ../pki/ca.crt", "listener etcd-1 fails its self-test"),
            ("front-proxy-client.", "apiserver-etcd-client.", "it does not take X-Remote-User"),
            ("clientCA: ../pki/ca.crt", "clientCA: ../pki/etcd/ca.crt", "does not trust for clients"),
        ] {
            let config = include_str!("../../examples/kubeadm/proxy.yaml").replace(right, wrong);
            let config = plane.folder.write("kubefault/wrong.yaml", config);
            let elsewhere = ["--admin=127.0.0.1:0", "--journal=-"];
            let refused = run(kubefault().args(["proxy", "--config", &config]).args(elsewhere)).exited(2);
            assert_contains(&refused.stderr, cause);
            assert!(!refused.stderr.contains("were reset"));
        }

        let proxy = plane.proxy();
        wait_until("the guards hold", || plane.is_ready() && guards_hold(&proxy));
        let plans =
            below(concat!(env!("CARGO_MANIFEST_DIR"), "/faults").into()).into_iter().map(std::fs::read_to_string);
        let fitting = plans.flatten().filter(|text| text.contains("kind: Plan") && !text.contains("link: peer"));
        let answers = Vec::from_iter(fitting.map(|text| proxy.admin("POST", "/v1/plans/it/check", &text)));
        assert!(answers.len() > 20 && answers.iter().all(|(status, _)| *status == 204), "{answers:?}");
        let on_leases = plan("- {name: it, match: {link: etcd, resource: leases}, fault: hang}");
        assert_contains(&proxy.admin("PUT", "/v1/plans/it", &on_leases).1.to_string(), "`limits.protect`");

        let partition = plan("- {name: cut, match: {link: kube, userAgent: 'kube-probe/*'}, fault: partition}");
        for (plan, guard) in [(include_str!("../../faults/lost-quorum.yaml"), "reads"), (&partition, "liveness")] {
            wait_until("it takes the plan", || proxy.admin("PUT", "/v1/plans/outage", plan).0 == 200);
            let status = || proxy.admin("GET", "/v1/plans/outage", "").1;
            wait_until("a guard has lifted it", || status()["state"] == "aborted");
            assert_contains(status()["reason"].as_str().unwrap(), &format!("guard {guard} has tripped"));
            wait_until("the cluster serves again", || plane.is_ready());
        }
    });
}

#[test]
fn an_unchanged_apiserver_is_intercepted_and_outlives_the_proxy_with_every_acknowledged_write() {
    in_own_network(&PROGRAMS, || {
        let plane = ControlPlane::start();
        let mut proxy = plane.proxy();
        wait_until("it is ready through the proxy", || plane.is_ready() && guards_hold(&proxy));
        assert_contains(&plane.kubectl("auth whoami").succeeded().stdout, "kubernetes-super-admin");
        plane.kubectl("create serviceaccount default --namespace=kube-system").succeeded();
        plane.kubectl(&format!("create --dry-run=server -f {EXAMPLE}/static-pod.yml")).succeeded();

        proxy.inject(
            "match: {link: kube, client: kubernetes-super-admin, resource: secrets}, fault: {error: forbidden}",
        );
        assert_contains(&plane.kubectl("get secrets").exited(1).stderr, "forbidden");
        run(kubefault().args(["ctl", &format!("--admin={}", proxy.listener("admin")), "clear"])).succeeded();
        proxy.inject("match: {link: etcd, verb: create, resource: configmaps}, when: {probability: 0.5}, fault: {timeout: {after: 50ms, commit: true}}");

        let is_over = AtomicBool::new(false);
        let (count, acknowledged) = std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let names = (0..)
                    .take_while(|_| !is_over.load(Ordering::Relaxed))
                    .take(5000)
                    .map(|number| format!("write-{number}"));
                let results = names
                    .map(|name| (plane.kubectl(&format!("create configmap {name}")).code == Some(0)).then_some(name));
                let results: Vec<_> = results.collect();
                (results.len(), results.into_iter().flatten().collect::<Vec<_>>())
            });
            wait_until("writes have failed and passed", || {
                Some(proxy.counters()).is_some_and(|it| it.fired >= 3 && it.matched >= it.fired + 3)
            });
            let guards = proxy.admin("GET", "/v1/status", "").1["guards"].take();
            proxy.process.end_with(Signal::KILL);
            wait_until("it takes writes by itself", || {
                plane.kubectl("create configmap afterwards --dry-run=server").code == Some(0)
            });
            wait_until("its caches follow again", || {
                plane.kubectl("create configmap afterwards");
                plane.is_ready()
                    && plane
                        .kubectl("get --raw /api/v1/namespaces/default/configmaps/afterwards?resourceVersion=0")
                        .code
                        == Some(0)
            });
            is_over.store(true, Ordering::Relaxed);
            assert!(guards.as_array().unwrap().iter().all(|guard| guard["tripped"] == false), "{guards}");
            writer.join().unwrap()
        });
        let stored = plane.kubectl("get configmaps --output=name").succeeded().stdout;
        assert!(acknowledged.len() >= 2 && acknowledged.len() < count);
        acknowledged.iter().for_each(|name| assert_contains(&stored, &format!("configmap/{name}\n")));

        // The apiserver's calls to itself are caught too if its loopback addresses are.
        let config = include_str!("../../examples/kubeadm/proxy.yaml").replace(
            "listen: 192.0.2.10:16443\n    intercept: true",
            r#"listen: "[::]:16443"
    intercept: ["192.0.2.10:6443", "127.0.0.1:6443", "[::1]:6443"]"#,
        );
        let proxy = Proxy::start(&["--config", &plane.folder.write("kubefault/all.yaml", config)]);
        wait_until("the guards hold", || guards_hold(&proxy));
        proxy.inject("match: {link: kube, userAgent: 'kube-apiserver/*'}, fault: {error: internal}");
        // Its admission looks a new namespace up through such a call.
        wait_until("it is ready again", || plane.is_ready());
        assert_contains(
            &plane.kubectl("create configmap a --namespace=absent").exited(1).stderr,
            r#"namespaces "absent" not found"#,
        );
        assert_eq!(proxy.counters().matched, 0);
    });
}

#[test]
fn the_static_pod_mounts_just_the_files_that_the_proxy_file_names() {
    let names = |pattern: &str, text: &str| {
        let found = regex::Regex::new(pattern)
            .unwrap()
            .captures_iter(text)
            .map(|found| found[1].to_owned())
            .collect::<Vec<_>>();
        found.into_iter().collect::<std::collections::BTreeSet<_>>()
    };
    let named = names(r"\.\./pki/([\w./-]+)", include_str!("../../examples/kubeadm/proxy.yaml"));
    assert_eq!(
        named,
        names(r"mountPath: /etc/kubernetes/pki/([\w./-]+)", include_str!("../../examples/kubeadm/static-pod.yml"))
    );
    assert!(named.len() > 5 && !named.iter().any(|name| name.ends_with("ca.key")));
}
