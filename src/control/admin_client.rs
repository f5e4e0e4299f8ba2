//! A client of one proxy's control API. Every request has a time limit.

use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Method, Request, StatusCode};
use serde_json::Value;

use crate::proxy::{Answer, HttpClient};
use crate::rules::model::units::show_duration;

const MAX_ANSWER_BYTES: usize = 128 << 20;
const MAX_LINE_LENGTH: usize = 4 << 20;
/// Three of the proxy's heartbeats.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, thiserror::Error)]
pub enum AdminClientError {
    /// The request may have been carried out all the same.
    #[error("cannot be reached: {0}")]
    Unreachable(String),
    #[error("{message}")]
    Refused { status: StatusCode, message: String },
}

pub struct AdminClient {
    /// As the user wrote it.
    pub address: String,
    /// A mistake in one address must not keep a lift from the others, so it shows only when it is asked.
    pub client: Result<HttpClient, String>,
    pub token: Option<String>,
    pub timeout: Duration,
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, AdminClientError>>,
) -> Result<T, AdminClientError> {
    let late = |_| AdminClientError::Unreachable(format!("no answer in {}", show_duration(limit)));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

async fn read_json(mut answer: Answer) -> Result<Value, AdminClientError> {
    let body = answer.read_to_end(MAX_ANSWER_BYTES).await.map_err(AdminClientError::Unreachable)?;
    let foreign =
        || AdminClientError::Unreachable(format!("it answered {}, and is no kubefault control API", answer.status));
    match answer.status {
        StatusCode::NO_CONTENT => Ok(Value::Null),
        _ => serde_json::from_slice(&body).ok().filter(Value::is_object).ok_or_else(foreign),
    }
}

impl AdminClient {
    async fn open(&self, method: Method, path: &str, body: Bytes) -> Result<Answer, AdminClientError> {
        let request = Request::builder().method(method).uri(path);
        let request =
            self.token.iter().fold(request, |request, token| request.header(AUTHORIZATION, format!("Bearer {token}")));
        let request = request.body(body.into()).map_err(|error| AdminClientError::Unreachable(error.to_string()))?;
        let unusable =
            |message: &String| AdminClientError::Refused { status: StatusCode::BAD_REQUEST, message: message.clone() };
        let answer =
            self.client.as_ref().map_err(unusable)?.send(request).await.map_err(AdminClientError::Unreachable)?;
        let message = match answer.status {
            status if status.is_success() => return Ok(answer),
            StatusCode::UNAUTHORIZED if self.token.is_none() => "it needs its token; give --admin-token-file".into(),
            StatusCode::UNAUTHORIZED => "it does not take this token".into(),
            status => {
                return Err(AdminClientError::Refused {
                    status,
                    message: read_json(answer).await?["message"].as_str().unwrap_or(status.as_str()).into(),
                });
            }
        };
        Err(AdminClientError::Refused { status: answer.status, message })
    }

    pub async fn ask(&self, method: Method, path: &str, body: Bytes) -> Result<Value, AdminClientError> {
        within(self.timeout, async { read_json(self.open(method, path, body).await?).await }).await
    }

    /// Shows `visit` each record as it comes, until that says to stop or the proxy is lost.
    pub async fn follow(
        &self,
        faults_only: bool,
        mut visit: impl FnMut(&[u8]) -> bool,
    ) -> Result<(), AdminClientError> {
        let path = format!("/v1/events?faultsOnly={faults_only}");
        let mut answer = within(self.timeout, self.open(Method::GET, &path, Bytes::new())).await?;
        loop {
            let line = async { answer.read_line(MAX_LINE_LENGTH).await.map_err(AdminClientError::Unreachable) };
            let line = within(SILENCE_TIMEOUT, line).await?;
            if !visit(&line.ok_or_else(|| AdminClientError::Unreachable("it closed the connection".into()))?) {
                return Ok(());
            }
        }
    }
}
