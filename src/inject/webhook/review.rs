//! Reads what a review is about, and writes its denial. The objects in it are skipped, and never kept.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::rules::model::{Call, Object, Review, Verb};
use crate::rules::plan::Failure;

const DEFAULT_MESSAGE: &str = "denied by policy";

/// An AdmissionReview or a ConversionReview, in `v1` or `v1beta1`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReviewRequest {
    api_version: String,
    kind: Kind,
    request: Request,
}

#[derive(Clone, Copy, Deserialize, serde::Serialize)]
enum Kind {
    AdmissionReview,
    ConversionReview,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    uid: String,
    operation: String,
    resource: GroupResource,
    sub_resource: String,
    namespace: String,
    name: String,
    user_info: UserInfo,
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: String,
    objects: Vec<ConvertedObject>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupResource {
    group: String,
    resource: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UserInfo {
    username: String,
}

#[derive(Deserialize)]
struct ConvertedObject {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    name: String,
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

impl ReviewRequest {
    /// The parser's error is dropped, since it can quote the body.
    pub fn decode(body: &[u8]) -> Option<Self> {
        serde_json::from_slice(body).ok()
    }

    pub fn describe(&self) -> Call {
        match self.kind {
            Kind::AdmissionReview => self.request.describe_admission(),
            Kind::ConversionReview => self.request.describe_conversion(),
        }
    }

    pub fn denial(&self, failure: &Failure) -> Value {
        let uid = &self.request.uid;
        let message = failure.message.as_deref().unwrap_or(DEFAULT_MESSAGE);
        let response = match self.kind {
            Kind::AdmissionReview => {
                let reason = failure.reason.as_deref().unwrap_or(if failure.code == 403 { "Forbidden" } else { "" });
                let status = json!({"metadata": {}, "message": message, "reason": reason, "code": failure.code});
                json!({"uid": uid, "allowed": false, "status": status})
            }
            Kind::ConversionReview => {
                json!({"uid": uid, "result": {"metadata": {}, "status": "Failure", "message": message}})
            }
        };
        json!({"apiVersion": self.api_version, "kind": self.kind, "response": response})
    }
}

impl Request {
    fn describe_admission(&self) -> Call {
        let verb = match &*self.operation {
            // As RBAC has it for `exec` and its like.
            "CREATE" | "CONNECT" => Some(Verb::Create),
            "UPDATE" => Some(Verb::Update),
            "DELETE" => Some(Verb::Delete),
            _ => None,
        };
        let object = Object {
            group: Some(self.resource.group.clone()),
            resource: Some(self.resource.resource.clone()),
            subresource: unless_empty(&self.sub_resource),
            namespace: unless_empty(&self.namespace),
            name: unless_empty(&self.name),
        };
        let user = Some(self.user_info.username.clone());
        Call { review: Some(Review::Admission), verb, object, user, ..Call::default() }
    }

    /// One of several objects has no more claim to name the call than another.
    fn describe_conversion(&self) -> Call {
        let group = self.desired_api_version.split('/').next().map(String::from);
        let mut object = Object { group, ..Object::default() };
        if let [ConvertedObject { metadata }] = &self.objects[..] {
            object.namespace = unless_empty(&metadata.namespace);
            object.name = unless_empty(&metadata.name);
        }
        Call { review: Some(Review::Conversion), object, ..Call::default() }
    }
}
