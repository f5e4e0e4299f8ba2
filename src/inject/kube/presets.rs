//! What the apiserver says for each kind of failure of a given call.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::header::AUTHORIZATION;
use http::{HeaderName, StatusCode};

use super::RequestHead;
use super::describe::asked_revision;
use super::encoding::{header, json_at};
use super::status::{Cause, Details, ListMeta, Status};
use crate::rules::model::{Preset, Verb, fingerprint};
use crate::rules::plan::{Failure, RetryAfter};

const INTERNAL: &str = "Internal error occurred: ";
const MODIFIED: &str = "the object has been modified; please apply your changes to the latest version and try again";
const CONTINUE_TOO_OLD: &str = "The provided continue parameter is too old to display a consistent list result. You can \
    start a new list without the continue parameter, or use the continue token in this response to retrieve the \
    remainder of the results. Continuing with the provided token results in an inconsistent list - objects that were \
    created, modified, or deleted between the time the first chunk was returned and now may show up in the list.";

fn retry_in_a_second() -> Details {
    Details { retry_after_seconds: Some(1), ..Details::default() }
}

/// A 500 has none when it only passes on the words of the storage.
fn usual_reason(code: u16) -> &'static str {
    match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        405 => "MethodNotAllowed",
        406 => "NotAcceptable",
        409 => "Conflict",
        410 => "Expired",
        413 => "RequestEntityTooLarge",
        415 => "UnsupportedMediaType",
        422 => "Invalid",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "",
    }
}

impl RequestHead {
    /// The preset's Status, with the rule's own settings on top.
    pub(super) fn status(&self, failure: &Failure) -> Status {
        let mut status = match failure.preset {
            Some(preset) => self.preset(preset, failure.message.as_deref()),
            None => {
                let text = StatusCode::from_u16(failure.code).ok().and_then(|code| code.canonical_reason());
                Status::new(failure.code, usual_reason(failure.code), text.unwrap_or_default())
            }
        };
        status.code = failure.code;
        status.message = failure.message.clone().unwrap_or(status.message);
        status.reason = failure.reason.clone().unwrap_or(status.reason);
        match failure.retry_after {
            RetryAfter::Usual => {}
            RetryAfter::Absent => status.details.iter_mut().for_each(|details| details.retry_after_seconds = None),
            RetryAfter::Seconds(seconds) => status.details.get_or_insert_default().retry_after_seconds = Some(seconds),
        }
        status
    }

    fn preset(&self, preset: Preset, message: Option<&str>) -> Status {
        let code = preset.on_kube().unwrap_or(500);
        let status = |message: &str| Status::new(code, usual_reason(code), message);
        let name = self.call.object.name.as_deref().unwrap_or_default();
        let (subject, details) = self.subject(name);
        match preset {
            Preset::Conflict => {
                status(&format!("Operation cannot be fulfilled on {subject}: {MODIFIED}")).with(details)
            }
            Preset::AlreadyExists => {
                Status::new(code, "AlreadyExists", format!("{subject} already exists")).with(details)
            }
            Preset::NotFound if name.is_empty() => {
                status("the server could not find the requested resource").with(Details::default())
            }
            Preset::NotFound => status(&format!("{subject} not found")).with(details),
            Preset::Expired => self.expired(asked_revision(&self.call).unwrap_or(0)),
            Preset::TooManyRequests => status("Too many requests, please try again later.").with(retry_in_a_second()),
            Preset::StorageInitializing => status("storage is (re)initializing").with(retry_in_a_second()),
            Preset::TooLargeResourceVersion => {
                let latest = self.scope.history.latest().unwrap_or(1);
                let asked = asked_revision(&self.call).unwrap_or(latest);
                let cause = Cause { reason: "ResourceVersionTooLarge", message: "Too large resource version".into() };
                status(&format!("Timeout: {}: {asked}, current: {}", cause.message, latest.min(asked - 1)))
                    .with(Details { causes: vec![cause], ..retry_in_a_second() })
            }
            Preset::Unavailable => status("apiserver is shutting down"),
            Preset::Unauthorized => status("Unauthorized"),
            Preset::Forbidden => self.forbidden(),
            _ => {
                let text =
                    message.map_or("resource quota evaluation timed out", |own| own.trim_start_matches(INTERNAL));
                let causes = vec![Cause { reason: "", message: text.into() }];
                Status::new(code, "InternalError", [INTERNAL, text].concat())
                    .with(Details { causes, ..Details::default() })
            }
        }
    }

