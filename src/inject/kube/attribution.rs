//! Reads from a request who made it, and keeps a test's reply back while its controller works.

use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderMap, Response};
use serde_json::Value;
use tokio::time::Instant;

use super::encoding::{Document, Encoding, METADATA, json_at};
use crate::inject::exchange::{Body, Frame, Reply, Scope, Source};
use crate::inject::injector::{Attributed, Clues, Finalizers, Injector};
use crate::inject::protobuf;
use crate::rules::model::{Call, Verb, fingerprint, resources};
use crate::rules::plan::{Fault, Rule, WatchFault};

const POLL_PERIOD: Duration = Duration::from_millis(10);

// Field numbers.
const OWNER_REFERENCES: u64 = 13;
const FINALIZERS: u64 = 14;
const IS_CONTROLLER: u64 = 6;

/// `None` if the proxy does not tell a test from its controller.
pub fn attribute(scope: &Scope, call: &Call, headers: &HeaderMap, body: &[u8]) -> Option<Attributed> {
    let attribution = scope.injector.attribution.get()?;
    Some(attribution.of_api_call(&scope.peer, call, &clues(call, headers, body), Instant::now()))
}

fn clues(call: &Call, headers: &HeaderMap, body: &[u8]) -> Clues {
    let (has_controller, listed) = match Document::of(body) {
        Document::Protobuf(object) => metadata_in_protobuf(object),
        // Go sends an apply as JSON, under the type of YAML.
        Document::Json(json) if Encoding::of_body(headers).is_some() => metadata_in_json(json),
        Document::Json(_) => (false, Vec::new()),
    };
    let is_patch = call.verb == Some(Verb::Patch);
    let finalizers = match &listed[..] {
        _ if is_patch && patches_finalizers(body) => Finalizers::Patched,
        [] => Finalizers::Empty,
        listed => Finalizers::Listed(fingerprint(listed.iter().map(String::as_bytes))),
    };
    Clues { is_custom_resource: !resources::is_built_in(&call.object), has_controller, finalizers }
}

/// In a JSON patch, a merge patch or a strategic one.
fn patches_finalizers(patch: &[u8]) -> bool {
    json_at(patch, &["metadata", "finalizers"]).is_some()
        || ["\"/metadata/finalizers", "List/finalizers\""]
            .iter()
            .any(|text| memchr::memmem::find(patch, text.as_bytes()).is_some())
}

/// Whether it has a controller, and its finalizers.
fn metadata_in_json(object: &[u8]) -> (bool, Vec<String>) {
    let field = |name| json_at(object, &["metadata", name]).unwrap_or_default();
    let owners: Vec<Value> = serde_json::from_str(field("ownerReferences")).unwrap_or_default();
    (
        owners.iter().any(|owner| owner["controller"] == true),
        serde_json::from_str(field("finalizers")).unwrap_or_default(),
    )
}

fn metadata_in_protobuf(object: &[u8]) -> (bool, Vec<String>) {
    let metadata = protobuf::start_of(object, METADATA).unwrap_or_default();
    let all = |number| protobuf::fields(metadata).map_while(Result::ok).filter(move |field| field.number == number);
    let has_controller = all(OWNER_REFERENCES)
        .any(|owner| protobuf::find(owner.bytes, &[IS_CONTROLLER]).is_some_and(|flag| flag.integer != 0));
    (has_controller, all(FINALIZERS).map(|field| String::from_utf8_lossy(field.bytes).into()).collect())
}

/// Gives the reply back once its caller may have it.
pub async fn deliver(injector: &Injector, mut attributed: Attributed, reply: Reply) -> Reply {
    let answered = Instant::now();
    let lasts_with_body = attributed.note_answer(reply.as_ref().ok().map(Response::status), answered);
    let response = reply?;
    if lasts_with_body {
        return Ok(response.map(|body| Body::streaming(UnderWay { body, _attributed: attributed })));
    }
    let lag = injector.with_engine(|engine, _| engine.active_rules().filter_map(lag_of).max()).unwrap_or_default();
    while response.status().is_success() && attributed.keeps_test_paused(answered, lag, Instant::now()) {
        tokio::time::sleep(POLL_PERIOD).await;
    }
    Ok(response)
}

fn lag_of(rule: &Rule) -> Option<Duration> {
    if let Fault::Watch(WatchFault::Lag(lag)) = rule.fault { Some(lag) } else { None }
}

struct UnderWay {
    body: Body,
    _attributed: Attributed,
}

impl Source for UnderWay {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        self.body.poll_frame(cx)
    }

    fn is_over(&self) -> bool {
        self.body.is_over()
    }
}
