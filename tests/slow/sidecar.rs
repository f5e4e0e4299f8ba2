//! What `kubefault inject` prints, on a real apiserver and with a real controller-runtime manager.
//!
//! No container runtime takes part. Each container is a process with a mount namespace of its own, which has the
//! variables and the volumes of the Pod that the apiserver has admitted.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::envtest::EXAMPLE;
use crate::network::in_own_network;
use crate::support::api::Http;
use crate::support::cluster::{Cluster, KUBERNETES, kubeconfig};
use crate::support::process::{Finished, Folder, Running, kubefault, program, run};
use crate::support::{assert_contains, plan, wait_until};

const PROGRAMS: [&str; 4] = ["etcd@3.4.16", "etcd@3.5.16", "kube-apiserver@1.34.3", "kubectl@1.34.3"];
const NAMESPACE: &str = "/api/v1/namespaces/site-system";
const REFUSE: &str = "- {name: it, match: {link: kube, verb: create, resource: configmaps}, fault: {error: internal}}";

struct Node {
    cluster: Cluster,
    folder: Folder,
    pod: Value,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

impl Node {
    fn kubectl(&self, arguments: &str) -> Finished {
        let mut kubectl = Command::new(program(&format!("kubectl@{KUBERNETES}")));
        kubectl.env_clear().env("HOME", self.folder.path()).env("KUBECONFIG", self.folder.join("kubeconfig"));
        run(kubectl.current_dir(self.folder.path()).arg("--namespace=site-system").args(arguments.split(' ')))
            .succeeded()
    }

    /// It is good for as long as the Secret of this name exists.
    fn token(&self, secret: &str) -> String {
        self.kubectl(&format!("create secret generic {secret}"));
        let account = text(&self.pod["spec"]["serviceAccountName"]);
        self.kubectl(&format!("create token {account} --bound-object-kind=Secret --bound-object-name={secret}"))
            .stdout
            .trim()
            .into()
    }

    /// Writes the volumes that have content as a kubelet does: to a new folder, at which a link is then pointed.
    fn sync_volumes(&self, version: &str) {
        for volume in items(&self.pod["spec"]["volumes"]) {
            let mut files = Vec::new();
            if let Some(name) = volume["configMap"]["name"].as_str() {
                let found = self.cluster.direct().get(&format!("{NAMESPACE}/configmaps/{name}")).json();
                files.extend(
                    found["data"]
                        .as_object()
                        .into_iter()
                        .flatten()
                        .map(|(key, value)| (key.clone(), text(value).to_owned())),
                );
            }
            for source in items(&volume["projected"]["sources"]) {
                files.extend(
                    source["serviceAccountToken"]["path"].as_str().map(|path| (path.into(), self.token(version))),
                );
                files.extend(
                    items(&source["downwardAPI"]["items"])
                        .map(|item| (text(&item["path"]).into(), "site-system".into())),
                );
            }
            let root = self.folder.path().join("volumes").join(text(&volume["name"]));
            fs::create_dir_all(&root).unwrap();
            if volume["emptyDir"].is_null() {
                let earlier = fs::read_link(root.join("..data"));
                fs::create_dir(root.join(format!("..{version}"))).unwrap();
                files
                    .iter()
                    .for_each(|(name, content)| fs::write(root.join(format!("..{version}/{name}")), content).unwrap());
                symlink(format!("..{version}"), root.join("..next")).unwrap();
                fs::rename(root.join("..next"), root.join("..data")).unwrap();
                files.iter().for_each(|(name, _)| drop(symlink(Path::new("..data").join(name), root.join(name))));
                earlier.iter().for_each(|earlier| fs::remove_dir_all(root.join(earlier)).unwrap());
            }
        }
    }

