//! `exec`, `matrix`, `shrink` and `report`, with real kubectl against a real apiserver.

mod envtest;
mod expiry;
mod forward_proxies;
mod kubeconfigs;
mod labs;
mod library;
mod matrix;
mod processes;
mod reports;
mod reused_labs;
mod shrink;

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use crate::kube::CLUSTER;
use crate::support::cluster::{KUBERNETES, kubeconfig};
use crate::support::plan;
use crate::support::process::{Finished, Folder, kubefault, program, run};

/// A user's folder, with a kubeconfig for the shared cluster and a namespace of its own.
struct Desk {
    folder: Folder,
    namespace: String,
}

/// Makes one call, which no client repeats: `post NAME` creates a ConfigMap.
const POST: &str = r#"post() { echo "{\"metadata\": {\"name\": \"$1\"}}" | kubectl create --raw "$MAPS" -f - ; }"#;
const FAILED_WRITES: &str = "- {name: no, match: {link: kube, verb: create}, fault: {error: internal}}";
const SLOW: &str = "- {name: slow, match: {link: kube}, fault: {delay: 1ms}}";

impl Desk {
    fn new() -> Self {
        static DESKS: AtomicUsize = AtomicUsize::new(0);
        let folder = Folder::new();
        let namespace = format!("desk-{}", DESKS.fetch_add(1, Ordering::Relaxed));
        CLUSTER
            .direct()
            .send("POST /api/v1/namespaces", format!(r#"{{"metadata": {{"name": "{namespace}"}}}}"#))
            .is(201);
        folder.write("config", kubeconfig(CLUSTER.address, &CLUSTER.ca, &CLUSTER.admin));
        folder.write("slow.yaml", plan(SLOW));
        folder.write("failed-writes.yaml", plan(FAILED_WRITES));
        folder.write("tmp/.keep", "");
        Self { folder, namespace }
    }

    fn maps(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.namespace)
    }

    fn equip(&self, mut command: Command) -> Command {
        let kubectl = program(&format!("kubectl@{KUBERNETES}"));
        let own = std::path::Path::new(env!("CARGO_BIN_EXE_kubefault"));
        let folders = [kubectl.parent().unwrap(), own.parent().unwrap()].map(std::path::Path::display);
        command.env("PATH", format!("{}:{}:{}", folders[0], folders[1], std::env::var("PATH").unwrap()));
        command.env("KUBECONFIG", self.folder.join("config")).env("TMPDIR", self.folder.join("tmp"));
        command.env("MAPS", self.maps()).current_dir(self.folder.path());
        command
    }

    /// `kubefault ARGUMENTS`, and then `-- sh -c SCRIPT` if there is one.
    fn command(&self, arguments: &str, script: &str) -> Command {
        let mut command = self.equip(kubefault());
        command.args(arguments.split(' '));
        if !script.is_empty() {
            command.args(["--", "sh", "-c", &format!("{POST}; {script}")]);
        }
        command
    }

    fn run(&self, arguments: &str, script: &str) -> Finished {
        run(&mut self.command(arguments, script))
    }

    /// Runs the line that the output gives for that, as if it were pasted.
    fn run_again(&self, output: &str) -> Finished {
        let line = output.split("run it again: ").nth(1).unwrap().lines().next().unwrap();
        run(self.equip(Command::new("sh")).args(["-c", line]))
    }

    fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.folder.read(file)).unwrap()
    }

    /// Such as "slow[seed=1] passed".
    fn verdicts(&self, out: &str) -> Vec<String> {
        let cells = self.json(&format!("{out}/report.json"))["cells"].take();
        let words = |cell: &Value| format!("{} {}", cell["name"].as_str().unwrap(), cell["verdict"].as_str().unwrap());
        cells.as_array().unwrap().iter().map(words).collect()
    }

    /// The text of every file below a folder.
    fn all_in(&self, folder: &str) -> String {
        run(self.equip(Command::new("find")).args([folder, "-type", "f", "-exec", "cat", "{}", "+"])).succeeded().stdout
    }
}
