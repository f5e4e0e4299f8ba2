//! The probes that tell when a component is ready.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::Value;

use crate::proxy::HttpClient;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 4 << 20;

pub enum ReadinessProbe {
    /// The path answers 200. If that is a Node, it says that it is Ready.
    HttpGet(Arc<HttpClient>, String),
    /// The proxy has seen a call from it.
    Calls(Arc<AtomicU64>),
}

impl ReadinessProbe {
    pub fn reset(&self) {
        if let Self::Calls(count) = self {
            count.store(0, Ordering::Relaxed);
        }
    }

    /// The error says what is missing.
    pub async fn check(&self) -> Result<(), String> {
        match self {
            Self::Calls(count) if count.load(Ordering::Relaxed) > 0 => Ok(()),
            Self::Calls(_) => Err("it has not reported to the API".into()),
            Self::HttpGet(client, path) => {
                let checked = tokio::time::timeout(TIMEOUT, check_path(client, path)).await;
                checked.unwrap_or_else(|_| Err("no answer".into())).map_err(|cause| format!("{path}: {cause}"))
            }
        }
    }
}

async fn check_path(client: &HttpClient, path: &str) -> Result<(), String> {
    let mut answer = client.get(path).await?;
    if !answer.status.is_success() {
        return Err(format!("it answered {}", answer.status));
    }
    let object: Value = serde_json::from_slice(&answer.read_to_end(MAX_ANSWER_BYTES).await?).unwrap_or_default();
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let is_ready = object["kind"] != "Node" || conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
    if is_ready { Ok(()) } else { Err("its Node is not Ready".into()) }
}