    /// `executable` stands for the first of the words. Only the volumes below /var/run are mounted.
    fn in_container(&self, container: &Value, executable: &Path, words: &[&Value]) -> Command {
        let mut script = "set -e; mount -t tmpfs none /var/run".to_owned();
        for mount in
            items(&container["volumeMounts"]).filter(|mount| text(&mount["mountPath"]).starts_with("/var/run/"))
        {
            let (source, target) =
                (self.folder.join(&format!("volumes/{}", text(&mount["name"]))), text(&mount["mountPath"]));
            let mode = if mount["readOnly"] == true { "ro" } else { "rw" };
            script += &format!("; mkdir -p {target}; mount -o bind,{mode} {source} {target}");
        }
        let mut command = Command::new("unshare");
        command.args([
            "--mount",
            "sh",
            "-c",
            &format!("{script}; exec setpriv --bounding-set=-all --no-new-privs \"$@\""),
            "sh",
        ]);
        command.arg(executable).args(words[1..].iter().map(|word| text(word))).stdout(Stdio::null());
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOSTNAME", "site-operator-0")
            .env("TMPDIR", self.folder.join("tmp"));
        command
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", self.cluster.address.port().to_string());
        command.envs(items(&container["env"]).map(|variable| (text(&variable["name"]), text(&variable["value"]))));
        command
    }

    fn start(&self, container: &Value, executable: &Path) -> Running {
        let words = Vec::from_iter(items(&container["command"]).chain(items(&container["args"])));
        Running::start(&mut self.in_container(container, executable, &words))
    }

    fn start_sidecar(&self) -> Running {
        let (sidecar, own) = (&self.pod["spec"]["initContainers"][0], kubefault());
        let mut running = self.start(sidecar, own.get_program().as_ref());
        let probe = Vec::from_iter(items(&sidecar["startupProbe"]["exec"]["command"]));
        wait_until("its probe holds", || {
            running.assert_alive();
            run(&mut self.in_container(sidecar, own.get_program().as_ref(), &probe)).code == Some(0)
        });
        running
    }

    fn create_site(&self, name: &str) {
        let site = json!({"apiVersion": "web.example.com/v1", "kind": "Site", "metadata": {"name": name}, "spec": {"content": "a"}});
        self.kubectl(&format!("create -f {}", self.folder.write("site.json", site.to_string())));
    }

