//! Failures as whole responses, with the headers and the odd forms that the real ones have.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use http::header::{
    CACHE_CONTROL, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, DATE, RETRY_AFTER, USER_AGENT, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Version};
use parking_lot::Mutex;

use super::RequestHead;
use super::describe::is_set;
use super::encoding::{Encoding, JSON, header};
use super::status::{Details, Status};
use crate::inject::exchange::Body;
use crate::rules::model::units::parse_duration;
use crate::rules::model::{Call, Preset, Verb, resources};
use crate::rules::plan::{Failure, RetryAfter, Timeout};

const TEXT: &str = "text/plain; charset=utf-8";
const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
const FLOW_HEADERS: [&str; 2] = ["x-kubernetes-pf-flowschema-uid", "x-kubernetes-pf-prioritylevel-uid"];
const MAX_CALLERS: usize = 16_384;

fn random_uid() -> String {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string()
}

/// The flow-control headers that each caller last got, which a real error would have too.
#[derive(Default)]
pub struct FlowSchemas(Mutex<HashMap<[u8; 32], Option<[String; 2]>>>);

impl FlowSchemas {
    pub fn learn(&self, caller: [u8; 32], answer: &HeaderMap) {
        let given = FLOW_HEADERS.map(|name| answer.get(name).and_then(|value| value.to_str().ok()));
        let given =
            given[0].zip(given[1]).map(|(schema, level)| [schema, level].map(|uid| uid.chars().take(36).collect()));
        let mut known = self.0.lock();
        if known.len() >= MAX_CALLERS {
            known.clear();
        }
        known.insert(caller, given);
    }

    fn of(&self, caller: &[u8; 32]) -> Option<[String; 2]> {
        static STAND_IN: LazyLock<[String; 2]> = LazyLock::new(|| [random_uid(), random_uid()]);
        let known = self.0.lock();
        known.get(caller).cloned().unwrap_or_else(|| Some(STAND_IN.clone()))
    }
}

fn set(response: &mut Response<Body>, name: HeaderName, value: &str) {
    response.headers_mut().extend(HeaderValue::try_from(value).map(|value| (name, value)));
}

impl RequestHead {
    pub(super) fn error(&self, failure: &Failure) -> Response<Body> {
        let status = self.status(failure);
        let mut retry_after = status.details.as_ref().and_then(|details| details.retry_after_seconds);
        let mut response = match failure.preset {
            Some(Preset::Expired | Preset::TooLargeResourceVersion) if self.call.verb == Some(Verb::Watch) => {
                return self.failed_watch(&status);
            }
            Some(Preset::TooManyRequests) if failure.reason.is_none() => {
                self.response(status.code, TEXT, format!("{}\n", status.message).into())
            }
            Some(Preset::Unavailable) => {
                retry_after = retry_after.or((failure.retry_after == RetryAfter::Usual).then_some(1));
                self.response(status.code, JSON, status.encode(Encoding::Json, false))
            }
            _ => self.negotiated(&status),
        };
        retry_after.inspect(|seconds| set(&mut response, RETRY_AFTER, &seconds.to_string()));
        if matches!(failure.preset, Some(Preset::TooManyRequests | Preset::Unavailable | Preset::Forbidden)) {
            set(&mut response, X_CONTENT_TYPE_OPTIONS, "nosniff");
        }
        if matches!(failure.preset, Some(Preset::Unauthorized | Preset::Unavailable)) {
            // These two are sent before flow control.
            FLOW_HEADERS.iter().for_each(|name| drop(response.headers_mut().remove(*name)));
        }
        if failure.preset == Some(Preset::Unauthorized) && self.version == Version::HTTP_2 {
            set(&mut response, CONNECTION, "close");
        }
        response
    }

    /// A write's handler gives up first. Otherwise a filter does, which knows no encodings.
    pub(super) fn timeout(&self, after: Option<Duration>) -> (Duration, Response<Body>) {
        let deadline = time_until_timeout(&self.call, after);
        let status = |within: &str| {
            Status::new(504, "Timeout", format!("Timeout: request did not complete within {within}"))
                .with(Details::default())
        };
        if handler_gives_up_first(&self.call) {
            return (deadline, self.negotiated(&status("requested timeout - context deadline exceeded")));
        }
        let mut response = self.response(504, TEXT, status("the allotted timeout").encode_untyped());
        FLOW_HEADERS.iter().for_each(|name| drop(response.headers_mut().remove(*name)));
        (deadline, response)
    }

