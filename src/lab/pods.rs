//! Stands in for the scheduler and the kubelets: it reports that pods run, and runs nothing.

use std::net::Ipv4Addr;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::proxy::{HttpClient, Thread};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_LIST_BYTES: usize = 256 << 20;
const MAX_EVENT_BYTES: usize = 16 << 20;

/// It runs until it is dropped.
pub struct PodSimulator {
    _thread: Thread,
}

impl PodSimulator {
    /// With a client for each apiserver.
    pub fn start(servers: Vec<HttpClient>) -> std::io::Result<Self> {
        let thread = Thread::spawn("pods", move || async move {
            for server in servers.iter().cycle() {
                // Whatever went wrong, a new list shows what is left to do.
                follow(server).await.ok();
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        })?;
        Ok(Self { _thread: thread })
    }
}

async fn in_time<T>(request: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(|error| error.to_string())?
}

async fn follow(server: &HttpClient) -> Result<(), String> {
    let list = in_time(async { server.get("/api/v1/pods").await?.read_to_end(MAX_LIST_BYTES).await }).await?;
    let list: Value = serde_json::from_slice(&list).unwrap_or_default();
    for pod in list["items"].as_array().ok_or("the answer is no list")? {
        advance(server, pod).await?;
    }
    let watch = format!("/api/v1/pods?watch=1&resourceVersion={}", text(&list["metadata"]["resourceVersion"]));
    let mut events = in_time(server.get(&watch)).await?;
    while let Some(line) = events.read_line(MAX_EVENT_BYTES).await? {
        let event: Value = serde_json::from_slice(&line).unwrap_or_default();
        if matches!(text(&event["type"]), "ADDED" | "MODIFIED") {
            advance(server, &event["object"]).await?;
        }
    }
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Takes the pod one step further. Each write names what it saw, so that a newer pod of that name is left alone.
async fn advance(server: &HttpClient, pod: &Value) -> Result<(), String> {
    let metadata = &pod["metadata"];
    let path = format!("/api/v1/namespaces/{}/pods/{}", text(&metadata["namespace"]), text(&metadata["name"]));
    let is_gated = pod["spec"]["schedulingGates"].as_array().is_some_and(|gates| !gates.is_empty());
    let report = |has_ended| {
        let patch =
            json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status(pod, has_ended)});
        (Method::PATCH, format!("{path}/status"), "application/merge-patch+json", patch)
    };
    let (method, path, content_type, body) =
        match (text(&pod["status"]["phase"]), metadata["deletionTimestamp"].is_string()) {
            ("Pending", false) if !is_gated => report(false),
            ("Running", is_leaving) if is_leaving || pod["spec"]["restartPolicy"] != "Always" => report(true),
            (_, true) if metadata["deletionGracePeriodSeconds"] != 0 => {
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
                (Method::DELETE, path, "application/json", options)
            }
            _ => return Ok(()),
        };
    let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
    let request = request.body(body.to_string().into()).map_err(|error| error.to_string())?;
    match in_time(server.send(request)).await?.status.as_u16() {
        // After a refusal, an event is on its way, or no write will ever do.
        ..429 => Ok(()),
        status => Err(format!("it answered {status}")),
    }
}

fn status(pod: &Value, has_ended: bool) -> Value {
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let containers = |key: &str, has_ended: bool| -> Value {
        let state = match has_ended {
            true => json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}}),
            false => json!({"running": {"startedAt": now}}),
        };
        let of = |container: &Value| {
            json!({"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0,
                "ready": !has_ended, "state": state})
        };
        pod["spec"][key].as_array().into_iter().flatten().map(of).collect()
    };
    let condition = |(kind, holds): (&str, bool)| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now});
    let conditions =
        [("PodScheduled", true), ("Initialized", true), ("ContainersReady", !has_ended), ("Ready", !has_ended)];
    let mut status = json!({
        "phase": if has_ended { "Succeeded" } else { "Running" },
        "conditions": conditions.map(condition),
        "initContainerStatuses": containers("initContainers", true),
        "containerStatuses": containers("containers", has_ended),
    });
    if !has_ended {
        // No two pods are written at the same revision. The range is reserved for benchmarks, and leads nowhere.
        let revision: u32 = text(&pod["metadata"]["resourceVersion"]).parse().unwrap_or_default();
        status["podIP"] =
            Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() | revision & 0x1ffff).to_string().into();
        status["startTime"] = now.into();
    }
    status
}
