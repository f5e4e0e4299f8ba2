//! Gives a program's webhooks the serving certificate that cert-manager or OLM would.
//!
//! The apiservers trust its CA wherever a webhook names no `caBundle`.

use serde_json::{Value, json};

use super::data::{Reference, SECRET};
use super::error::PodError;
use super::manifest::Manifest;
use super::sandbox::Mount;
use super::volumes::{Volumes, mounted};
use crate::lab::api::{Api, ApiError, DEFINITIONS, items, text};
use crate::lab::pki::Authority;

/// Where controller-runtime looks unless it is told otherwise.
const DEFAULT_FOLDER: &str = "/tmp/k8s-webhook-server/serving-certs";
/// A newline, which older scaffolds put where a `caBundle` is to be injected.
const PLACEHOLDER: &str = "Cg==";
const CONFIGURATIONS: [&str; 2] = [
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
];

/// Stores it in each Secret for a certificate that the pod mounts and nobody has made. Returns the default folder, unless
/// the pod has a volume there.
pub async fn provide(
    volumes: &Volumes,
    authority: &Authority,
    manifest: &Manifest,
    services: &[Value],
) -> Result<Option<Mount>, PodError> {
    let api = &volumes.api;
    let hosts =
        services.iter().map(|service| format!("{}.{}.svc", text(&service["metadata"]["name"]), manifest.namespace()));
    let names: Vec<String> = hosts.flat_map(|host| [format!("{host}.cluster.local"), host]).collect();
    let issue = || authority.serving(names.clone()).map_err(|error| PodError::Certificate(error.to_string()));
    for (mount, volume) in mounted(manifest) {
        let Some(settings) = volume.get("secret") else { continue };
        let secret = Reference { kind: SECRET, settings };
        let is_for_tls = |name: &str| name.contains("cert") || name.contains("tls");
        if !secret.is_optional() && (is_for_tls(secret.name()) || is_for_tls(text(&mount["mountPath"]))) {
            api.create(&manifest.collection("secrets"), &issue()?.into_secret(secret.name())).await?;
        }
    }
    if mounted(manifest).any(|(mount, _)| text(&mount["mountPath"]).trim_end_matches('/') == DEFAULT_FOLDER) {
        return Ok(None);
    }
    volumes.write_folder("serving.certs", DEFAULT_FOLDER, issue()?.0.map(|(name, pem)| (name, pem.into()))).map(Some)
}

pub async fn remove_placeholders(api: &Api, definitions: &[Value]) -> Result<(), ApiError> {
    let has_placeholder = |webhook: &Value| webhook["clientConfig"]["caBundle"] == PLACEHOLDER;
    let path = |collection: &str, object: &Value| format!("{collection}/{}", text(&object["metadata"]["name"]));
    for collection in CONFIGURATIONS {
        for mut configuration in
            api.list(collection).await?.into_iter().filter(|it| items(&it["webhooks"]).any(has_placeholder))
        {
            let webhooks = configuration["webhooks"].as_array_mut().into_iter().flatten();
            webhooks
                .filter(|webhook| has_placeholder(webhook))
                .for_each(|webhook| webhook["clientConfig"]["caBundle"] = Value::Null);
            api.patch(&path(collection, &configuration), &json!({"webhooks": configuration["webhooks"]})).await?;
        }
    }
    for definition in definitions.iter().filter(|it| has_placeholder(&it["spec"]["conversion"]["webhook"])) {
        let patch = json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": null}}}}});
        api.patch(&path(DEFINITIONS, definition), &patch).await?;
    }
    Ok(())
}
