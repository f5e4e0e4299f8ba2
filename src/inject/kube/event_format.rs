//! How the events of a watch are written: in JSON or protobuf, over plain HTTP or a WebSocket.

use bytes::Bytes;

use super::encoding::{Document, Encoding, json_at};
use super::status::Status;
use crate::inject::exchange::watch::Framing;
use crate::inject::exchange::websocket::{self, Message};
use crate::inject::protobuf;

const LENGTH_PREFIX: usize = 4;

#[derive(Clone, Copy)]
pub struct Format {
    pub encoding: Encoding,
    /// Then each event is a message, which has no framing of its own.
    pub is_websocket: bool,
}

pub enum Decoded<'a> {
    /// Its type and object.
    Event(&'a str, Document<'a>),
    Unreadable,
    /// It is about the connection, and must not wait behind events.
    Control,
    End,
}

impl Format {
    pub fn framing(self) -> Framing {
        match self.encoding {
            _ if self.is_websocket => Framing::WebSocket,
            Encoding::Protobuf => Framing::Prefixed(LENGTH_PREFIX),
            Encoding::Json | Encoding::Yaml => Framing::Lines,
        }
    }

    pub fn decode(self, framed: &[u8]) -> Decoded<'_> {
        let event = match self.framing() {
            Framing::Lines => from_json(framed),
            Framing::Prefixed(length) => framed.get(length..).and_then(from_protobuf),
            Framing::WebSocket => match websocket::read(framed) {
                Message::Text(json) => from_json(json),
                Message::Binary(message) => from_protobuf(message),
                Message::Close => return Decoded::End,
                Message::PingOrPong => return Decoded::Control,
                Message::Other => None,
            },
        };
        event.unwrap_or(Decoded::Unreadable)
    }

    pub fn error_event(self, status: &Status) -> Bytes {
        let event = status.encode_event(self.encoding);
        match (self.is_websocket, self.encoding) {
            (false, _) => event,
            (true, Encoding::Protobuf) => websocket::frame(&event[LENGTH_PREFIX..], false),
            (true, _) => websocket::frame(&event, true),
        }
        .into()
    }

    /// What a server sends last.
    pub fn end(self) -> Option<Bytes> {
        self.is_websocket.then_some(Bytes::from_static(&websocket::CLOSE_FRAME))
    }
}

fn from_json(event: &[u8]) -> Option<Decoded<'_>> {
    let kind = json_at(event, &["type"])?.trim_matches('"');
    // The object comes last, so it is known without a walk over all of it.
    let rest = event.strip_prefix(format!(r#"{{"type":"{kind}","object":"#).as_bytes());
    Some(Decoded::Event(kind, Document::Json(rest.or_else(|| json_at(event, &["object"]).map(str::as_bytes))?)))
}

fn from_protobuf(event: &[u8]) -> Option<Decoded<'_>> {
    let kind = str::from_utf8(protobuf::find(event, &[1])?.bytes).ok()?;
    Some(Decoded::Event(kind, Document::of(protobuf::find(event, &[2, 1])?.bytes)))
}
