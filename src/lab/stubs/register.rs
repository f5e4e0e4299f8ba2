//! Tells the apiservers about the lab's webhooks and extension API servers, and waits until they act on it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{NAMESPACE, host_of};
use crate::lab::api::{API_SERVICES, Api, ApiError, items};
use crate::lab::spec::{LabSpec, StubApi, StubWebhook};

const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const PROBE: &str = "probe.kubefault.example.com";
const TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(25);

pub async fn register(spec: &LabSpec, api: &Api) -> Result<(), ApiError> {
    for stub in &spec.aggregated_apis {
        register_api(stub, api).await?;
    }
    for webhook in spec.webhooks.iter().filter(|webhook| !webhook.resources.is_empty()) {
        register_webhook(webhook, api).await?;
    }
    Ok(())
}

async fn until(name: &str, holds: impl AsyncFn() -> bool) -> Result<(), ApiError> {
    let deadline = Instant::now() + TIMEOUT;
    while !holds().await {
        if Instant::now() > deadline {
            return Err(ApiError::NotInEffect(name.into()));
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    Ok(())
}

/// An `ExternalName` needs no endpoints.
async fn register_api(StubApi { name, group, version, .. }: &StubApi, api: &Api) -> Result<(), ApiError> {
    let service = json!({"metadata": {"name": name}, "spec": {"type": "ExternalName", "externalName": host_of(name)}});
    api.create(&format!("/api/v1/namespaces/{NAMESPACE}/services"), &service).await?;
    let spec = json!({
        "group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": NAMESPACE, "name": name},
    });
    api.create(API_SERVICES, &json!({"metadata": {"name": format!("{version}.{group}")}, "spec": spec})).await?;
    let is_served = async || {
        let groups = api.get("/apis").await.ok().flatten().unwrap_or_default();
        items(&groups["groups"]).any(|listed| listed["name"] == *group)
            && api.get(&format!("/apis/{group}/{version}")).await.is_ok_and(|found| found.is_some())
    };
    until(name, is_served).await
}

fn webhook(name: &str, resources: Value, client_config: Value) -> Value {
    json!({
        "name": name, "clientConfig": client_config, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": resources}],
    })
}

/// No status says when a configuration is in force. So it begins with a second webhook, which fails for one object.
async fn register_webhook(stub: &StubWebhook, api: &Api) -> Result<(), ApiError> {
    let StubWebhook { name, resources, failure_policy, timeout } = stub;
    let service = json!({"service": {"namespace": NAMESPACE, "name": name}});
    let mut own = webhook(&format!("{name}.example.com"), json!(resources), service);
    own["failurePolicy"] = json!(failure_policy);
    own["timeoutSeconds"] = json!(timeout.map(|timeout| timeout.as_secs()));
    let mut probe = webhook(PROBE, json!(["configmaps"]), json!({"url": "https://127.0.0.1:0"}));
    probe["objectSelector"] = json!({"matchLabels": {PROBE: name}});
    let configuration = json!({"metadata": {"name": name}, "webhooks": [own, probe]});
    if api.create(CONFIGURATIONS, &configuration).await?.is_none() {
        return Ok(());
    }
    let dry_run = format!("/api/v1/namespaces/{NAMESPACE}/configmaps?dryRun=All");
    let object = json!({"metadata": {"name": PROBE, "labels": {PROBE: name}}});
    until(name, async || api.create(&dry_run, &object).await.is_err_and(|error| error.to_string().contains(PROBE)))
        .await?;
    api.patch(&format!("{CONFIGURATIONS}/{name}"), &json!({"webhooks": [own]})).await.map(drop)
}
