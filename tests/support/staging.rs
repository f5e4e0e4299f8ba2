//! A cluster as an experiment finds it: two running proxies, and a kubeconfig that leads through the first.

use std::process::Command;

use serde_json::Value;

use super::cluster::{Cluster, KUBERNETES, Mode, kubeconfig};
use super::process::{Folder, kubefault, program};
use super::proxy::Proxy;

pub struct Staging {
    pub proxies: [Proxy; 2],
    pub folder: Folder,
}

impl Staging {
    pub fn on(cluster: &Cluster) -> Self {
        let upstream = format!("https://{}", cluster.address);
        let proxies = [(); 2].map(|()| cluster.proxy_with(Mode::Reissue, &upstream, &["--metrics=127.0.0.1:0"]));
        let folder = Folder::new();
        let config = kubeconfig(proxies[0].address, &cluster.ca, &cluster.admin);
        folder.write("kubeconfig", config.replace(r#""current-context":"it""#, r#""current-context":"production""#));
        Self { proxies, folder }
    }

    /// The `cluster` of a scenario, without its braces.
    pub fn settings(&self) -> String {
        let [first, second] = self.proxies.each_ref().map(|proxy| proxy.listener("admin"));
        format!("context: it, kubeconfig: kubeconfig, proxies: ['{first}', '{second}']")
    }

    /// Runs a scenario with this body on the cluster.
    pub fn command(&self, body: &str) -> Command {
        self.command_for(&format!("cluster: {{{}}}\n{body}", self.settings()))
    }

    pub fn command_for(&self, body: &str) -> Command {
        let file = self.folder.write("trial.yaml", format!("apiVersion: kubefault/v1\nkind: Scenario\n{body}"));
        let kubectl = program(&format!("kubectl@{KUBERNETES}"));
        let mut command = kubefault();
        command.env("PATH", format!("{}:{}", kubectl.parent().unwrap().display(), std::env::var("PATH").unwrap()));
        command.env("HOME", self.folder.path()).env("KUBEFAULT_CACHE_DIR", kubectl.ancestors().nth(2).unwrap());
        command.env("USER", "sre").env_remove("SUDO_USER").env("KUBEFAULT", kubefault().get_program());
        command.args(["run", &file, "--out", &self.folder.join("out")]);
        command
    }

    /// The last cell of the report.
    pub fn cell(&self) -> Value {
        let report: Value = serde_json::from_str(&self.folder.read("out/report.json")).unwrap();
        report["cells"].as_array().unwrap().last().unwrap().clone()
    }

    /// Of every plan on both proxies.
    pub fn states(&self) -> Vec<String> {
        let plans = self
            .proxies
            .iter()
            .flat_map(|proxy| proxy.admin("GET", "/v1/plans", "").1["plans"].as_array().unwrap().clone());
        plans.map(|plan| format!("{} {}", plan["name"].as_str().unwrap(), plan["state"].as_str().unwrap())).collect()
    }
}
