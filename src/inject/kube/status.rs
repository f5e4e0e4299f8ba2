//! The apiserver's error object, in each encoding. Fields are in the order in which Go writes them.

use serde::Serialize;

use super::encoding::{Encoding, envelope, watch_event};
use crate::inject::protobuf::{put_bytes, put_integer};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub metadata: ListMeta,
    status: Failure,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
    pub code: u16,
}

#[derive(Clone, Debug, Default, Serialize)]
enum Failure {
    #[default]
    Failure,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ListMeta {
    #[serde(rename = "continue", skip_serializing_if = "String::is_empty")]
    pub continue_token: String,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Details {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The plural of the resource, despite its name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_seconds: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub reason: &'static str,
    pub message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Typed<'a> {
    kind: &'static str,
    api_version: &'static str,
    #[serde(flatten)]
    status: &'a Status,
}

/// Go escapes what could be taken for HTML.
fn as_go_writes(json: serde_json::Result<String>) -> Vec<u8> {
    json.unwrap_or_default().replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026").into()
}

fn texts(fields: &[&str]) -> Vec<u8> {
    let mut message = Vec::new();
    (1..).zip(fields).for_each(|(number, text)| put_bytes(&mut message, number, text.as_bytes()));
    message
}

impl Status {
    pub fn new(code: u16, reason: &str, message: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), message: message.into(), ..Self::default() }
    }

    pub fn with(self, details: Details) -> Self {
        Self { details: Some(details), ..self }
    }

    fn typed(&self) -> Typed<'_> {
        Typed { kind: "Status", api_version: "v1", status: self }
    }

    pub fn encode(&self, encoding: Encoding, pretty: bool) -> Vec<u8> {
        match encoding {
            Encoding::Json if pretty => as_go_writes(serde_json::to_string_pretty(&self.typed())),
            Encoding::Json => [as_go_writes(serde_json::to_string(&self.typed())), b"\n".into()].concat(),
            Encoding::Protobuf => envelope("v1", "Status", &self.protobuf()),
            // By way of a JSON value, whose keys are sorted as Go's are.
            Encoding::Yaml => serde_yaml::to_string(&serde_json::json!(self.typed())).unwrap_or_default().into(),
        }
    }

    /// As the filter for deadlines writes it: without a kind.
    pub fn encode_untyped(&self) -> Vec<u8> {
        [as_go_writes(serde_json::to_string(self)), b"\n".into()].concat()
    }

    /// The ERROR event of a watch, with its framing.
    pub fn encode_event(&self, encoding: Encoding) -> Vec<u8> {
        watch_event(encoding, "ERROR", &self.encode(encoding, false))
    }

    /// Go writes empty fields too.
    fn protobuf(&self) -> Vec<u8> {
        let mut message = Vec::new();
        put_bytes(&mut message, 1, &texts(&["", "", &self.metadata.continue_token]));
        for (number, text) in [(2, "Failure"), (3, &self.message), (4, &self.reason)] {
            put_bytes(&mut message, number, text.as_bytes());
        }
        if let Some(details) = &self.details {
            let mut inner = texts(&[&details.name, &details.group, &details.kind]);
            details
                .causes
                .iter()
                .for_each(|cause| put_bytes(&mut inner, 4, &texts(&[cause.reason, &cause.message, ""])));
            put_integer(&mut inner, 5, details.retry_after_seconds.unwrap_or(0).into());
            put_bytes(&mut inner, 6, &[]);
            put_bytes(&mut message, 5, &inner);
        }
        put_integer(&mut message, 6, self.code.into());
        message
    }
}
