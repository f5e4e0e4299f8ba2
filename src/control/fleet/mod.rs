//! Several proxies, all asked at once, so that one which hangs delays no other.

pub mod plan;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Method, StatusCode};
use serde_json::Value;

use super::admin_client::{AdminClient, AdminClientError};
use crate::Error;
use crate::report::terminal::indented;

pub struct Fleet {
    pub proxies: Vec<AdminClient>,
}

/// Each proxy's address, and what it said.
pub struct Answers(pub Vec<(String, Result<Value, AdminClientError>)>);

pub fn items<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value[key].as_array().into_iter().flatten()
}

fn has_status(error: &AdminClientError, wanted: &[StatusCode]) -> bool {
    matches!(error, AdminClientError::Refused { status, .. } if wanted.contains(status))
}

impl Fleet {
    pub async fn each(&self, ask: impl AsyncFn(&AdminClient) -> Result<Value, AdminClientError>) -> Answers {
        Answers(join_all(self.proxies.iter().map(async |proxy| (proxy.address.clone(), ask(proxy).await))).await)
    }

    pub async fn ask(&self, method: Method, path: &str) -> Answers {
        self.each(async |proxy| proxy.ask(method.clone(), path, Bytes::new()).await).await
    }

    /// A proxy that never had the plan is clear of it, unless no proxy had it: then its name is likely wrong.
    pub async fn lift(&self, plan: Option<&str>) -> Answers {
        let answers =
            self.ask(Method::DELETE, &plan.map_or("/v1/plans".into(), |plan| format!("/v1/plans/{plan}"))).await;
        if plan.is_some() && answers.values().next().is_some() { answers.forgiving_absence() } else { answers }
    }

    /// Of one plan, or of all.
    pub async fn status(&self, plan: Option<&str>) -> Answers {
        let mut answers = self.ask(Method::GET, "/v1/status").await;
        for plans in answers.0.iter_mut().filter_map(|(_, answer)| answer.as_mut().ok()?["plans"].as_array_mut()) {
            plans.retain(|each| plan.is_none_or(|name| each["name"] == name));
        }
        answers
    }
}

impl Answers {
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().filter_map(|(_, answer)| answer.as_ref().ok())
    }

    pub fn errors(&self) -> impl Iterator<Item = (&str, &AdminClientError)> {
        self.0.iter().filter_map(|(address, answer)| Some((&**address, answer.as_ref().err()?)))
    }

    pub fn forgiving_absence(mut self) -> Self {
        let absent = self
            .0
            .iter_mut()
            .filter(|(_, answer)| answer.as_ref().is_err_and(|error| has_status(error, &[StatusCode::NOT_FOUND])));
        absent.for_each(|(_, answer)| *answer = Ok(Value::Null));
        self
    }

    /// `lead` goes before the proxies that failed.
    pub fn require_all(&self, lead: &str) -> Result<(), Error> {
        let lines: Vec<_> =
            self.errors().map(|(address, error)| indented(&format!("  {address}: "), &error.to_string())).collect();
        if lines.is_empty() {
            return Ok(());
        }
        let is_bad_input =
            self.errors().any(|(_, error)| has_status(error, &[StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND]));
        let message = format!("{lead} {} of {} proxies:\n{}", lines.len(), self.0.len(), lines.join("\n"));
        Err(if is_bad_input { Error::BadInput(message) } else { Error::CouldNotRun(message) })
    }
}