    fn is_published(&self, name: &str) -> bool {
        self.kubectl(&format!("get site {name} --output=jsonpath={{.status.publishedGeneration}}")).stdout == "1"
    }
}

fn ctl(arguments: &str) -> Finished {
    run(kubefault().args(["ctl", "--admin=127.0.0.1:9797"]).args(arguments.split(' ')))
}

fn plans() -> Value {
    serde_json::from_str::<Value>(&ctl("status -o json").succeeded().stdout).unwrap()["proxies"][0]["status"]["plans"]
        .take()
}

/// Up to the Pod that the Deployment would get.
fn admit() -> Node {
    let cluster = Cluster::start("3.5.16", &["--disable-admission-plugins="]);
    let mut node = Node { cluster, folder: Folder::new(), pod: Value::Null };
    let Node { cluster, folder, .. } = &node;
    folder.write("kubeconfig", kubeconfig(cluster.address, &cluster.ca, &cluster.admin));
    let original = include_str!("../../examples/site-operator/config/manager.yml")
        .split("---\napiVersion: v1\nkind: Service")
        .next();
    let limits = format!("--limits={}", folder.write("limits.yaml", "protect: {resource: leases}"));
    // A leader would exit while its token is revoked.
    let original = folder.write("original.yaml", original.unwrap().replace("[--leader-elect]", "[]"));
    let injected =
        run(kubefault().args(["inject", &original, "--image=example.com/kubefault", &limits, "--metrics-port=9798"]));
    folder.write("injected.yaml", injected.succeeded().stdout);
    node.kubectl(&format!("apply -f injected.yaml -f {EXAMPLE}/config/rbac.yml -f {EXAMPLE}/config/crd.yml"));
    node.kubectl("wait --for=condition=Established crd --all");
    node.kubectl(&format!("create configmap kube-root-ca.crt --from-file=ca.crt={}", cluster.ca.files.cert));
    node.kubectl("label namespace site-system pod-security.kubernetes.io/warn=restricted");

    let deployment: Value =
        serde_json::from_str(&node.kubectl("get deployment site-operator --output=json").stdout).unwrap();
    let pod =
        json!({"metadata": {"name": "site-operator-0"}, "spec": deployment["spec"]["template"]["spec"]}).to_string();
    let create = |query: &str| cluster.direct().send(&format!("POST {NAMESPACE}/pods{query}"), &pod);
    wait_until("the Pod Security Standard applies", || create("?dryRun=All").header("warning").contains("manager"));
    let created = create("").is(201);
    assert!(!created.header("warning").contains("kubefault"), "{}", created.header("warning"));
    node.pod = created.json();
    node
}

#[test]
fn a_manager_meets_its_sidecars_faults_as_itself_through_a_new_token_and_a_restart() {
    run(Command::new("make").current_dir(EXAMPLE).arg("build")).succeeded();
    in_own_network(&PROGRAMS, || {
        let node = admit();
        let certificate = node.cluster.ca.issue("webhook");
        for (name, file) in [("tls.crt", &certificate.cert), ("tls.key", &certificate.key)] {
            node.folder.write(&format!("tmp/k8s-webhook-server/serving-certs/{name}"), fs::read(file).unwrap());
        }
        node.kubectl("create configmap site-operator-kubefault --from-literal=typo.yaml=rules");
        node.sync_volumes("first");
        let old_token = node.folder.read("volumes/kubefault-serviceaccount/token");
        let mut sidecar = node.start_sidecar();
        assert_contains(&ctl("status").succeeded().stdout, "typo.yaml");
        let mut manager = node.start(&node.pod["spec"]["containers"][0], &Path::new(EXAMPLE).join("bin/manager"));
        node.create_site("plain");
        wait_until("without a fault it is published", || node.is_published("plain"));
        let metrics = crate::support::http("GET", "http://127.0.0.1:9798/metrics", &[], b"").unwrap().1;
        assert_contains(&metrics, r#"operation="create",outcome="201""#);
        let trusts_the_cluster = fs::read_to_string(&node.cluster.ca.files.cert).unwrap();
        assert_contains(&node.folder.read("volumes/kubefault-shared/ca.crt"), &trusts_the_cluster);
        // The sidecar lends nobody an account.
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "--cacert",
            &node.folder.join("volumes/kubefault-shared/ca.crt"),
            "https://127.0.0.1:19443/api",
        ]);
        assert_contains(&run(&mut curl).succeeded().stdout, "system:anonymous");

        // A plan from the ConfigMap.
        node.kubectl("delete configmap site-operator-kubefault");
        node.kubectl(&format!(
            "create configmap site-operator-kubefault --from-file={}",
            node.folder.write("refuse.yaml", plan(REFUSE))
        ));
        node.sync_volumes("second");
        wait_until("the plan is loaded", || plans()[0]["state"] == "active");
        node.create_site("refused");
        wait_until("the fault has fired", || plans()[0]["rules"][0]["fired"].as_u64() >= Some(2));
        assert!(!node.is_published("refused"));
        node.kubectl("delete configmap site-operator-kubefault");
        node.sync_volumes("third");
        wait_until("it is published once the plan has gone", || node.is_published("refused"));

        // A plan from `ctl`, and the sidecar's death.
        assert_contains(&ctl("apply forgetful-balancer").exited(2).stderr, "`limits.protect`");
        ctl(&format!(
            "apply {}",
            node.folder.write("all.yaml", plan("- {name: it, match: {link: kube}, fault: hang}"))
        ))
        .succeeded();
        node.create_site("held");
        wait_until("its calls hang", || plans()[0]["rules"][0]["fired"].as_u64() >= Some(1));
        sidecar.end_with(Signal::KILL);
        let _sidecar = node.start_sidecar();
        assert_eq!(plans(), json!([]));
        wait_until("it is published through the new sidecar", || node.is_published("held"));

        // Each sync has brought a new token. client-go reads its file once a minute.
        node.kubectl("delete secret first");
        wait_until("the old token is refused", || {
            let api = node.cluster.connect(node.cluster.address, Http::Two, None);
            api.with("authorization", &format!("Bearer {old_token}")).get("/api").status == 401
        });
        let mut tries = 0;
        wait_until("it writes with a new token", || {
            tries += 1;
            node.create_site(&format!("rotated-{tries}"));
            node.is_published(&format!("rotated-{tries}"))
        });
        manager.assert_alive();

        let uninjected = run(kubefault().args(["uninject", &node.folder.join("injected.yaml")])).succeeded().stdout;
        node.kubectl(&format!("apply -f {}", node.folder.write("uninjected.yaml", uninjected)));
        assert!(!node.kubectl("get deployment site-operator --output=json").stdout.contains("kubefault"));
    });
}
