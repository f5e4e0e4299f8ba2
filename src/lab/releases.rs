//! What differs between releases in how the lab's programs are run.

use std::net::{Ipv4Addr, SocketAddrV4};

use super::Role::{self, Apiserver, ControllerManager, Etcd, Node, Scheduler};
use super::Version;

pub const DEFAULT_KUBERNETES: Version = Version::new(1, 34, 3);
pub const DEFAULT_ETCD: Version = Version::new(3, 5, 16);
/// The newest that every source has.
pub const FALLBACK_ETCD: Version = Version::new(3, 4, 16);
/// From here on, every release answers progress requests.
pub const FIRST_SUPPORTED_ETCD: Version = Version::new(3, 5, 13);
/// What is downloaded for a version without a patch number, since etcd publishes no pointer to a series' newest.
pub const ETCD_OF_EACH_SERIES: [Version; 7] = [
    Version::new(3, 1, 16),
    Version::new(3, 2, 21),
    Version::new(3, 3, 15),
    FALLBACK_ETCD,
    DEFAULT_ETCD,
    Version::new(3, 6, 14),
    Version::new(3, 7, 1),
];

/// The first address of the range for Services.
pub const API_SERVICE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 96, 0, 1), 443);
pub const API_SERVICE_NAMES: [&str; 4] =
    ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReleaseFact {
    /// `{name}` is filled in by the lab.
    Flag(&'static str),
    /// Only for a lab in which a program needs the token of a service account.
    TokenFlag(&'static str),
    /// Only for a lab that may have an aggregated API.
    FrontProxyFlag(&'static str),
    /// A key of the KubeletConfiguration, with its value in JSON.
    Setting(&'static str, &'static str),
    /// A path that answers 200 once the component is ready.
    ReadyAt(&'static str),
    Variable(&'static str, &'static str),
    /// For a lab among many, where CPU counts for more than speed, and nothing has to outlast a crash.
    CrowdedFlag(&'static str),
    CrowdedVariable(&'static str, &'static str),
    NeedsCgroupsV1,
    GetsOwnCgroups,
    /// Unless a feature gate says otherwise.
    ServesStreamingLists,
    /// Streaming lists have a feature gate that some release turns on.
    HasStreamingListGate,
}
use ReleaseFact::{
    CrowdedFlag, CrowdedVariable, Flag, FrontProxyFlag, GetsOwnCgroups, HasStreamingListGate, NeedsCgroupsV1, ReadyAt,
    ServesStreamingLists, Setting, TokenFlag, Variable,
};

const FIRST: u32 = 0;
const LAST: u32 = u32::MAX;

/// Each row holds from one minor version to another, both included.
#[rustfmt::skip]
const TABLE: &[(Role, u32, u32, &[ReleaseFact])] = &[
    (Etcd, FIRST, LAST, &[
        Flag("--name={name}"), Flag("--data-dir={home}/data"), Flag("--initial-cluster={peers}"),
        Flag("--listen-client-urls=https://127.0.0.1:{port}"), Flag("--advertise-client-urls=https://127.0.0.1:{port}"),
        Flag("--listen-peer-urls={peer}"), Flag("--initial-advertise-peer-urls={advertised-peer}"),
        Flag("--cert-file={cert}"), Flag("--key-file={key}"), Flag("--client-cert-auth=true"), Flag("--trusted-ca-file={etcd-ca}"),
        // The peer port serves the whole client API too, to any user of the host who can connect.
        Flag("--peer-cert-file={peer-cert}"), Flag("--peer-key-file={peer-key}"), Flag("--peer-client-cert-auth=true"), Flag("--peer-trusted-ca-file={etcd-ca}"),
        ReadyAt("/health"),
        // Go's idle threads spin, and wake each other.
        CrowdedVariable("GOMAXPROCS", "1"), CrowdedVariable("GOGC", "400"),
    ]),
    (Etcd, 5, LAST, &[CrowdedFlag("--unsafe-no-fsync")]),

    (Apiserver, FIRST, LAST, &[
        Flag("--bind-address=127.0.0.1"), Flag("--secure-port={port}"), Flag("--cert-dir={home}"),
        // It insists on an address beyond loopback, and only writes it down.
        Flag("--advertise-address={example-address}"), Flag("--service-cluster-ip-range=10.96.0.0/16"),
        Flag("--tls-cert-file={cert}"), Flag("--tls-private-key-file={key}"), Flag("--client-ca-file={ca}"),
        Flag("--etcd-servers={etcd}"), Flag("--etcd-cafile={etcd-ca}"), Flag("--etcd-certfile={etcd-cert}"), Flag("--etcd-keyfile={etcd-key}"),
        Flag("--allow-privileged=true"), Flag("--authorization-mode=Node,RBAC"), Flag("--service-account-key-file={token-public-key}"),
        FrontProxyFlag("--proxy-client-cert-file={front-proxy-cert}"), FrontProxyFlag("--proxy-client-key-file={front-proxy-key}"),
        FrontProxyFlag("--requestheader-client-ca-file={front-proxy-ca}"), FrontProxyFlag("--requestheader-username-headers=X-Remote-User"),
        FrontProxyFlag("--requestheader-group-headers=X-Remote-Group"), FrontProxyFlag("--requestheader-extra-headers-prefix=X-Remote-Extra-"),
        FrontProxyFlag("--requestheader-allowed-names=front-proxy-client"),
        // It can appear a moment after the server is ready.
        ReadyAt("/api/v1/namespaces/default"),
        CrowdedVariable("GOMAXPROCS", "1"), CrowdedVariable("GOGC", "200"),
    ]),
    (Apiserver, FIRST, 9, &[Flag("--admission-control=NamespaceLifecycle,NodeRestriction")]),
    // The second would refuse every pod until a controller-manager has made the default account.
    (Apiserver, 10, LAST, &[Flag("--enable-admission-plugins=NodeRestriction"), Flag("--disable-admission-plugins=ServiceAccount")]),
    // These spend much of their start on collecting garbage.
    (Apiserver, FIRST, 18, &[Variable("GOGC", "400")]),
    (Apiserver, FIRST, 15, &[ReadyAt("/healthz")]),
    (Apiserver, 16, LAST, &[ReadyAt("/readyz")]),
    (Apiserver, FIRST, 19, &[Flag("--insecure-port=0")]),
    (Apiserver, 20, LAST, &[Flag("--service-account-issuer=https://kubernetes.default.svc"), Flag("--service-account-signing-key-file={token-key}")]),
    (Apiserver, 13, 19, &[TokenFlag("--service-account-issuer=https://kubernetes.default.svc"), TokenFlag("--service-account-signing-key-file={token-key}")]),
    (Apiserver, 32, 32, &[ServesStreamingLists, HasStreamingListGate]),
    (Apiserver, 34, LAST, &[ServesStreamingLists, HasStreamingListGate]),

    (ControllerManager, FIRST, LAST, &[
        Flag("--kubeconfig={kubeconfig}"), Flag("--leader-elect=false"), Flag("--flex-volume-plugin-dir={home}/plugins"),
        Flag("--service-account-private-key-file={token-key}"), Flag("--root-ca-file={ca}"),
        Flag("--cluster-signing-cert-file={ca}"), Flag("--cluster-signing-key-file={ca-key}"),
        CrowdedVariable("GOGC", "400"),
    ]),
    (ControllerManager, FIRST, 21, &[Flag("--address=127.0.0.1"), Flag("--port=0")]),
    (ControllerManager, 10, LAST, &[Flag("--secure-port=0")]),
    (ControllerManager, 32, LAST, &[HasStreamingListGate]),

    (Scheduler, FIRST, LAST, &[Flag("--kubeconfig={kubeconfig}"), Flag("--leader-elect=false")]),
    (Scheduler, FIRST, 12, &[Flag("--address=127.0.0.1"), Flag("--port={port}")]),
    (Scheduler, 13, 21, &[Flag("--port=0")]),
    (Scheduler, 13, LAST, &[Flag("--secure-port=0")]),
    (Scheduler, 34, LAST, &[HasStreamingListGate]),

    (Node, FIRST, LAST, &[
        Flag("--kubeconfig={kubeconfig}"), Flag("--hostname-override={name}"), Flag("--node-ip={example-address}"),
        Flag("--container-runtime-endpoint=unix://{runtime}"),
        ReadyAt("/api/v1/nodes/{name}"),
    ]),
    (Node, FIRST, 9, &[
        Flag("--cloud-provider="), Flag("--cert-dir=/var/lib/kubelet/pki"), Flag("--protect-kernel-defaults=true"),
        Flag("--cgroups-per-qos=false"), Flag("--enforce-node-allocatable="), Flag("--fail-swap-on=false"),
        Flag("--make-iptables-util-chains=false"), Flag("--oom-score-adj=0"), Flag("--max-open-files=1024"),
        Flag("--eviction-hard="), Flag("--cadvisor-port=0"),
    ]),
    (Node, 10, LAST, &[
        Flag("--config={config}"),
        Setting("apiVersion", r#""kubelet.config.k8s.io/v1beta1""#), Setting("kind", r#""KubeletConfiguration""#),
        Setting("protectKernelDefaults", "true"), Setting("cgroupsPerQOS", "false"), Setting("enforceNodeAllocatable", "[]"),
        Setting("failSwapOn", "false"), Setting("makeIPTablesUtilChains", "false"), Setting("oomScoreAdj", "0"),
        Setting("maxOpenFiles", "1024"), Setting("evictionHard", r#"{"memory.available": "1Mi"}"#),
    ]),
    (Node, 14, LAST, &[ReadyAt("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}")]),
    (Node, FIRST, 18, &[Flag("--volume-plugin-dir=/var/lib/plugins"), NeedsCgroupsV1]),
    (Node, 19, LAST, &[Setting("volumePluginDir", r#""/var/lib/plugins""#)]),
    (Node, FIRST, 23, &[Flag("--container-runtime=remote")]),
    (Node, 22, LAST, &[Flag("--feature-gates=KubeletInUserNamespace=true")]),
    (Node, 25, LAST, &[Setting("localStorageCapacityIsolation", "false"), GetsOwnCgroups]),
    (Node, 34, LAST, &[HasStreamingListGate]),
];

pub fn facts(role: Role, version: Version) -> impl Iterator<Item = ReleaseFact> + Clone {
    let rows =
        TABLE.iter().filter(move |(of, first, last, _)| *of == role && (*first..=*last).contains(&version.series().1));
    rows.flat_map(|(.., facts)| facts.iter().copied())
}

/// Whether this apiserver serves consistent reads from its cache, for which it asks etcd how far a watch has come.
pub fn uses_progress_requests(kubernetes: Version) -> bool {
    kubernetes.series() >= (1, 31)
}

/// The apiserver's own test. Older releases can answer ahead of a watch's events, so it does not ask them.
pub fn answers_progress_requests(etcd: Version) -> bool {
    etcd >= FIRST_SUPPORTED_ETCD || (etcd.series() == (3, 4) && etcd >= Version::new(3, 4, 31))
}
