//! The routes of the control API.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::READ_LIMIT;
use super::access::Access;
use crate::document::{MAX_BYTES, Source};
use crate::engine::EngineError;
use crate::model::units::parse_duration;
use crate::plan::{NAME_FORM, Plan, is_name};
use crate::proxy::Control;

const DEFAULT_TTL: Duration = Duration::from_secs(15 * 60);

pub struct Refusal {
    status: StatusCode,
    message: String,
    allowed: Option<&'static str>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), allowed: None }
    }

    fn bad(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message.to_string())
    }

    fn only(allowed: &'static str) -> Self {
        Self {
            allowed: Some(allowed),
            ..Self::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {allowed}"))
        }
    }
}

impl From<EngineError> for Refusal {
    fn from(error: EngineError) -> Self {
        let status = match error {
            EngineError::NoSuchPlan(_) | EngineError::NoSuchRule(..) => StatusCode::NOT_FOUND,
            EngineError::Lifted(_) | EngineError::TooManyPlans => StatusCode::CONFLICT,
        };
        Self::new(status, error.to_string())
    }
}

pub async fn answer(access: &Access, control: &Control, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::default());
    let (status, body) = match route(access, control, request).await {
        Ok(Some(body)) => (StatusCode::OK, Some(body)),
        Ok(None) => (StatusCode::NO_CONTENT, None),
        Err(Refusal { status, message, allowed }) => {
            let challenge = (status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Bearer"));
            let extra = allowed.map(|methods| (ALLOW, methods)).or(challenge);
            response.headers_mut().extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
            (status, Some(json!({"message": message})))
        }
    };
    *response.status_mut() = status;
    if let Some(body) = body {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        *response.body_mut() = Full::from(format!("{body}\n"));
    }
    response
}

async fn route(access: &Access, control: &Control, request: Request<Incoming>) -> Result<Option<Value>, Refusal> {
    let (head, body) = request.into_parts();
    access.check_origin(&head.headers)?;
    let segments: Vec<&str> = head.uri.path().trim_matches('/').split('/').collect();
    if segments != ["healthz"] {
        access.check_token(&head.headers)?;
    }
    match (&segments[..], head.method) {
        (["healthz"], Method::GET) => return Ok(Some(json!({"status": "ok"}))),
        (["healthz"], _) => return Err(Refusal::only("GET")),
        (["v1", "plans"], Method::GET) => return Ok(Some(json!({"plans": control.statuses()}))),
        (["v1", "plans"], Method::DELETE) => control.delete_all().await,
        (["v1", "plans"], _) => return Err(Refusal::only("GET, DELETE")),
        (["v1", "plans", name], Method::GET) => return Ok(Some(json!(control.status(name)?))),
        (["v1", "plans", name], Method::PUT) => return put(control, name, head.uri.query(), body).await.map(Some),
        (["v1", "plans", name], Method::DELETE) => control.delete(name).await?,
        (["v1", "plans", _], _) => return Err(Refusal::only("GET, PUT, DELETE")),
        (["v1", "plans", plan, "rules", rule, action @ ("enable" | "disable")], method) => match method {
            Method::POST => control.switch(plan, rule, *action == "enable").await?,
            _ => return Err(Refusal::only("POST")),
        },
        _ => return Err(Refusal::new(StatusCode::NOT_FOUND, "no such route; plans are at /v1/plans")),
    }
    Ok(None)
}

async fn put(control: &Control, name: &str, query: Option<&str>, body: Incoming) -> Result<Value, Refusal> {
    let bytes = read_body(body).await?;
    if !is_name(name) {
        return Err(Refusal::bad(format!("a plan's name is {NAME_FORM}")));
    }
    let ttl = ttl(query.unwrap_or_default())?;
    let plan =
        Source::from_bytes(name, &bytes).and_then(|source| Plan::from_source(&source, Some(&control.deployment)));
    Ok(json!(control.load(name, plan.map_err(Refusal::bad)?, ttl).await?))
}

async fn read_body(body: Incoming) -> Result<Bytes, Refusal> {
    let too_large = || Refusal::bad("the plan is larger than the limit of 1 MiB");
    // A little too much is still read, so that its sender gets to see the answer.
    if body.size_hint().lower() > 64 * MAX_BYTES as u64 {
        return Err(too_large());
    }
    let mut body = body;
    let read = async {
        match Limited::new(&mut body, MAX_BYTES).collect().await {
            Ok(collected) => Ok(collected.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => {
                while let Some(Ok(_)) = body.frame().await {}
                Err(too_large())
            }
            Err(error) => Err(Refusal::bad(format!("the plan could not be read: {error}"))),
        }
    };
    let late = || {
        Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("the plan did not arrive within {}s", READ_LIMIT.as_secs()))
    };
    tokio::time::timeout(READ_LIMIT, read).await.map_err(|_| late())?
}

fn ttl(query: &str) -> Result<Option<Duration>, Refusal> {
    let mut ttl = Some(DEFAULT_TTL);
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let value = parameter
            .strip_prefix("ttl=")
            .ok_or_else(|| Refusal::bad(format!("`{parameter}` is not known; the only parameter is `ttl`")))?;
        ttl = match &*percent_decode_str(value).decode_utf8_lossy() {
            "none" => None,
            text => Some(parse_duration(text).map_err(|error| Refusal::bad(format!("ttl: {error}, or `none`")))?),
        };
    }
    if ttl == Some(Duration::ZERO) { Err(Refusal::bad("ttl: must be longer than 0s, or `none`")) } else { Ok(ttl) }
}
