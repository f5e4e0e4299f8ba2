//! An error answer: its preset, code and texts.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde_json::{Value, json};

use crate::rules::document::schema::{reference, words};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::{GrpcCode, Link, Preset, Word};

pub const KEYS: &[&str] = &["preset", "code", "message", "reason", "retryAfter"];

/// An error answer. What is `None` comes from the preset.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub preset: Option<Preset>,
    /// A gRPC code on the etcd link, an HTTP status on the others.
    pub code: u16,
    pub message: Option<String>,
    pub reason: Option<String>,
    pub retry_after: RetryAfter,
}

impl Failure {
    pub fn of(preset: Preset, code: u16) -> Self {
        Self { preset: Some(preset), code, message: None, reason: None, retry_after: RetryAfter::Usual }
    }

    /// The webhook answers, and says no. Its failure policy does not apply.
    pub fn is_denial(&self) -> bool {
        self.preset == Some(Preset::Denied)
    }

    /// The message on the etcd link.
    pub fn etcd_text(&self) -> &str {
        let of_preset = self.preset.and_then(Preset::on_etcd).map(|(_, text)| text);
        self.message.as_deref().or(of_preset).unwrap_or_default()
    }

    /// As it is once the outage has lasted this long: a cache that is not ready asks for ever longer pauses.
    pub fn after(&self, outage: Duration) -> Self {
        let mut failure = self.clone();
        if self.preset == Some(Preset::StorageInitializing) && self.retry_after == RetryAfter::Usual {
            failure.retry_after = RetryAfter::Seconds((0.06 * outage.as_secs_f64()).exp().min(30.0) as u32);
        }
        failure
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RetryAfter {
    #[default]
    Usual,
    Absent,
    Seconds(u32),
}

pub fn read(field: &Field, link: Link, keys: &[&str]) -> Parsed<Failure> {
    if !field.is_map() {
        return preset(field, link);
    }
    let fields = field.fields(keys)?;
    if link.is_grpc() {
        fields.forbid(&["reason", "retryAfter"], "does not exist on the etcd link")?;
    }
    let base = fields.optional("preset", |name| preset(name, link))?;
    if base.as_ref().is_some_and(Failure::is_denial) {
        fields.forbid(&["retryAfter"], "has no meaning for a denial")?;
    } else if !link.has_store() {
        fields.forbid(&["reason"], "goes with `preset: denied`, since an apiserver passes on no other")?;
    }
    let code = fields.optional("code", |code| if link.is_grpc() { grpc_code(code) } else { http_status(code) })?;
    Ok(Failure {
        preset: base.as_ref().and_then(|base| base.preset),
        code: code.or(base.map(|base| base.code)).ok_or_else(|| field.problem("needs a `preset` or a `code`"))?,
        message: fields.optional("message", message)?,
        reason: fields.optional("reason", message)?,
        retry_after: fields.or_default("retryAfter", retry_after)?,
    })
}

/// On the etcd link the text travels in a header, which peers limit.
fn message(field: &Field) -> Parsed<String> {
    field.require(field.text()?.len() <= 2048, "is longer than the limit of 2048 bytes")?;
    field.string()
}

fn preset(field: &Field, link: Link) -> Parsed<Failure> {
    let names = Preset::names_on(link);
    let preset = Preset::parse(field.text()?).ok_or_else(|| field.not_among(&names))?;
    let elsewhere =
        || field.problem(format!("`{preset}` is not an error of the {link} link, which has: {}", names.join(", ")));
    Ok(Failure::of(preset, preset.code(link).ok_or_else(elsewhere)?))
}

fn grpc_code(field: &Field) -> Parsed<u16> {
    // gRPC's specification has two Ls where Go has one.
    if field.is_word("cancelled") {
        return Ok(GrpcCode::Canceled.number());
    }
    let numbered = field.text()?.parse().ok().and_then(GrpcCode::from_number);
    numbered.map_or_else(|| field.word(), Ok).map(GrpcCode::number)
}

fn http_status(field: &Field) -> Parsed<u16> {
    let status = field.text()?.parse().ok().filter(|status| (400..600).contains(status));
    status.ok_or_else(|| field.problem("expected an HTTP status from 400 to 599"))
}

fn retry_after(field: &Field) -> Parsed<RetryAfter> {
    if field.is_word("none") {
        return Ok(RetryAfter::Absent);
    }
    let duration = field.duration()?;
    field.require(duration.subsec_nanos() == 0, "Retry-After is in whole seconds")?;
    Ok(RetryAfter::Seconds(duration.as_secs() as u32))
}

pub fn schema_properties() -> Value {
    json!({
        "preset": words::<Preset>(),
        "code": {"anyOf": [{"type": "integer"}, words::<GrpcCode>()]},
        "message": {"type": "string"},
        "reason": {"type": "string"},
        "retryAfter": {"anyOf": [{"const": "none"}, reference("duration")]},
    })
}

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let grpc = GrpcCode::from_number(self.code);
        let preset_text =
            self.preset.and_then(|preset| preset.on_etcd()).filter(|_| grpc.is_some()).map(|(_, text)| text);
        match grpc {
            Some(code) => write!(f, "{code}")?,
            None => write!(f, "{}", self.code)?,
        }
        match (self.message.as_deref().or(preset_text), self.preset) {
            (Some(text), _) => write!(f, " {text:?}"),
            (None, Some(preset)) => write!(f, " ({preset})"),
            (None, None) => Ok(()),
        }
    }
}
