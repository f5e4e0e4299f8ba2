//! The inherited variables that would lead a command somewhere else than kubefault means it to go.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

pub type Variables = Vec<(&'static str, OsString)>;

/// In a pod, many clients would take the pod's own cluster in place of the one in `KUBECONFIG`.
const IN_CLUSTER: [&str; 2] = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"];
/// `kubefault ctl` would reach the user's own proxies.
const CONTROL_API_PREFIX: &str = "KUBEFAULT_ADMIN";
/// What Terraform, Ansible and fabric8 read in place of `KUBECONFIG`.
const KUBECONFIG_ALIASES: [&str; 4] =
    ["KUBE_CONFIG_PATH", "KUBE_CONFIG_PATHS", "K8S_AUTH_KUBECONFIG", "KUBERNETES_KUBECONFIG_FILE"];
/// How the names start of variables that give a server, a context or a credential, and beat any kubeconfig.
#[rustfmt::skip]
const CLUSTER_PREFIXES: &[&str] = &[
    "ETCDCTL_",
    // client-go, fabric8, and a pod's links to its cluster.
    "KUBERNETES_MASTER", "KUBERNETES_AUTH_", "KUBERNETES_CERTS_", "KUBERNETES_IMPERSONATE_", "KUBERNETES_SERVICE_", "KUBERNETES_PORT",
    "HELM_KUBE",
    // Ansible
    "K8S_AUTH_",
    // Terraform
    "KUBE_HOST", "KUBE_CTX", "KUBE_TOKEN", "KUBE_USER", "KUBE_PASSWORD", "KUBE_CLIENT_", "KUBE_CLUSTER_CA_", "KUBE_PROXY_URL",
    "KUBE_TLS_SERVER_NAME",
];
const PROXY_VARIABLES: [&str; 6] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

fn inherited_names() -> impl Iterator<Item = String> {
    env::vars_os().filter_map(|(name, _)| name.into_string().ok())
}

fn non_empty(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// For every command of the user's, in a lab or not.
pub fn isolate(command: &mut Command) {
    for name in inherited_names().filter(|name| IN_CLUSTER.contains(&&**name) || name.starts_with(CONTROL_API_PREFIX)) {
        command.env_remove(name);
    }
    command.envs(loopback_without_proxy());
}

/// The inherited variables that name another cluster than the lab.
pub fn foreign_variables() -> impl Iterator<Item = String> {
    let names_a_cluster = |name: &String| CLUSTER_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    inherited_names().filter(names_a_cluster)
}

/// `KUBECONFIG`, and those of its aliases that the user has set.
pub fn lab_kubeconfig(path: &Path) -> Variables {
    let aliases = KUBECONFIG_ALIASES.into_iter().filter(|name| non_empty(name).is_some());
    ["KUBECONFIG"].into_iter().chain(aliases).map(|name| (name, path.into())).collect()
}

/// A pod's network leads only to the API, and a client takes the pod's account only if it finds no kubeconfig.
pub fn remove_for_pod(command: &mut Command) {
    let is_foreign =
        |name: &str| name.starts_with("ETCDCTL_") || name == "KUBEFAULT_ETCD_PROXY" || name.ends_with("KUBECONFIG");
    let set = command.get_envs().filter_map(|(name, _)| name.to_str()).filter(|name| is_foreign(name));
    let set: Vec<String> = set.map(String::from).collect();
    for name in set.iter().map(String::as_str).chain(KUBECONFIG_ALIASES).chain(PROXY_VARIABLES) {
        command.env_remove(name);
    }
}

/// Go never sends loopback traffic to an HTTP proxy. curl and Python do, credentials and all.
pub fn loopback_without_proxy() -> Variables {
    if PROXY_VARIABLES.into_iter().all(|name| non_empty(name).is_none()) {
        return Vec::new();
    }
    let extended = |(name, other_spelling)| {
        let list = match non_empty(name).or_else(|| non_empty(other_spelling)) {
            Some(all) if all == "*" => all,
            Some(hosts) => [hosts, ",127.0.0.1".into()].into_iter().collect(),
            None => "127.0.0.1".into(),
        };
        (name, list)
    };
    [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")].map(extended).into()
}
