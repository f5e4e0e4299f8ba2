//! The forms of the control API's answers.

use std::convert::Infallible;

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Body;
use serde::Serialize;
use serde_json::json;

use crate::rules::engine::EngineError;

pub type Answer = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub fn typed(content_type: &'static str, body: impl Body<Data = Bytes, Error = Infallible> + Send + 'static) -> Answer {
    let mut answer = Response::new(body.boxed_unsync());
    let headers = [(CONTENT_TYPE, content_type), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
    answer.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    answer
}

pub fn json(value: impl Serialize) -> Answer {
    typed("application/json", Full::from(format!("{}\n", json!(value))))
}

pub fn done((): ()) -> Answer {
    let mut answer = Answer::default();
    *answer.status_mut() = StatusCode::NO_CONTENT;
    answer
}

#[derive(Clone)]
pub struct Refusal {
    pub status: StatusCode,
    message: String,
    allowed: Option<&'static str>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), allowed: None }
    }

    pub fn bad(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message.to_string())
    }

    pub fn only(allowed: &'static str) -> Self {
        Self {
            allowed: Some(allowed),
            ..Self::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {allowed}"))
        }
    }

    /// With this in place of its message.
    pub fn answer_with(self, instead: Option<Answer>) -> Answer {
        let mut answer = instead.unwrap_or_else(|| json(json!({"message": self.message})));
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Bearer"));
        let extra = self.allowed.map(|methods| (ALLOW, methods)).or(challenge);
        answer.headers_mut().extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        *answer.status_mut() = self.status;
        answer
    }
}

impl From<EngineError> for Refusal {
    fn from(error: EngineError) -> Self {
        let status = match error {
            EngineError::NoSuchPlan(_) | EngineError::NoSuchRule(..) => StatusCode::NOT_FOUND,
            EngineError::Lifted(..)
            | EngineError::TooManyPlans
            | EngineError::Barred(_)
            | EngineError::Overtaken(_) => StatusCode::CONFLICT,
        };
        Self::new(status, error.to_string())
    }
}
