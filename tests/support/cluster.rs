//! A real kube-apiserver on a real etcd, and proxies in front of it.

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use rcgen::DnType;
use serde_json::json;

use super::api::{Api, Http, Reply};
use super::etcd::Etcd;
use super::pki::{Authority, Identity};
use super::process::{Folder, Port, Running, program};
use super::proxy::Proxy;
use super::wait_until;

pub const KUBERNETES: &str = "1.34.3";
const TOKENS: &str = "alice-token,alice,1,system:masters\nbob-token,bob,2\n";

pub struct Cluster {
    pub apiserver: Running,
    pub address: SocketAddr,
    pub etcd: Etcd,
    pub ca: Authority,
    pub front_proxy_ca: Authority,
    pub admin: Identity,
    _port: Port,
    _folder: Folder,
}

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Reissue,
    FrontProxy,
}

impl Cluster {
    pub fn start(etcd_version: &str, flags: &[&str]) -> Self {
        let etcd = Etcd::start(etcd_version, &[]);
        let url = etcd.url.clone();
        Self::on(etcd, &url, flags)
    }

    /// The apiserver reaches that etcd at `url`. A flag with an empty value takes back a default one.
    pub fn on(etcd: Etcd, url: &str, flags: &[&str]) -> Self {
        let port = Port::reserve();
        let folder = Folder::new();
        let ca = Authority::new("kubernetes");
        let front_proxy_ca = Authority::new("front-proxy");
        let own = ca.issue("apiserver");
        let mut command = Command::new(program(&format!("kube-apiserver@{KUBERNETES}")));
        let settings = [
            ("etcd-servers", url),
            ("bind-address", "127.0.0.1"),
            ("advertise-address", "192.0.2.1"),
            ("secure-port", &port.address.port().to_string()),
            ("service-cluster-ip-range", "10.96.0.0/16"),
            ("tls-cert-file", &own.cert),
            ("tls-private-key-file", &own.key),
            ("client-ca-file", &ca.files.cert),
            ("token-auth-file", &folder.write("tokens", TOKENS)),
            ("requestheader-client-ca-file", &front_proxy_ca.files.cert),
            ("requestheader-username-headers", "X-Remote-User"),
            ("requestheader-group-headers", "X-Remote-Group"),
            ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
            ("service-account-issuer", "https://kubernetes.default.svc"),
            ("service-account-key-file", &own.cert),
            ("service-account-signing-key-file", &own.key),
            ("authorization-mode", "Node,RBAC"),
            ("enable-admission-plugins", "NodeRestriction"),
            ("disable-admission-plugins", "ServiceAccount"),
        ];
        let is_replaced = |name: &str| flags.contains(&&*format!("--{name}="));
        let settings = settings.iter().filter(|(name, _)| !is_replaced(name));
        command
            .env_clear()
            .stdout(Stdio::null())
            .args(settings.map(|(name, value)| format!("--{name}={value}")))
            .args(flags);
        let apiserver = Running::start(&mut command);
        let admin = user(&ca, "admin", "system:masters");
        let mut cluster =
            Self { apiserver, address: port.address, etcd, ca, front_proxy_ca, admin, _port: port, _folder: folder };
        wait_until("the apiserver is ready", || {
            cluster.apiserver.assert_alive();
            let paths = ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-node-lease"];
            cluster.apiserver.log().contains("Serving securely")
                && paths.iter().all(|path| cluster.direct().get(path).status == 200)
        });
        cluster
    }

    pub fn user(&self, name: &str, group: &str) -> Identity {
        user(&self.ca, name, group)
    }

    pub fn connect(&self, address: SocketAddr, http: Http, identity: Option<&Identity>) -> Api {
        Api::connect(address, http, |alpn| self.ca.client_config(identity, alpn))
    }

    /// An administrator who goes around every proxy.
    pub fn direct(&self) -> Api {
        self.connect(self.address, Http::Two, Some(&self.admin))
    }

    pub fn proxy(&self) -> Proxy {
        self.proxy_with(Mode::Reissue, &format!("https://{}", self.address), &["--allow-destructive"])
    }

    pub fn proxy_with(&self, mode: Mode, upstreams: &str, flags: &[&str]) -> Proxy {
        let own = self.ca.issue("proxy");
        let front = self.front_proxy_ca.issue("front-proxy-client");
        let ca = &self.ca.files;
        let identity = match mode {
            Mode::Reissue => ["--identity=reissue", "--issuer-cert", &ca.cert, "--issuer-key", &ca.key],
            Mode::FrontProxy => {
                ["--identity=front-proxy", "--upstream-cert", &front.cert, "--upstream-key", &front.key]
            }
        };
        let tls = ["--tls-cert", &own.cert, "--tls-key", &own.key, "--client-ca", &ca.cert, "--upstream-ca", &ca.cert];
        Proxy::start(&[&[&*format!("--kube=127.0.0.1:0={upstreams}")][..], &tls, &identity, flags].concat())
    }
}

