//! Several proxies, all asked at once, so that one which hangs delays no other.

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Format, tables};
use crate::cli::output::{indented, say};
use crate::cli::{Exit, Stop};
use crate::control::remote::{Remote, RemoteError};

pub struct Fleet {
    pub remotes: Vec<Remote>,
    pub format: Format,
}

/// Each proxy's address, and what it said.
pub struct Answers(pub Vec<(String, Result<Value, RemoteError>)>);

pub fn has_status(error: &RemoteError, wanted: &[StatusCode]) -> bool {
    matches!(error, RemoteError::Refused { status, .. } if wanted.contains(status))
}

impl Fleet {
    pub async fn each(&self, ask: impl AsyncFn(&Remote) -> Result<Value, RemoteError>) -> Answers {
        Answers(join_all(self.remotes.iter().map(async |remote| (remote.address.clone(), ask(remote).await))).await)
    }

    pub async fn ask(&self, method: Method, path: &str) -> Answers {
        self.each(async |remote| remote.ask(method.clone(), path, Bytes::new()).await).await
    }

    /// A proxy that never had the plan is clear of it, unless no proxy had it: then its name is likely wrong.
    pub async fn lift(&self, plan: Option<&str>) -> Answers {
        let answers =
            self.ask(Method::DELETE, &plan.map_or("/v1/plans".into(), |plan| format!("/v1/plans/{plan}"))).await;
        if plan.is_some() && answers.values().next().is_some() { answers.forgiving_absence() } else { answers }
    }

    /// Of one plan, or of all.
    pub async fn show_status(&self, plan: Option<&str>) -> Answers {
        let mut answers = self.ask(Method::GET, "/v1/status").await;
        for plans in answers.0.iter_mut().filter_map(|(_, answer)| answer.as_mut().ok()?["plans"].as_array_mut()) {
            plans.retain(|each| plan.is_none_or(|name| each["name"] == name));
        }
        match self.format {
            Format::Json => say(&answers.to_json()),
            Format::Table => say(tables::status(&answers, plan.is_none()).trim_end()),
        }
        answers
    }

    pub fn show_done(&self, answers: &Answers, done: &str) {
        match self.format {
            Format::Json => say(&answers.to_json()),
            Format::Table => answers
                .0
                .iter()
                .filter(|(_, answer)| answer.is_ok())
                .for_each(|(address, _)| say(&format!("{address}: {done}"))),
        }
    }
}

impl Answers {
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().filter_map(|(_, answer)| answer.as_ref().ok())
    }

    pub fn errors(&self) -> impl Iterator<Item = (&str, &RemoteError)> {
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

    fn to_json(&self) -> String {
        let entry = |(address, answer): &(String, Result<Value, RemoteError>)| match answer {
            Ok(Value::Null) => json!({"address": address, "ok": true}),
            Ok(status) => json!({"address": address, "ok": true, "status": status}),
            Err(error) => json!({"address": address, "ok": false, "error": error.to_string()}),
        };
        format!("{:#}", json!({"proxies": self.0.iter().map(entry).collect::<Vec<_>>()}))
    }

    /// `lead` goes before the proxies that failed.
    pub fn conclude(&self, lead: &str) -> Result<Exit, Stop> {
        let lines: Vec<_> =
            self.errors().map(|(address, error)| indented(&format!("  {address}: "), &error.to_string())).collect();
        if lines.is_empty() {
            return Ok(Exit::Held);
        }
        let is_bad_input =
            self.errors().any(|(_, error)| has_status(error, &[StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND]));
        let message = format!("{lead} {} of {} proxies:\n{}", lines.len(), self.0.len(), lines.join("\n"));
        Err(Stop(if is_bad_input { Exit::BadInput } else { Exit::CouldNotRun }, message))
    }
}
