//! gRPC's framing and status.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use super::messages::{HEADER, HEADER_REVISION};
use crate::inject::exchange::{Body, OutcomeReader};
use crate::inject::protobuf;
use crate::report::metrics::Operation;
use crate::rules::model::{ETCD_METHODS, GrpcCode, Word};

/// A flag that says whether the message is compressed, then its length.
pub const PREFIX: usize = 5;
/// The largest message that is read whole. etcd advises against requests above 10 MiB.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// Enough of a response for its header and the field after it.
const START: usize = 256;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// What etcd 3.4 and later add with their default settings.
const HEADERS_UNDER_TLS: &[(&str, &str)] = &[
    ("access-control-allow-headers", "accept, content-type, authorization"),
    ("access-control-allow-methods", "POST, GET, OPTIONS, PUT, DELETE"),
    ("access-control-allow-origin", "*"),
    ("trailer", "Grpc-Status"),
    ("trailer", "Grpc-Message"),
    ("trailer", "Grpc-Status-Details-Bin"),
];

pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

pub fn prefix(length: usize) -> [u8; PREFIX] {
    let [a, b, c, d] = (length as u32).to_be_bytes();
    [0, a, b, c, d]
}

pub fn frame(message: &[u8]) -> Bytes {
    [&prefix(message.len()), message].concat().into()
}

/// The length of the message that starts here, unless it is compressed.
pub fn plain_length(bytes: &[u8]) -> Option<usize> {
    let [0, a, b, c, d] = *bytes.first_chunk()? else { return None };
    Some(u32::from_be_bytes([a, b, c, d]) as usize)
}

pub fn unframe(framed: &Bytes) -> Option<Bytes> {
    let end = PREFIX + plain_length(framed)?;
    (end <= framed.len()).then(|| framed.slice(PREFIX..end))
}

/// The body's first message, which stays in the body. The error says why it cannot be had.
pub async fn peek_message(body: &mut Body) -> Result<Bytes, &'static str> {
    let start = body.peek(PREFIX).await;
    let length = plain_length(start).ok_or(if start.len() < PREFIX { "is missing" } else { "is compressed" })?;
    if length > MAX_MESSAGE_BYTES {
        return Err("is larger than 16 MiB");
    }
    unframe(body.peek(PREFIX + length).await).ok_or("is cut short")
}

/// The first bytes of a unary answer's message, or the status that came in its place.
pub async fn first_bytes(response: &mut Response<Body>) -> Result<Bytes, Status> {
    let start = response.body_mut().peek(START).await.clone();
    if start.len() >= PREFIX && response.status() == StatusCode::OK {
        return Ok(start.slice(PREFIX..));
    }
    let status = Status::read(response.body().peeked_trailers().unwrap_or(response.headers()));
    Err(status.unwrap_or_else(|| Status::unknown("etcd gave no answer")))
}

/// Reads `grpc-timeout`.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get("grpc-timeout")?.as_bytes().split_last()?;
    let amount: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    let nanos = match unit {
        b'H' => 3_600_000_000_000,
        b'M' => 60_000_000_000,
        b'S' => 1_000_000_000,
        b'm' => 1_000_000,
        b'u' => 1000,
        b'n' => 1,
        _ => return None,
    };
    Some(Duration::from_nanos(nanos) * amount)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub code: u16,
    pub message: String,
}

fn code_in(headers: &HeaderMap) -> Option<u16> {
    headers.get("grpc-status")?.to_str().ok()?.parse().ok()
}

impl Status {
    pub fn unknown(message: impl Into<String>) -> Self {
        Self { code: GrpcCode::Unknown.number(), message: message.into() }
    }

    fn read(headers: &HeaderMap) -> Option<Self> {
        let message = headers.get("grpc-message").map_or(&[][..], HeaderValue::as_bytes);
        Some(Self { code: code_in(headers)?, message: percent_decode(message).decode_utf8_lossy().into() })
    }

    /// For a read at a revision: that revision is compacted, or still to come.
    pub fn is_out_of_range(&self) -> bool {
        self.code == GrpcCode::OutOfRange.number()
    }

    pub fn into_trailers(self) -> HeaderMap {
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", self.code.into());
        // A header value cannot begin or end with a space.
        let escaped = utf8_percent_encode(self.message.trim_matches(' '), ESCAPED).to_string();
        trailers.extend(
            HeaderValue::try_from(escaped).map(|message| (http::HeaderName::from_static("grpc-message"), message)),
        );
        trailers
    }

    /// etcd answers in one frame in plain text. Under TLS it goes through Go's HTTP server, which sends two.
    pub fn into_response(self, secure: bool) -> Response<Body> {
        let mut response = Response::new(Body::default());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        if secure {
            for (name, value) in HEADERS_UNDER_TLS {
                response.headers_mut().append(*name, HeaderValue::from_static(value));
            }
            *response.body_mut() = Body::with_trailers(Bytes::new(), self.into_trailers());
        } else {
            response.headers_mut().extend(self.into_trailers());
        }
        response
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// What the journal says of a gRPC call.
pub struct Outcome {
    operation: Option<Operation>,
    shows_revision: bool,
    code: Option<u16>,
}

impl Outcome {
    /// The path is empty for a request that is not gRPC.
    pub fn new(path: &str) -> Self {
        let operation = path.rsplit_once('/').map(|(_, method)| {
            let name = ETCD_METHODS.iter().map(|(name, _)| *name).find(|name| *name == method).unwrap_or("other");
            Operation { name, is_stream: matches!(name, "Watch" | "LeaseKeepAlive" | "Snapshot" | "Observe") }
        });
        Self {
            operation,
            // A snapshot has no such header, and a member list has one without a revision.
            shows_revision: path.starts_with("/etcdserverpb.KV/") && path != super::messages::RANGE_STREAM,
            code: None,
        }
    }
}

impl OutcomeReader for Outcome {
    fn operation(&self) -> Option<Operation> {
        self.operation
    }

    fn headers(&mut self, response: &Response<Body>) {
        if response.body().is_over() {
            self.code = code_in(response.headers());
        }
    }

    fn revision(&mut self, data: &[u8]) -> Option<i64> {
        plain_length(data).filter(|_| self.shows_revision)?;
        protobuf::find(&data[PREFIX..], &[HEADER, HEADER_REVISION]).map(|field| field.integer)
    }

    fn trailers(&mut self, trailers: &HeaderMap) {
        self.code = code_in(trailers);
    }

    fn outcome(&self) -> Cow<'static, str> {
        match self.code {
            Some(0) => "OK",
            code => code.and_then(GrpcCode::from_number).unwrap_or(GrpcCode::Unknown).as_str(),
        }
        .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_as_a_status_message() {
        let status = Status { code: 14, message: "100% \r\nx-injected: yes ünï".into() };
        let trailers = status.clone().into_trailers();
        assert_eq!(trailers["grpc-message"], "100%25 %0D%0Ax-injected: yes %C3%BCn%C3%AF");
        assert_eq!(Status::read(&trailers), Some(status));
    }

    #[test]
    fn timeouts_have_units() {
        let read =
            |text| timeout(&HeaderMap::from_iter([("grpc-timeout".parse().unwrap(), HeaderValue::from_static(text))]));
        assert_eq!(read("1500m"), Some(Duration::from_millis(1500)));
        assert_eq!(read("99999999H"), Some(Duration::from_secs(99_999_999 * 3600)));
        assert_eq!((read(""), read("5"), read("-1S")), (None, None, None));
    }
}
