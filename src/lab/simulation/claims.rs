//! Stands in for a storage provisioner: each claim gets a volume of its own, with nothing behind it.

use std::convert::Infallible;

use http::Method;
use serde_json::{Value, json};

use crate::lab::api::{Api, ApiError, path_of, text, unless_refused};

const VOLUMES: &str = "/api/v1/persistentvolumes";

pub async fn follow(api: &Api) -> Infallible {
    let handle = async |claim: &Value, is_gone| unless_refused(provision(api, claim, is_gone).await);
    api.follow("/api/v1/persistentvolumeclaims", handle).await
}

async fn provision(api: &Api, claim: &Value, is_gone: bool) -> Result<(), ApiError> {
    let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
    let name = format!("pvc-{}", text(&metadata["uid"]));
    let volume_path = format!("{VOLUMES}/{name}");
    let wants_existing_volume = spec["storageClassName"] == "" || !spec["selector"].is_null();
    if wants_existing_volume || spec["volumeName"].as_str().is_some_and(|bound| bound != name) {
        return Ok(());
    }
    if is_gone {
        return api.send(Method::DELETE, &volume_path, &Value::Null).await.map(drop);
    }
    let capacity = json!({"storage": spec["resources"]["requests"]["storage"]});
    let is_done = claim["status"]["phase"] == "Bound" && claim["status"]["capacity"] == capacity;
    if is_done || metadata["deletionTimestamp"].is_string() {
        return Ok(());
    }
    let volume = json!({
        "metadata": {"name": name},
        "spec": {
            "capacity": capacity,
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "storageClassName": spec["storageClassName"],
            "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]},
            "hostPath": {"path": "/nonexistent"},
        },
    });
    if api.create(VOLUMES, &volume).await?.is_none() {
        // The claim has grown.
        api.patch(&volume_path, &json!({"spec": {"capacity": capacity}})).await?;
    }
    // A controller-manager would do the rest too, but a lab need not have one.
    api.patch(&format!("{volume_path}/status"), &json!({"status": {"phase": "Bound"}})).await?;
    let annotations = json!({"pv.kubernetes.io/bind-completed": "yes", "pv.kubernetes.io/bound-by-controller": "yes"});
    let path = path_of("persistentvolumeclaims", claim);
    api.patch(
        &path,
        &json!({"metadata": {"uid": metadata["uid"], "annotations": annotations}, "spec": {"volumeName": name}}),
    )
    .await?;
    let status = json!({"phase": "Bound", "accessModes": spec["accessModes"], "capacity": capacity});
    api.patch(&format!("{path}/status"), &json!({"metadata": {"uid": metadata["uid"]}, "status": status}))
        .await
        .map(drop)
}
