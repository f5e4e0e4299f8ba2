//! What the lab's webhooks and extension API servers answer.

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::inject::kube::REMOTE_USER;
use crate::lab::api::items;
use crate::lab::spec::StubApi;

const MAX_REVIEW_BYTES: usize = 64 << 20;
const KIND: &str = "Stub";
const OBJECT_NAME: &str = "example";

fn json_response(status: StatusCode, body: &Value) -> Response<String> {
    let mut response = Response::new(body.to_string());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn failure(status: StatusCode) -> Response<String> {
    let message = status.canonical_reason().unwrap_or_default();
    let reason = message.replace(' ', "");
    let body = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status.as_u16(), "reason": reason, "message": message});
    json_response(status, &body)
}

pub async fn of_webhook(request: Request<Incoming>) -> Response<String> {
    let body = Limited::new(request.into_body(), MAX_REVIEW_BYTES).collect().await.map(|body| body.to_bytes());
    let review: Value = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
    let asked = &review["request"];
    let response = match review["kind"].as_str() {
        Some("AdmissionReview") => json!({"uid": asked["uid"], "allowed": true}),
        Some("ConversionReview") => {
            let mut objects: Vec<_> = items(&asked["objects"]).filter_map(Value::as_object).cloned().collect();
            for object in &mut objects {
                object.insert("apiVersion".into(), asked["desiredAPIVersion"].clone());
            }
            json!({"uid": asked["uid"], "convertedObjects": objects, "result": {"status": "Success"}})
        }
        _ => return failure(StatusCode::BAD_REQUEST),
    };
    json_response(
        StatusCode::OK,
        &json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}),
    )
}

/// Each namespace has one object, which says whom the server takes its reader for.
pub fn of_api(api: &StubApi, request: Request<Incoming>) -> Response<String> {
    let Some(user) = request.headers().get(REMOTE_USER) else { return failure(StatusCode::UNAUTHORIZED) };
    let api_version = format!("{}/{}", api.group, api.version);
    let object = |namespace: &str| {
        let metadata = json!({"namespace": namespace, "name": OBJECT_NAME});
        json!({"apiVersion": api_version, "kind": KIND, "metadata": metadata, "user": String::from_utf8_lossy(user.as_bytes())})
    };
    let list = |namespace| json!({"apiVersion": api_version, "kind": format!("{KIND}List"), "metadata": {}, "items": [object(namespace)]});
    let Some(rest) = request.uri().path().strip_prefix(&format!("/apis/{api_version}")) else {
        return failure(StatusCode::NOT_FOUND);
    };
    let body = match rest.split('/').filter(|segment| !segment.is_empty()).collect::<Vec<_>>()[..] {
        _ if request.method() != Method::GET => return failure(StatusCode::METHOD_NOT_ALLOWED),
        [] => {
            let resource = json!({"name": api.resource, "singularName": "", "namespaced": true, "kind": KIND, "verbs": ["get", "list"]});
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": [resource]})
        }
        [resource] if resource == api.resource => list("default"),
        ["namespaces", namespace, resource] if resource == api.resource => list(namespace),
        ["namespaces", namespace, resource, OBJECT_NAME] if resource == api.resource => object(namespace),
        _ => return failure(StatusCode::NOT_FOUND),
    };
    json_response(StatusCode::OK, &body)
}
