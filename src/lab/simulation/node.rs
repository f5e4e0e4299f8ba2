//! The one node that simulated pods are on.

use std::convert::Infallible;
use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};

use crate::lab::api::{Api, ApiError, items, now, unless_refused};
use crate::lab::binaries::go_arch;

pub const NAME: &str = "simulated";
/// An apiserver dials this by itself for `exec`, so it must be nobody's name.
pub const HOSTNAME: &str = "simulated.invalid";
pub const PATH: &str = "/api/v1/nodes/simulated";
/// From a range that is reserved for examples.
pub const ADDRESS: &str = "192.0.2.250";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(10);

fn conditions() -> Value {
    json!([{"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": now(), "lastTransitionTime": now()}])
}

pub async fn register(api: &Api) -> Result<(), ApiError> {
    let room = json!({"cpu": "1k", "memory": "1Ti", "ephemeral-storage": "1Ti", "pods": "10k"});
    let labels = json!({"kubernetes.io/hostname": NAME, "kubernetes.io/os": "linux", "kubernetes.io/arch": go_arch()});
    let node = json!({
        "metadata": {"name": NAME, "labels": labels},
        "status": {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": ADDRESS}, {"type": "Hostname", "address": HOSTNAME}],
            "conditions": conditions(),
        },
    });
    api.create("/api/v1/nodes", &node).await.map(drop)
}

/// Keeps it Ready in the eyes of a controller-manager.
pub async fn follow(api: &Api, on_schedulable: impl AsyncFn() -> Result<(), ApiError>) -> Infallible {
    let handle = async |node: &Value, is_gone: bool| {
        if is_gone || node["metadata"]["name"] != NAME {
            return Ok(());
        }
        if !items(&node["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True") {
            unless_refused(post_status(api).await)?;
        }
        if node["spec"]["unschedulable"] == true { Ok(()) } else { on_schedulable().await }
    };
    let heartbeats = async {
        loop {
            // After a failure, the next one may get through.
            heartbeat(api).await.ok();
            tokio::time::sleep(HEARTBEAT_PERIOD).await;
        }
    };
    tokio::select! {
        never = api.follow("/api/v1/nodes", handle) => never,
        never = heartbeats => never,
    }
}

async fn post_status(api: &Api) -> Result<(), ApiError> {
    api.patch(&format!("{PATH}/status"), &json!({"status": {"conditions": conditions()}})).await.map(drop)
}

async fn heartbeat(api: &Api) -> Result<(), ApiError> {
    if api.get(PATH).await?.is_none() {
        register(api).await?;
    }
    let renewed = format!("{:.6}", jiff::Timestamp::now());
    let lease = json!({"metadata": {"name": NAME}, "spec": {"holderIdentity": NAME, "leaseDurationSeconds": 40, "renewTime": renewed}});
    match api.create(LEASES, &lease).await {
        Ok(None) => api.patch(&format!("{LEASES}/{NAME}"), &lease).await.map(drop),
        // Before 1.14 a node has no Lease.
        Err(error) if error.is(StatusCode::NOT_FOUND) => post_status(api).await,
        created => created.map(drop),
    }
}
