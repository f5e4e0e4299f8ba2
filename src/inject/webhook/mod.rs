//! The webhook link: what an apiserver's call to a webhook is about, and how each fault is carried out on it.

mod review;

use std::borrow::Cow;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, DATE, RETRY_AFTER};
use http::{Request, Response, StatusCode, Uri};
use review::ReviewRequest;

use crate::inject::exchange::faults::{self, Attempt, Protocol};
use crate::inject::exchange::{Body, Observed, OutcomeReader, Reply, Scope, Upstream};
use crate::inject::injector::Firing;
use crate::inject::kube::json_at;
use crate::report::metrics::Operation;
use crate::rules::engine::Offer;
use crate::rules::model::units::parse_duration;
use crate::rules::model::{Call, Review, Subject, Word};
use crate::rules::plan::{Failure, Past, RetryAfter};

/// A review holds an object and its earlier state, each of up to 3 MiB.
const MAX_BODY_BYTES: usize = 7 << 20;
/// The most that an apiserver waits for a webhook. It names any less in the query.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);
const NO_STORE: &str = "a webhook stores nothing";

pub async fn serve<U: Upstream>(scope: &Rc<Scope>, upstream: &U, mut request: Request<Body>) -> Reply {
    let scope = scope.for_request(request.headers());
    if !scope.needs_description() && !scope.injector.metrics.measures_calls() {
        return upstream.send(request).await;
    }
    let review = ReviewRequest::decode(request.body_mut().peek(MAX_BODY_BYTES).await);
    let described = review.as_ref().map(ReviewRequest::describe).unwrap_or_default();
    let path = request.uri().path();
    // A kubelet may probe the same port.
    let health_probe = review.is_none() && ["/healthz", "/livez", "/readyz"].iter().any(|it| path.starts_with(it));
    let call = Rc::new(Call { path: Some(path.into()), health_probe, ..described });
    let subject = Subject::call(&scope.peer, &call, request.headers());
    let firings: Rc<[Firing]> = scope.injector.decide(Offer::Call, &subject, None).into();
    let outcome = Outcome { review: call.review, status: StatusCode::OK, is_denial: false };
    let mut observed = Observed::new(scope.clone(), outcome);
    observed.describe(call.clone(), firings.clone());
    let exchange = Exchange { upstream, call: &call, review, deadline: deadline_of(request.uri()) };
    observed.follow(faults::inject_faults(&exchange, &firings, request).await)
}

fn deadline_of(uri: &Uri) -> Duration {
    let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let named = query.find(|(name, _)| name == "timeout").and_then(|(_, value)| parse_duration(&value).ok());
    named.unwrap_or(LONGEST_TIMEOUT).min(LONGEST_TIMEOUT)
}

/// One call to a webhook.
struct Exchange<'a, U> {
    upstream: &'a U,
    call: &'a Call,
    review: Option<ReviewRequest>,
    deadline: Duration,
}

fn response(status: StatusCode, content_type: &str, body: String) -> Response<Body> {
    let head = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, content_type)
        .header(DATE, httpdate::fmt_http_date(SystemTime::now()))
        .header(CONTENT_LENGTH, body.len());
    head.body(Body::whole(body.into())).unwrap_or_default()
}

/// As Go's `http.Error` writes it.
fn plain_error(status: StatusCode, message: Option<&str>) -> Response<Body> {
    let text = message.or(status.canonical_reason()).unwrap_or_default();
    response(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

impl<U: Upstream> Protocol for Exchange<'_, U> {
    type Upstream = U;

    fn upstream(&self) -> &U {
        self.upstream
    }

    fn call(&self) -> &Call {
        self.call
    }

    fn error(&self, failure: &Failure) -> Response<Body> {
        if let Some(review) = self.review.as_ref().filter(|_| failure.is_denial()) {
            return response(StatusCode::OK, "application/json", review.denial(failure).to_string());
        }
        let status = StatusCode::from_u16(failure.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = plain_error(status, failure.message.as_deref());
        if let RetryAfter::Seconds(seconds) = failure.retry_after {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }

    /// A webhook has no deadline of its own. So the apiserver gives up first, and says so in its own words.
    fn timeout(&self, after: Option<Duration>) -> (Duration, Response<Body>) {
        (after.unwrap_or(self.deadline + Duration::from_secs(1)), plain_error(StatusCode::GATEWAY_TIMEOUT, None))
    }

    async fn was_applied(&self, _: &mut Response<Body>) -> bool {
        false
    }

    async fn serve_past(&self, _: &Firing, _: Past) -> Attempt {
        Err(NO_STORE.into())
    }

    async fn lose_race(&self) -> Result<Option<Response<Body>>, String> {
        Err(NO_STORE.into())
    }
}

/// What the journal says of a call.
struct Outcome {
    review: Option<Review>,
    status: StatusCode,
    is_denial: bool,
}

impl OutcomeReader for Outcome {
    fn operation(&self) -> Option<Operation> {
        Some(Operation { name: self.review.map_or("other", Review::as_str), is_stream: false })
    }

    fn headers(&mut self, response: &Response<Body>) {
        self.status = response.status();
    }

    fn revision(&mut self, data: &[u8]) -> Option<i64> {
        self.is_denial = is_denial(data);
        None
    }

    fn outcome(&self) -> Cow<'static, str> {
        if self.is_denial { "denied".into() } else { self.status.as_str().to_owned().into() }
    }
}

/// A long answer comes in several parts, and this sees only the first.
fn is_denial(start: &[u8]) -> bool {
    json_at(start, &["response", "allowed"]) == Some("false")
        || json_at(start, &["response", "result", "status"]) == Some(r#""Failure""#)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_known_by_the_start_of_its_answer() {
        assert!(is_denial(br#"{"response":{"uid":"1","allowed":false,"status":{"message":"a long"#));
        assert!(is_denial(br#"{"response":{"convertedObjects":null,"result":{"status":"Failure","message":"a long"#));
        assert!(!is_denial(br#"{"response":{"uid":"1","allowed":true,"patch":"W3si"#));
    }
}
