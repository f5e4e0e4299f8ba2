//! What a kubelet would report of a pod.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::node;
use crate::lab::api::{items, now};
use crate::rules::model::words;

words! {
    pub enum PodState { Ready = "ready", Unready = "unready", Failed = "failed", Succeeded = "succeeded" }
}

/// As a merge patch. The pod gets the address unless it has one.
pub fn status_of_pod(pod: &Value, state: PodState, address: Ipv4Addr) -> Value {
    let now = now();
    let containers = |key: &str, state: PodState| -> Value {
        let ended = |code, reason| json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": now, "finishedAt": now}});
        let details = match state {
            PodState::Ready | PodState::Unready => json!({"running": {"startedAt": now}}),
            PodState::Failed => ended(1, "Error"),
            PodState::Succeeded => ended(0, "Completed"),
        };
        let of = |container: &Value| {
            json!({"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0,
                "ready": state == PodState::Ready, "state": details})
        };
        items(&pod["spec"][key]).map(of).collect()
    };
    let condition = |(kind, holds): (&str, bool)| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now});
    let is_ready = state == PodState::Ready;
    let conditions =
        [("PodScheduled", true), ("Initialized", true), ("ContainersReady", is_ready), ("Ready", is_ready)];
    let mut status = json!({
        "phase": match state {
            PodState::Ready | PodState::Unready => "Running",
            PodState::Failed => "Failed",
            PodState::Succeeded => "Succeeded",
        },
        "conditions": conditions.map(condition),
        "initContainerStatuses": containers("initContainers", PodState::Succeeded),
        "containerStatuses": containers("containers", state),
    });
    if pod["status"]["podIP"].is_null() {
        status["podIP"] = address.to_string().into();
        status["hostIP"] = node::ADDRESS.into();
        status["startTime"] = now.into();
    }
    status
}
