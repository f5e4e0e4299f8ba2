//! The lab's own calls to its apiservers, in JSON. They bypass the proxy.

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use serde_json::Value;
use tokio::time::Instant;

use crate::proxy::{Answer, Connection, HttpClient};

pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const JSON: &str = "application/json";
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const DISCOVERY_PAUSE: Duration = Duration::from_millis(25);
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_LIST_BYTES: usize = 256 << 20;
const MAX_EVENT_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("no apiserver answers: {0}")]
    Unreachable(String),
    #[error("{message}")]
    Refused { status: StatusCode, message: String },
    #[error("the apiserver has stored `{0}`, and does not call it")]
    NotInEffect(String),
}

impl ApiError {
    pub fn is(&self, code: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == code)
    }
}

/// For a write that is made in answer to an event: after a refusal, another is on its way, or no write will ever do.
pub fn unless_refused<T>(written: Result<T, ApiError>) -> Result<(), ApiError> {
    match written {
        Err(ApiError::Refused { status, .. }) if status < StatusCode::TOO_MANY_REQUESTS => Ok(()),
        other => other.map(drop),
    }
}

/// With a client for each apiserver. The first that answers is taken.
#[derive(Clone)]
pub struct Api(Arc<[HttpClient]>);

thread_local! {
    /// The last one that this thread has used, with the client that made it. A handshake costs more than most calls.
    static IDLE_CONNECTION: RefCell<Option<(Weak<[HttpClient]>, Connection)>> = const { RefCell::new(None) };
}

/// Empty for anything but a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Nothing for anything but a list.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Of an object of the core group.
pub fn path_of(resource: &str, object: &Value) -> String {
    let metadata = &object["metadata"];
    format!("/api/v1/namespaces/{}/{resource}/{}", text(&metadata["namespace"]), text(&metadata["name"]))
}

/// As the API writes a time.
pub fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

impl Api {
    pub fn new(servers: Vec<HttpClient>) -> Self {
        Self(servers.into())
    }

    async fn open(&self, method: &Method, path: &str, body: &Value, accept: &str) -> Result<Answer, ApiError> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request =
            Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type).header(ACCEPT, accept);
        let request: Request<_> =
            request.body(body.into()).map_err(|error| ApiError::Unreachable(error.to_string()))?;
        // Its server may have closed it, or ended, since.
        if let Some((_, idle)) = IDLE_CONNECTION.take().filter(|(api, _)| api.ptr_eq(&Arc::downgrade(&self.0)))
            && let Ok(answer) = in_time(idle.send(request.clone())).await
        {
            return Ok(answer);
        }
        let mut failure = "the lab has none".to_owned();
        for server in self.0.iter() {
            match in_time(server.send(request.clone())).await {
                Ok(answer) => return Ok(answer),
                Err(cause) => failure = cause,
            }
        }
        Err(ApiError::Unreachable(failure))
    }

    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        self.send_accepting(method, path, body, JSON).await
    }

    async fn send_accepting(&self, method: Method, path: &str, body: &Value, accept: &str) -> Result<Value, ApiError> {
        let mut answer = self.open(&method, path, body, accept).await?;
        let bytes = in_time(answer.read_to_end(MAX_LIST_BYTES)).await.map_err(ApiError::Unreachable)?;
        let object: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let Answer { status, connection, .. } = answer;
        IDLE_CONNECTION.set(Some((Arc::downgrade(&self.0), connection)));
        if status.is_success() {
            return Ok(object);
        }
        let message = object["message"].as_str().map_or_else(|| format!("{path} answered {status}"), String::from);
        Err(ApiError::Refused { status, message })
    }

    /// `None` if there is no such thing.
    pub async fn get(&self, path: &str) -> Result<Option<Value>, ApiError> {
        match self.send(Method::GET, path, &Value::Null).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Empty for a resource that is not served.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>, ApiError> {
        Ok(items(&self.get(path).await?.unwrap_or_default()["items"]).cloned().collect())
    }

    pub async fn list_metadata(&self, path: &str) -> Result<Vec<Value>, ApiError> {
        let list = self.send_accepting(Method::GET, path, &Value::Null, ONLY_METADATA).await?;
        Ok(items(&list["items"]).map(|item| item["metadata"].clone()).collect())
    }

    /// `None` if it exists already.
    pub async fn create(&self, collection: &str, object: &Value) -> Result<Option<Value>, ApiError> {
        match self.send(Method::POST, collection, object).await {
            Err(error) if error.is(StatusCode::CONFLICT) => Ok(None),
            created => created.map(Some),
        }
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Value, ApiError> {
        self.send(Method::PATCH, path, patch).await
    }

    /// Lists the CRDs, and waits until discovery has them. One that never gets there is left for its users to report.
    pub async fn served_definitions(&self) -> Result<Vec<Value>, ApiError> {
        let definitions = self.list(DEFINITIONS).await?;
        let deadline = Instant::now() + DISCOVERY_TIMEOUT;
        for spec in definitions.iter().map(|definition| &definition["spec"]) {
            let Some(version) = items(&spec["versions"]).find(|version| version["served"] == true) else { continue };
            let path = format!("/apis/{}/{}", text(&spec["group"]), text(&version["name"]));
            let has_it = |found: Value| items(&found["resources"]).any(|it| it["name"] == spec["names"]["plural"]);
            while !self.get(&path).await?.is_some_and(has_it) && Instant::now() < deadline {
                tokio::time::sleep(DISCOVERY_PAUSE).await;
            }
        }
        Ok(definitions)
    }

    /// Shows `handle` each object of a collection, and again whenever it changes. It is also told whether that is gone.
    pub async fn follow(
        &self,
        collection: &str,
        handle: impl AsyncFn(&Value, bool) -> Result<(), ApiError>,
    ) -> Infallible {
        loop {
            // Whatever went wrong, a new list shows what is left to do.
            self.list_and_watch(collection, &handle).await.ok();
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn list_and_watch(
        &self,
        collection: &str,
        handle: &impl AsyncFn(&Value, bool) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let list = self.send(Method::GET, collection, &Value::Null).await?;
        for object in items(&list["items"]) {
            handle(object, false).await?;
        }
        let watch = format!("{collection}?watch=1&resourceVersion={}", text(&list["metadata"]["resourceVersion"]));
        let mut events = self.open(&Method::GET, &watch, &Value::Null, JSON).await?;
        while let Some(line) = events.read_line(MAX_EVENT_BYTES).await.map_err(ApiError::Unreachable)? {
            let event: Value = serde_json::from_slice(&line).unwrap_or_default();
            if let kind @ ("ADDED" | "MODIFIED" | "DELETED") = text(&event["type"]) {
                handle(&event["object"], kind == "DELETED").await?;
            }
        }
        Ok(())
    }
}

async fn in_time<T>(request: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(|error| error.to_string())?
}
