//! Stands in for the scheduler and the kubelet.

use std::convert::Infallible;
use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::node;
use super::pod_status::{PodState, status_of_pod};
use crate::lab::api::{Api, ApiError, items, path_of, text, unless_refused};
use crate::rules::plan::Pattern;

/// The `schedulerName` of a program's own pod, which is reported on by whoever runs the program.
pub const NO_SCHEDULER: &str = "kubefault-program";
/// How long containers take to exit after SIGTERM. It is short enough for a `settle` of a second not to miss the end.
const TERMINATION_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct PodSelector {
    pub namespace: Pattern,
    pub name: Pattern,
}

impl PodSelector {
    fn includes(&self, pod: &Value) -> bool {
        let metadata = &pod["metadata"];
        self.namespace.matches(text(&metadata["namespace"])) && self.name.matches(text(&metadata["name"]))
    }
}

impl fmt::Display for PodSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace.as_str(), self.name.as_str())
    }
}

#[derive(Clone)]
pub struct PodSimulator {
    api: Api,
    /// How the next pod that each selects is to start.
    awaited: Arc<Mutex<Vec<(PodSelector, PodState)>>>,
    /// The same for all others. The last that selects a pod counts.
    lasting: Arc<Mutex<Vec<(PodSelector, PodState)>>>,
}

fn is_leaving(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

impl PodSimulator {
    pub(super) fn new(api: Api) -> Self {
        Self { api, awaited: Arc::default(), lasting: Arc::default() }
    }

    /// Returns how many running pods it has put into that state.
    pub async fn set(&self, selector: &PodSelector, state: PodState) -> Result<usize, ApiError> {
        let mut pods = self.api.list("/api/v1/pods?fieldSelector=status.phase%3DRunning").await?;
        pods.retain(|pod| selector.includes(pod) && !is_leaving(pod) && pod["spec"]["schedulerName"] != NO_SCHEDULER);
        for pod in &pods {
            self.report(pod, state, "uid").await?;
        }
        Ok(pods.len())
    }

    pub fn set_next(&self, selector: &PodSelector, state: PodState) {
        self.awaited.lock().push((selector.clone(), state));
    }

    pub fn set_all_later(&self, selector: &PodSelector, state: PodState) {
        self.set_next(selector, state);
        self.lasting.lock().push((selector.clone(), state));
    }

    /// One that was given to [`Self::set_next`], and has had no pod.
    pub fn still_awaited(&self) -> Option<PodSelector> {
        self.awaited.lock().first().map(|(selector, _)| selector.clone())
    }

    pub(super) async fn follow(&self) -> Infallible {
        let handle =
            async |pod: &Value, is_gone| if is_gone { Ok(()) } else { unless_refused(self.advance(pod).await) };
        self.api.follow("/api/v1/pods", handle).await
    }

    pub(super) async fn schedule_waiting(&self) -> Result<(), ApiError> {
        for pod in self.api.list("/api/v1/pods?fieldSelector=spec.nodeName%3D").await? {
            unless_refused(self.schedule(&pod).await)?;
        }
        Ok(())
    }

    /// Takes the pod one step further. Each write names what it saw, so that a newer pod of that name is left alone.
    async fn advance(&self, pod: &Value) -> Result<(), ApiError> {
        let is_ready = items(&pod["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True");
        match (text(&pod["status"]["phase"]), is_leaving(pod)) {
            ("Pending", false) if pod["spec"]["nodeName"].is_null() => self.schedule(pod).await,
            ("Pending", false) if pod["spec"]["schedulerName"] != NO_SCHEDULER => self.start(pod).await,
            ("Running", false) if is_ready && pod["spec"]["restartPolicy"] != "Always" => {
                self.report(pod, PodState::Succeeded, "resourceVersion").await
            }
            ("Running", true) => {
                tokio::task::spawn_local(self.clone().terminate(pod.clone()));
                Ok(())
            }
            (_, true) if pod["metadata"]["deletionGracePeriodSeconds"] != 0 => {
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
                self.api.send(Method::DELETE, &path_of("pods", pod), &options).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    async fn schedule(&self, pod: &Value) -> Result<(), ApiError> {
        let spec = &pod["spec"];
        if is_leaving(pod) || items(&spec["schedulingGates"]).next().is_some() || spec["schedulerName"] == NO_SCHEDULER
        {
            return Ok(());
        }
        let tolerates_cordon = items(&spec["tolerations"]).any(|it| it["key"] == "node.kubernetes.io/unschedulable");
        let node = self.api.get(node::PATH).await?;
        if node.is_none_or(|node| node["spec"]["unschedulable"] == true && !tolerates_cordon) {
            return Ok(());
        }
        let metadata = json!({"name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
        let binding = json!({"metadata": metadata, "target": {"kind": "Node", "name": node::NAME}});
        self.api.create(&format!("{}/binding", path_of("pods", pod)), &binding).await.map(drop)
    }

    async fn start(&self, pod: &Value) -> Result<(), ApiError> {
        let awaited = self
            .awaited
            .lock()
            .iter()
            .enumerate()
            .find(|(_, (selector, _))| selector.includes(pod))
            .map(|(index, (_, state))| (index, *state));
        let lasting = self.lasting.lock().iter().rfind(|(selector, _)| selector.includes(pod)).map(|(_, state)| *state);
        let state = awaited.map(|(_, state)| state).or(lasting).unwrap_or(PodState::Ready);
        self.report(pod, state, "resourceVersion").await?;
        // Others only add to the list, so the place is still right.
        awaited.inspect(|(index, _)| drop(self.awaited.lock().remove(*index)));
        Ok(())
    }

    async fn terminate(self, pod: Value) {
        tokio::time::sleep(TERMINATION_TIME).await;
        while unless_refused(self.report(&pod, PodState::Succeeded, "uid").await).is_err() {
            tokio::time::sleep(TERMINATION_TIME).await;
        }
    }

    /// Only if that field of its metadata is still the same.
    async fn report(&self, pod: &Value, state: PodState, precondition: &str) -> Result<(), ApiError> {
        // No two pods are written at the same revision. The range is reserved for benchmarks, and leads nowhere.
        let revision: u32 = text(&pod["metadata"]["resourceVersion"]).parse().unwrap_or_default();
        let address = Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() | revision & 0x1ffff);
        let patch = json!({"metadata": {precondition: pod["metadata"][precondition]}, "status": status_of_pod(pod, state, address)});
        self.api.patch(&format!("{}/status", path_of("pods", pod)), &patch).await.map(drop)
    }
}
