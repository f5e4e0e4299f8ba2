//! Stands in for cert-manager: it has its resources, and every Certificate is signed by the lab's CA for webhooks.

use std::convert::Infallible;
use std::time::Duration;

use serde_json::{Value, json};

use crate::lab::api::{Api, ApiError, DEFINITIONS, items, now, text, unless_refused};
use crate::lab::pki::Authority;

const GROUP: &str = "cert-manager.io";
const KINDS: [(&str, &str); 3] =
    [("Certificate", "Namespaced"), ("Issuer", "Namespaced"), ("ClusterIssuer", "Cluster")];
const RETRY_PAUSE: Duration = Duration::from_millis(200);

fn plural(kind: &str) -> String {
    kind.to_lowercase() + "s"
}

/// Returns once kubectl can find the resources.
pub async fn install(api: &Api) -> Result<(), ApiError> {
    for (kind, scope) in KINDS {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        let spec = json!({"group": GROUP, "scope": scope, "names": {"kind": kind, "plural": plural(kind)}, "versions": [version]});
        api.create(DEFINITIONS, &json!({"metadata": {"name": format!("{}.{GROUP}", plural(kind))}, "spec": spec}))
            .await?;
    }
    api.served_definitions().await.map(drop)
}

pub async fn follow(api: &Api, authority: &Authority) -> Infallible {
    let follow_kind = async |kind: &str| {
        let handle = async |object: &Value, is_gone| match is_gone {
            true => Ok(()),
            false => unless_refused(make_ready(api, authority, kind, object).await),
        };
        api.follow(&format!("/apis/{GROUP}/v1/{}", plural(kind)), handle).await
    };
    // For a lab whose apiserver starts late.
    while install(api).await.is_err() {
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    futures_util::future::select_all(KINDS.map(|(kind, _)| Box::pin(follow_kind(kind)))).await.0
}

async fn make_ready(api: &Api, authority: &Authority, kind: &str, object: &Value) -> Result<(), ApiError> {
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    if !object["status"]["conditions"].is_null() {
        return Ok(());
    }
    let namespace = metadata["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    if kind == "Certificate" {
        let names = items(&spec["dnsNames"]).chain(items(&spec["ipAddresses"])).map(|name| text(name).into());
        // A name that no certificate can hold leaves it unready, as with cert-manager.
        let Ok(serving) = authority.serving(names.collect()) else { return Ok(()) };
        let mut secret = serving.into_secret(text(&spec["secretName"]));
        secret["metadata"]["annotations"] = json!({"cert-manager.io/certificate-name": metadata["name"]});
        api.create(&format!("/api/v1{namespace}/secrets"), &secret).await?;
    }
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": now()});
    let path = format!("/apis/{GROUP}/v1{namespace}/{}/{}/status", plural(kind), text(&metadata["name"]));
    api.patch(&path, &json!({"status": {"conditions": [ready]}})).await.map(drop)
}
