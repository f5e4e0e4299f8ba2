//! The ready-made plans and the incidents of `faults/`, and the quickstart, built into the binary.

use crate::rules::document::{Invalid, Source};

pub struct BuiltIn {
    pub name: &'static str,
    pub text: &'static str,
}

impl BuiltIn {
    pub fn source(&self) -> Result<Source, Invalid> {
        Source::from_bytes(self.name, self.text.as_bytes())
    }
}

macro_rules! entries {
    ($folder:literal: $($name:literal)*) => {
        &[$(BuiltIn { name: $name, text: include_str!(concat!("../../", $folder, $name, ".yaml")) }),*]
    };
}

pub const PLANS: &[BuiltIn] = entries!("faults/":
    "ambiguous-writes" "broken-lists" "compaction-storm" "conflict-storm" "forgetful-balancer" "full-database"
    "isolated-leader" "lagging-follower" "lagging-member" "lagging-watch" "leader-election" "lost-quorum"
    "overloaded-apiserver" "partitioned-members" "partitioned-node" "rolling-apiserver-restart" "slow-disk"
);

/// What `matrix` runs when it is given no plan.
pub const MATRIX: &[BuiltIn] = entries!("faults/matrix/":
    "slow-calls" "throttled-calls" "failed-reads" "failed-writes" "lost-replies" "write-conflicts" "stale-reads"
    "brief-outage" "closed-watches" "expired-watches" "late-events"
);

pub const INCIDENTS: &[BuiltIn] = entries!("faults/incidents/":
    "already-exists-after-timeout" "api-resources-fails" "apiserver-dies-at-start" "compaction-fails-when-full"
    "continue-token-expires" "conversion-stalls-garbage-collector" "deleted-pod-stays-cached"
    "goaway-logged-as-error" "healthz-fails-on-slow-etcd" "helm-stuck-pending" "javascript-informer-spins"
    "kopf-watch-goes-silent" "kr8s-takes-error-for-object" "kubeadm-gives-up-on-configmap" "kubectl-watch-exits"
    "kubelet-stops-posting-status" "leader-changed-reaches-client" "leader-election-lost" "mark-master-timeout"
    "namespace-stuck-terminating" "node-update-conflict" "relist-stuck-on-future-version"
    "resource-version-regressed" "returning-member-deposes-leader" "silent-etcd-member"
    "stale-cache-after-etcd-restart" "stalled-lease-watch" "two-leaders" "watch-hangs-without-leader"
    "webhook-costs-leadership"
);

pub const EXAMPLES: &[BuiltIn] = entries!("examples/": "quickstart");

pub fn all() -> impl Iterator<Item = &'static BuiltIn> {
    PLANS.iter().chain(MATRIX).chain(INCIDENTS).chain(EXAMPLES)
}

pub fn find(name: &str) -> Option<&'static BuiltIn> {
    all().find(|entry| entry.name == name)
}
