//! A client of one proxy's control API. Every request has a time limit.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, FROM};
use http::{Method, Request, StatusCode};
use serde_json::Value;

use crate::proxy::{Answer, Destination, Endpoint, HttpClient, UpstreamTls, WithoutCa, host_and_port};
use crate::report::terminal::printable;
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
    client: Result<HttpClient, String>,
    token: Option<String>,
    timeout: Duration,
}

/// How the control APIs of several proxies are reached.
pub struct AdminAccess {
    pub token: Option<String>,
    /// With it, `HOST:PORT` means https.
    pub ca: Option<PathBuf>,
    pub timeout: Duration,
}

impl AdminAccess {
    fn client(&self, address: &str) -> Result<HttpClient, String> {
        let scheme = if self.ca.is_some() { "https" } else { "http" };
        let destination = match address.strip_prefix("unix:") {
            Some(path) => Destination::Unix(path.into()),
            None if address.contains("://") => Destination::Network(address.parse()?),
            None => Destination::Network(format!("{scheme}://{}", host_and_port(address)?).parse::<Endpoint>()?),
        };
        let is_secure = matches!(&destination, Destination::Network(endpoint) if endpoint.is_secure());
        if self.token.is_some() && matches!(&destination, Destination::Network(it) if it.is_open_to_eavesdroppers()) {
            return Err("the token is not sent beyond loopback without TLS; give --admin-ca or an https:// URL".into());
        }
        let without_ca = if is_secure { WithoutCa::TrustSystem } else { WithoutCa::Refuse };
        let tls = UpstreamTls { ca: self.ca.clone(), without_ca, ..UpstreamTls::default() };
        HttpClient::new(destination, &tls).map_err(|error| error.to_string())
    }
}

/// Such as `ada@laptop`.
pub fn user_at_host() -> String {
    let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    printable(&format!("{user}@{}", rustix::system::uname().nodename().to_string_lossy()))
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
    pub fn new(address: &str, access: &AdminAccess) -> Self {
        let AdminAccess { token, timeout, .. } = access;
        Self { address: address.into(), client: access.client(address), token: token.clone(), timeout: *timeout }
    }

    async fn open(&self, method: Method, path: &str, body: Bytes) -> Result<Answer, AdminClientError> {
        let request = Request::builder().method(method).uri(path).header(FROM, user_at_host().as_bytes());
        let request =
            self.token.iter().fold(request, |request, token| request.header(AUTHORIZATION, format!("Bearer {token}")));
        let request = request.body(body.into()).map_err(|error| AdminClientError::Unreachable(error.to_string()))?;
        let unusable =
            |message: &String| AdminClientError::Refused { status: StatusCode::BAD_REQUEST, message: message.clone() };
        let answer =
            self.client.as_ref().map_err(unusable)?.send(request).await.map_err(AdminClientError::Unreachable)?;
        let message = match answer.status {
            status if status.is_success() => return Ok(answer),
            StatusCode::UNAUTHORIZED if self.token.is_none() => {
                "it needs its token; give --admin-token-file, or in a scenario `adminTokenFile`".into()
            }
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

    /// Once it returns, no later record is missed.
    pub async fn events(&self, faults_only: bool) -> Result<Events, AdminClientError> {
        let path = format!("/v1/events?faultsOnly={faults_only}");
        within(self.timeout, self.open(Method::GET, &path, Bytes::new())).await.map(Events)
    }
}

/// A proxy's journal, as it is written.
pub struct Events(Answer);

impl Events {
    /// One line.
    pub async fn next(&mut self) -> Result<Bytes, AdminClientError> {
        let line = async { self.0.read_line(MAX_LINE_LENGTH).await.map_err(AdminClientError::Unreachable) };
        within(SILENCE_TIMEOUT, line)
            .await?
            .ok_or_else(|| AdminClientError::Unreachable("it closed the connection".into()))
    }
}
