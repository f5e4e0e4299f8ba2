//! The Pod that a program stands for.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::error::PodError;
use crate::lab::api::{Api, ApiError, items, path_of, text};
use crate::lab::simulation::{NO_SCHEDULER, NODE_NAME, PodState, status_of_pod};
use crate::lab::spec::{NamespacedName, PodSource, as_host_name};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

#[derive(Clone)]
pub struct Manifest {
    pub pod: Value,
    pub container: Value,
    /// Otherwise it is made up from a service account, and is stored nowhere.
    pub is_from_deployment: bool,
    pub address: Ipv4Addr,
}

impl Manifest {
    pub async fn read(api: &Api, source: &PodSource, program: &str, address: Ipv4Addr) -> Result<Self, PodError> {
        let (pod, container) = match source {
            PodSource::ServiceAccount(NamespacedName { namespace, name }) => (
                json!({"metadata": {"namespace": namespace, "name": as_host_name(program)}, "spec": {"serviceAccountName": name}}),
                Value::Null,
            ),
            PodSource::Deployment { deployment, container } => {
                let path = format!("/apis/apps/v1/namespaces/{}/deployments/{}", deployment.namespace, deployment.name);
                let found = api
                    .get(&path)
                    .await?
                    .ok_or_else(|| PodError::Missing { kind: "Deployment", name: deployment.to_string() })?;
                let pod = pod_of(&found, &deployment.pod_name(program));
                let container = choose_container(&pod, container.as_deref())?;
                (pod, container)
            }
        };
        Ok(Self { pod, container, is_from_deployment: matches!(source, PodSource::Deployment { .. }), address })
    }

    pub fn namespace(&self) -> &str {
        text(&self.pod["metadata"]["namespace"])
    }

    pub fn name(&self) -> &str {
        text(&self.pod["metadata"]["name"])
    }

    pub fn service_account(&self) -> &str {
        self.pod["spec"]["serviceAccountName"].as_str().unwrap_or("default")
    }

    /// The path of a collection of the core group, in its namespace.
    pub fn collection(&self, resource: &str) -> String {
        format!("/api/v1/namespaces/{}/{resource}", self.namespace())
    }

    /// Stores the Pod as running, unless an earlier start has.
    pub async fn store(&mut self, api: &Api) -> Result<(), ApiError> {
        let path = path_of("pods", &self.pod);
        let stored = match api.get(&path).await? {
            Some(stored) => stored,
            None => api.create(&self.collection("pods"), &self.pod).await?.unwrap_or_default(),
        };
        if stored["status"]["phase"] == "Pending" {
            api.patch(
                &format!("{path}/status"),
                &json!({"status": status_of_pod(&stored, PodState::Ready, self.address)}),
            )
            .await?;
        }
        self.pod["metadata"]["uid"] = stored["metadata"]["uid"].clone();
        Ok(())
    }

    /// Without a Deployment it has no labels, and takes any Service of its namespace that has a selector.
    pub fn is_selected_by(&self, service: &Value) -> bool {
        let has_label = |(key, value): (&String, &Value)| self.pod["metadata"]["labels"][key] == *value;
        let selector = service["spec"]["selector"].as_object().filter(|selector| !selector.is_empty());
        service["metadata"]["namespace"] == self.namespace()
            && selector.is_some_and(|selector| !self.is_from_deployment || selector.iter().all(has_label))
    }

    /// For a Service's `targetPort`, which can be a name.
    pub fn port(&self, target: &Value) -> Option<u16> {
        let mut declared = items(&self.pod["spec"]["containers"]).flat_map(|container| items(&container["ports"]));
        let number =
            target.as_u64().or_else(|| declared.find(|port| port["name"] == *target)?["containerPort"].as_u64());
        number?.try_into().ok()
    }

    /// As far as its container and the Services that select it say.
    pub fn listens_on(&self, port: u16, services: &[Value]) -> bool {
        let declared = items(&self.container["ports"]).map(|it| &it["containerPort"]);
        let targets = services.iter().flat_map(|service| items(&service["spec"]["ports"])).map(|it| &it["targetPort"]);
        declared.chain(targets).any(|number| *number == port)
    }

    /// A field of the downward API.
    pub fn field(&self, path: &str) -> Result<String, PodError> {
        let metadata = &self.pod["metadata"];
        let entry = |map: &str| {
            Some(text(&metadata[map][path.strip_prefix(&format!("metadata.{map}['"))?.strip_suffix("']")?]))
        };
        let all = |map: &str| {
            let lines = metadata[map].as_object().into_iter().flatten().map(|(key, value)| format!("{key}={value}"));
            lines.collect::<Vec<_>>().join("\n")
        };
        Ok(match path {
            "metadata.name" => self.name().into(),
            "metadata.namespace" => self.namespace().into(),
            "metadata.uid" => text(&metadata["uid"]).into(),
            "metadata.labels" => all("labels"),
            "metadata.annotations" => all("annotations"),
            "spec.nodeName" => NODE_NAME.into(),
            "spec.serviceAccountName" => self.service_account().into(),
            "status.podIP" | "status.podIPs" | "status.hostIP" | "status.hostIPs" => self.address.to_string(),
            _ => entry("labels")
                .or_else(|| entry("annotations"))
                .ok_or_else(|| PodError::Unsupported(format!("the field `{path}`")))?
                .into(),
        })
    }
}

/// It has no `pod-template-hash`, so no ReplicaSet counts it. It has no node, since a drain could not end the program.
fn pod_of(deployment: &Value, name: &str) -> Value {
    let metadata = &deployment["metadata"];
    let mut pod = deployment["spec"]["template"].clone();
    pod["metadata"]["namespace"] = metadata["namespace"].clone();
    pod["metadata"]["name"] = name.into();
    pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": metadata["name"], "uid": metadata["uid"], "controller": true}]);
    pod["spec"]["schedulerName"] = NO_SCHEDULER.into();
    pod["spec"]["nodeName"] = Value::Null;
    pod
}

fn choose_container(pod: &Value, wanted: Option<&str>) -> Result<Value, PodError> {
    let containers = || items(&pod["spec"]["containers"]);
    let named = |name: &str| containers().find(|container| container["name"] == name);
    let found = match wanted {
        Some(name) => named(name),
        // kubebuilder used to put a sidecar before its `manager`.
        None => {
            named(text(&pod["metadata"]["annotations"][DEFAULT_CONTAINER])).or(named("manager")).or(containers().next())
        }
    };
    let known = || containers().map(|container| text(&container["name"]).into()).collect();
    found.cloned().ok_or_else(|| PodError::NoContainer { name: wanted.unwrap_or_default().into(), known: known() })
}
