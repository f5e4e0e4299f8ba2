//! The check `http`, and the request that it shares with `prometheus`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Request, StatusCode};

use super::Check;
use super::failure::StepFailure;
use super::observation::Observation;
use crate::control::admin::read_token;
use crate::proxy::{Destination, Endpoint, HttpClient, UpstreamTls, WithoutCa};
use crate::rules::document::{Field, Fields, Parsed};
use crate::rules::model::units::show_duration;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 16 << 20;

/// A URL, with what it takes to ask it.
#[derive(Debug)]
pub struct Server {
    endpoint: Endpoint,
    /// With its query.
    pub path: String,
    ca: Option<PathBuf>,
    token_file: Option<PathBuf>,
    timeout: Duration,
}

#[derive(Debug)]
pub struct HttpProbe {
    pub server: Server,
    /// Without one, any 2xx.
    pub status: Option<StatusCode>,
}

impl Server {
    pub fn read(url: &Field, fields: &Fields) -> Parsed<Self> {
        let (endpoint, path) = Endpoint::split_url(url.text()?).map_err(|problem| url.problem(problem))?;
        if !endpoint.is_secure() {
            fields.forbid(&["ca"], "has no use with an http URL")?;
        }
        Ok(Self {
            endpoint,
            path,
            ca: fields.optional("ca", Field::text)?.map(PathBuf::from),
            token_file: fields.optional("tokenFile", Field::text)?.map(PathBuf::from),
            timeout: fields.optional("timeout", Field::positive_duration)?.unwrap_or(DEFAULT_TIMEOUT),
        })
    }

    /// Without the query, which can hold a secret.
    pub fn url(&self) -> String {
        format!("{}{}", self.endpoint.url(), self.path.split('?').next().unwrap_or_default())
    }

    /// Its files are below `folder`. The outer error is about those, and the inner one says why there is no answer.
    pub async fn get(&self, path: &str, folder: &Path) -> Result<Result<(StatusCode, Bytes), String>, StepFailure> {
        let without_ca = if self.endpoint.is_secure() { WithoutCa::TrustSystem } else { WithoutCa::Refuse };
        let tls = UpstreamTls { ca: self.ca.as_ref().map(|ca| folder.join(ca)), without_ca, ..UpstreamTls::default() };
        let client =
            HttpClient::new(Destination::Network(self.endpoint.clone()), &tls).map_err(StepFailure::could_not_run)?;
        let mut request = Request::get(path);
        if let Some(file) = &self.token_file {
            if self.endpoint.is_open_to_eavesdroppers() {
                return Err(StepFailure::could_not_run(format!("no token is sent to {} without TLS", self.url())));
            }
            let token = read_token(&folder.join(file)).map_err(StepFailure::could_not_run)?;
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.body(Default::default()).map_err(StepFailure::could_not_run)?;
        let exchange = async {
            let mut answer = client.send(request).await?;
            Ok((answer.status, answer.read_to_end(MAX_BODY_BYTES).await?))
        };
        let late = |_| Err(format!("no answer in {}", show_duration(self.timeout)));
        Ok(tokio::time::timeout(self.timeout, exchange).await.unwrap_or_else(late))
    }
}

impl HttpProbe {
    pub fn read(url: &Field, fields: &Fields) -> Parsed<Self> {
        let status =
            |field: &Field| field.text()?.parse().map_err(|_| field.problem("expected an HTTP status, such as 200"));
        Ok(Self { server: Server::read(url, fields)?, status: fields.optional("status", status)? })
    }

    /// It quotes nothing of the answer, which may be anybody's.
    pub async fn observe(&self, check: &Check, folder: &Path) -> Result<Observation, StepFailure> {
        let (status, body) = match self.server.get(&self.server.path, folder).await? {
            Ok(answer) => answer,
            Err(cause) => return Ok(Observation::new(false, format!("{}: {cause}", self.server.url()))),
        };
        let has_status = self.status.map_or(status.is_success(), |wanted| wanted == status);
        let count = check.looks_for_text().then(|| check.search(&String::from_utf8_lossy(&body)).0);
        let found = count.map(|count| format!(", with the text {count} times")).unwrap_or_default();
        let held = has_status && count.is_none_or(|count| check.bounds().contains(&count));
        Ok(Observation::new(held, format!("it answered {status}{found}")))
    }
}