    fn negotiated(&self, status: &Status) -> Response<Body> {
        let is_a_person =
            ["curl", "Wget", "Mozilla"].iter().any(|name| header(&self.headers, USER_AGENT).starts_with(name));
        let pretty = self.call.parameter("pretty").map_or(is_a_person, |_| is_set(&self.call, "pretty"));
        let encoding = Encoding::for_status(&self.headers);
        self.response(status.code, encoding.content_type(), status.encode(encoding, pretty))
    }

    fn failed_watch(&self, status: &Status) -> Response<Body> {
        // Custom resources have no protobuf form.
        let is_protobuf =
            Encoding::for_status(&self.headers) == Encoding::Protobuf && resources::is_built_in(&self.call.object);
        let mut response = match is_protobuf {
            true => self.response(
                200,
                "application/vnd.kubernetes.protobuf;stream=watch",
                status.encode_event(Encoding::Protobuf),
            ),
            false => self.response(200, JSON, status.encode_event(Encoding::Json)),
        };
        response.headers_mut().remove(CONTENT_LENGTH);
        response
    }

    fn response(&self, code: u16, content_type: &str, body: Vec<u8>) -> Response<Body> {
        let length = body.len().to_string();
        let mut response =
            Response::new(if self.method == Method::HEAD { Body::default() } else { Body::whole(body.into()) });
        *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let audit_id =
            Some(header(&self.headers, AUDIT_ID)).filter(|id| !id.is_empty()).map_or_else(random_uid, String::from);
        set(&mut response, AUDIT_ID, &audit_id);
        set(&mut response, CACHE_CONTROL, "no-cache, private");
        set(&mut response, CONTENT_TYPE, content_type);
        for (name, uid) in FLOW_HEADERS.into_iter().zip(self.cluster.flows.of(&self.caller).into_iter().flatten()) {
            set(&mut response, HeaderName::from_static(name), &uid);
        }
        set(&mut response, CONTENT_LENGTH, &length);
        set(&mut response, DATE, &httpdate::fmt_http_date(SystemTime::now()));
        response
    }
}

fn callers_deadline(call: &Call) -> Duration {
    let asked = call.parameter("timeout").and_then(|text| parse_duration(text).ok());
    asked.filter(|asked| !asked.is_zero() && !call.is_long_running()).unwrap_or(Duration::MAX)
}

fn handler_gives_up_first(call: &Call) -> bool {
    call.effects.writes
        && call.verb != Some(Verb::DeleteCollection)
        && callers_deadline(call) > Timeout::OF_APISERVER_WRITE
}

fn time_until_timeout(call: &Call, after: Option<Duration>) -> Duration {
    let usual = if handler_gives_up_first(call) { Timeout::OF_APISERVER_WRITE } else { Timeout::OF_APISERVER };
    after.unwrap_or(usual).min(callers_deadline(call))
}

#[cfg(test)]
mod tests {
    use http::Method;

    use super::*;
    use crate::inject::kube::describe;

    #[test]
    fn only_the_callers_deadline_comes_before_a_rules_own_time() {
        for (method, query, after, expected) in [
            (Method::GET, "", None, 60),
            (Method::GET, "?timeout=90s", None, 60),
            (Method::PUT, "", None, 34),
            (Method::PUT, "?timeout=5s", None, 5),
            (Method::GET, "", Some(90), 90),
            (Method::PUT, "", Some(45), 45),
            (Method::PUT, "?timeout=40s", Some(45), 40),
        ] {
            let call = describe::request(&method, &format!("/api/v1/nodes/a{query}").parse().unwrap());
            let time = time_until_timeout(&call, after.map(Duration::from_secs));
            assert_eq!(time.as_secs(), expected, "{method} {query} {after:?}");
        }
    }
}