    /// Such as `deployments.apps "web"`.
    fn subject(&self, name: &str) -> (String, Details) {
        let object = &self.call.object;
        let kind = object.resource.clone().unwrap_or_default();
        let group = object.group.clone().unwrap_or_default();
        let resource = if group.is_empty() { kind.clone() } else { format!("{kind}.{group}") };
        let subject = if name.is_empty() { resource } else { format!("{resource} {name:?}") };
        (subject, Details { name: name.into(), group, kind, ..Details::default() })
    }

    /// In the form for a watch that has got to `revision`, for a later page, or for a list.
    pub(super) fn expired(&self, revision: i64) -> Status {
        let status = |message: &str| Status::new(410, "Expired", message);
        match self.call.parameter("continue") {
            // Events have no watch cache.
            _ if self.call.verb == Some(Verb::Watch) && self.call.object.resource.as_deref() == Some("events") => {
                status("The resourceVersion for the provided watch is too old.")
            }
            _ if self.call.verb == Some(Verb::Watch) => {
                let oldest = self.scope.history.latest().unwrap_or(0).max(revision.saturating_add(1));
                status(&format!("too old resource version: {revision} ({oldest})"))
            }
            Some(token) => {
                let mut status = status(CONTINUE_TOO_OLD);
                status.metadata = ListMeta { continue_token: token_for_latest(token).unwrap_or_default() };
                status
            }
            None => status("The resourceVersion for the provided list is too old."),
        }
    }

    fn forbidden(&self) -> Status {
        let call = &self.call;
        let user = self.user();
        let verb = call.verb.map(|verb| verb.to_string()).unwrap_or_default();
        let Some(resource) = &call.object.resource else {
            let path = call.path.as_deref().unwrap_or_default();
            let method = self.method.as_str().to_lowercase();
            let message = without_markup(&format!("forbidden: User {user:?} cannot {method} path {path:?}"));
            return Status::new(403, "Forbidden", message).with(Details::default());
        };
        // A request is authorized before its body is read.
        let is_named_in_body = call.verb == Some(Verb::Create) && call.object.subresource.is_none();
        let (subject, details) =
            self.subject(call.object.name.as_deref().filter(|_| !is_named_in_body).unwrap_or_default());
        let resource = call.object.subresource.as_ref().map_or(resource.clone(), |part| format!("{resource}/{part}"));
        let place = call.object.namespace.as_ref().map(|namespace| format!("in the namespace {namespace:?}"));
        let reason = format!(
            "User {user:?} cannot {verb} resource {resource:?} in API group {:?} {}",
            details.group,
            place.as_deref().unwrap_or("at the cluster scope"),
        );
        Status::new(403, "Forbidden", format!("{subject} is forbidden: {}", without_markup(&reason))).with(details)
    }

    /// Only for the words of an error. Nothing here is verified.
    fn user(&self) -> String {
        // Behind a front proxy, the certificate is the apiserver's.
        if let Some(user) = &self.call.user {
            return user.clone();
        }
        let impersonated = header(&self.headers, HeaderName::from_static("impersonate-user"));
        let token = header(&self.headers, AUTHORIZATION);
        let in_token = || {
            let claims = BASE64.decode(token.split('.').nth(1)?).ok()?;
            serde_json::from_str(json_at(&claims, &["sub"])?).ok()
        };
        match &self.scope.peer.client {
            _ if !impersonated.is_empty() => impersonated.into(),
            // A lab also names its programs that have no certificate.
            Some(name) if self.scope.certificate != fingerprint([]) => name.to_string(),
            _ if token.is_empty() => "system:anonymous".into(),
            _ => in_token().unwrap_or_else(|| "unknown".into()),
        }
    }
}

fn without_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The same place in the list, at whichever revision is current.
fn token_for_latest(token: &str) -> Option<String> {
    let json = BASE64.decode(token).ok()?;
    let version = json_at(&json, &["v"])?;
    let start = json_at(&json, &["start"])?;
    // The watch cache begins it with a slash, and the storage that answers here does not.
    let start = start.replacen("\"/", "\"", 1);
    Some(BASE64.encode(format!(r#"{{"v":{version},"rv":-1,"start":{start}}}"#)))
}