pub fn kubeconfig(address: SocketAddr, ca: &Authority, user: &Identity) -> String {
    let cluster = json!({"server": format!("https://{address}"), "certificate-authority": ca.files.cert});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "it",
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": {"client-certificate": user.cert, "client-key": user.key}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    });
    config.to_string()
}

fn user(ca: &Authority, name: &str, group: &str) -> Identity {
    ca.issue_with(name, |params| params.distinguished_name.push(DnType::OrganizationName, group))
}

/// One test's own proxy and namespace in a cluster that tests share.
pub struct Room<'a> {
    pub cluster: &'a Cluster,
    pub proxy: Proxy,
    pub namespace: String,
    /// The path of the namespace's ConfigMaps.
    pub maps: String,
}

pub fn config_map(name: &str, value: &str) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}}).to_string()
}

impl<'a> Room<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        static ROOMS: AtomicUsize = AtomicUsize::new(1000);
        let namespace = format!("room-{}", ROOMS.fetch_add(1, Ordering::Relaxed));
        cluster.direct().send("POST /api/v1/namespaces", json!({"metadata": {"name": namespace}}).to_string()).is(201);
        Self { cluster, proxy: cluster.proxy(), maps: format!("/api/v1/namespaces/{namespace}/configmaps"), namespace }
    }

    /// An administrator who goes through the proxy.
    pub fn client(&self, http: Http) -> Api {
        self.cluster.connect(self.proxy.address, http, Some(&self.cluster.admin))
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.maps)
    }

    /// Creates or changes a ConfigMap, around the proxy.
    pub fn set(&self, name: &str, value: &str) -> Reply {
        let mut direct = self.cluster.direct();
        match direct.send(&format!("PUT {}", self.path(name)), config_map(name, value)) {
            reply if reply.status == 404 => {
                direct.send(&format!("POST {}", self.maps), config_map(name, value)).is(201)
            }
            reply => reply.is(200),
        }
    }

    pub fn delete(&self, name: &str) {
        self.cluster.direct().send(&format!("DELETE {}", self.path(name)), "").is(200);
    }

    /// What the server really holds.
    pub fn stored(&self, name: &str) -> Option<String> {
        self.cluster.direct().get(&self.path(name)).json()["data"]["value"].as_str().map(String::from)
    }

    /// Defines a namespaced custom resource of the room's own, and gives the path of its objects.
    pub fn widgets(&self) -> String {
        let path = self.untouched_widgets();
        wait_until("widgets are cached", || {
            self.cluster.direct().get(&format!("{path}?resourceVersion=0")).status == 200
        });
        path
    }

    /// The apiserver starts their cache only at the first request for them.
    pub fn untouched_widgets(&self) -> String {
        let group = format!("{}.example.com", self.namespace);
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({"metadata": {"name": format!("widgets.{group}")}, "spec": {
            "group": group, "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        }});
        let mut direct = self.cluster.direct();
        let path = format!("/apis/{group}/v1/namespaces/{}/widgets", self.namespace);
        direct.send("POST /apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition.to_string()).is(201);
        wait_until("widgets are served", || direct.get(&format!("/apis/{group}/v1")).status == 200);
        path
    }

    pub fn widget(&self, name: &str) -> String {
        let api_version = format!("{}.example.com/v1", self.namespace);
        json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 1}})
            .to_string()
    }
}

/// An answer without what is new each time: ids, times, revisions, and lengths that follow from those.
pub fn comparable(reply: &Reply) -> String {
    let volatile = r#"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:.]+Z|"resourceVersion": ?"\d+"|eyJ2Ijoi[\w-]+|room-\d+|"\d+s""#;
    let volatile = regex::Regex::new(volatile).unwrap();
    let header = |(name, value): &(String, String)| match &**name {
        "date" | "content-length" => format!("{name}\n"),
        _ => format!("{name}: {}\n", volatile.replace_all(value, "*")),
    };
    let mut body = reply.text();
    if reply.header("content-encoding") == "gzip" {
        let mut plain = Vec::new();
        std::io::Read::read_to_end(&mut flate2::read::GzDecoder::new(&reply.body[..]), &mut plain).unwrap();
        body = String::from_utf8_lossy(&plain).into();
    }
    if reply.header("content-type") == "application/yaml" {
        // Go folds long lines.
        body = serde_yaml::from_str::<serde_json::Value>(&body).unwrap().to_string();
    }
    body = volatile.replace_all(&body, "*").into();
    if reply.status < 300 && reply.header("content-type").contains("protobuf") {
        let words = regex::Regex::new("[a-zA-Z./]{6,}").unwrap();
        body = words.find_iter(&body).map(|word| word.as_str()).collect::<Vec<_>>().join(" ");
    }
    format!("{}\n{}\n{body}", reply.status, reply.headers.iter().map(header).collect::<String>())
}
