//! Stands in for the scheduler and the kubelets: it reports that pods run, and runs nothing.

use std::io::{BufRead, BufReader, Read};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use ureq::Agent;

const RETRY_PAUSE: Duration = Duration::from_millis(200);
const LARGEST_LIST: u64 = 256 << 20;
const LARGEST_EVENT: u64 = 16 << 20;

/// Its thread ends with the apiserver's watch, once this is dropped.
pub struct PodSimulator(Arc<AtomicBool>);

impl PodSimulator {
    /// `servers` are the apiservers' own URLs.
    pub fn start(agent: Agent, servers: Vec<String>) -> std::io::Result<Self> {
        let is_over = Arc::new(AtomicBool::new(false));
        let simulator = Self(is_over.clone());
        std::thread::Builder::new().name("pods".into()).spawn(move || {
            for server in servers.iter().cycle().take_while(|_| !is_over.load(Ordering::Relaxed)) {
                // Whatever went wrong, a new list shows what is left to do.
                follow(&agent, server).ok();
                std::thread::sleep(RETRY_PAUSE);
            }
        })?;
        Ok(simulator)
    }
}

impl Drop for PodSimulator {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn follow(agent: &Agent, server: &str) -> Result<(), ureq::Error> {
    let list = agent
        .get(format!("{server}/api/v1/pods"))
        .call()?
        .into_body()
        .with_config()
        .limit(LARGEST_LIST)
        .read_to_vec()?;
    let list: Value = serde_json::from_slice(&list).unwrap_or_default();
    list["items"].as_array().into_iter().flatten().try_for_each(|pod| advance(agent, server, pod))?;
    let watch = format!("{server}/api/v1/pods?watch=1&resourceVersion={}", text(&list["metadata"]["resourceVersion"]));
    let watch = agent.get(watch).config().timeout_global(None).build().call()?;
    let mut events = BufReader::new(watch.into_body().into_reader());
    let mut line = Vec::new();
    while events.by_ref().take(LARGEST_EVENT).read_until(b'\n', &mut line)? > 0 {
        let event: Value = serde_json::from_slice(&std::mem::take(&mut line)).unwrap_or_default();
        if matches!(text(&event["type"]), "ADDED" | "MODIFIED") {
            advance(agent, server, &event["object"])?;
        }
    }
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Takes the pod one step further. Each write names what it saw, so that a newer pod of that name is left alone.
fn advance(agent: &Agent, server: &str, pod: &Value) -> Result<(), ureq::Error> {
    let metadata = &pod["metadata"];
    let url = format!("{server}/api/v1/namespaces/{}/pods/{}", text(&metadata["namespace"]), text(&metadata["name"]));
    let is_gated = pod["spec"]["schedulingGates"].as_array().is_some_and(|gates| !gates.is_empty());
    let report = |has_ended| {
        let patch =
            json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status(pod, has_ended)});
        agent.patch(format!("{url}/status")).content_type("application/merge-patch+json").send(patch.to_string())
    };
    let sent = match (text(&pod["status"]["phase"]), metadata["deletionTimestamp"].is_string()) {
        ("Pending", false) if !is_gated => report(false),
        ("Running", is_leaving) if is_leaving || pod["spec"]["restartPolicy"] != "Always" => report(true),
        (_, true) if metadata["deletionGracePeriodSeconds"] != 0 => {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
            agent.delete(url).force_send_body().content_type("application/json").send(options.to_string())
        }
        _ => return Ok(()),
    };
    match sent {
        // An event is on its way, or no write will ever do.
        Ok(_) | Err(ureq::Error::StatusCode(400..429)) => Ok(()),
        Err(error) => Err(error),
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
