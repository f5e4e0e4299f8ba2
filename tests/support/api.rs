//! A Kubernetes API client on one connection, over either HTTP version. It neither retries nor decompresses.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use serde_json::Value;

use super::wire::{Fields, Frame, Wire};

pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Http {
    One,
    Two,
}

pub const BOTH: [Http; 2] = [Http::Two, Http::One];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub status: u16,
    /// In lower case, and sorted.
    pub headers: Fields,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text());
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("{} {}", self.status, self.text()))
    }

    #[track_caller]
    pub fn revision(&self) -> String {
        self.json()["metadata"]["resourceVersion"].as_str().unwrap_or_else(|| panic!("{}", self.text())).into()
    }
}

pub type Tls = BufReader<rustls::StreamOwned<rustls::ClientConnection, TcpStream>>;

enum Connection {
    One { stream: Box<Tls>, unread: Option<usize> },
    Two { wire: Box<Wire>, stream: u32, is_over: bool },
}

pub struct Api {
    connection: Connection,
    headers: Fields,
    /// Of a watch.
    unread_events: Vec<u8>,
    is_protobuf: bool,
    is_websocket: bool,
    was_reset: bool,
}

impl Api {
    pub fn connect(address: SocketAddr, http: Http, config: impl FnOnce(&str) -> Arc<rustls::ClientConfig>) -> Self {
        Self::over(super::connect(address), http, config)
    }

    pub fn over(socket: TcpStream, http: Http, config: impl FnOnce(&str) -> Arc<rustls::ClientConfig>) -> Self {
        let connection = match http {
            Http::Two => {
                Connection::Two { wire: Box::new(Wire::with_tls(socket, config("h2"))), stream: 0, is_over: true }
            }
            Http::One => {
                let tls = rustls::ClientConnection::new(config("http/1.1"), "localhost".try_into().unwrap()).unwrap();
                Connection::One {
                    stream: Box::new(BufReader::new(rustls::StreamOwned::new(tls, socket))),
                    unread: None,
                }
            }
        };
        Self {
            connection,
            headers: Vec::new(),
            unread_events: Vec::new(),
            is_protobuf: false,
            is_websocket: false,
            was_reset: false,
        }
        .with("user-agent", "tests")
    }

    /// Sets a header for all later requests.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.retain(|(known, _)| known != name);
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn wire(&mut self) -> &mut Wire {
        let Connection::Two { wire, .. } = &mut self.connection else { panic!("it is HTTP/1.1") };
        wire
    }

    pub fn raw(&mut self) -> &mut Tls {
        let Connection::One { stream, .. } = &mut self.connection else { panic!("it is HTTP/2") };
        stream
    }

    /// `line` is a method and a path.
    pub fn start(&mut self, line: &str, body: impl AsRef<[u8]>) {
        let (method, path) = line.split_once(' ').unwrap();
        let body = body.as_ref();
        let content_type = match body {
            _ if body.starts_with(b"k8s\0") => PROTOBUF,
            _ if body.starts_with(b"---") => "application/yaml",
            [b'[', ..] => "application/json-patch+json",
            _ if method == "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let length = body.len().to_string();
        let about_body =
            [("content-type", content_type), ("content-length", &length)].into_iter().filter(|_| !body.is_empty());
        let headers: Vec<(&str, &str)> =
            self.headers.iter().map(|(name, value)| (&**name, &**value)).chain(about_body).collect();
        match &mut self.connection {
            Connection::Two { wire, stream, is_over } => {
                (*stream, *is_over) = (wire.request(method, path, &headers, body.is_empty()), false);
                let count = body.chunks(16_384).count();
                (1..).zip(body.chunks(16_384)).for_each(|(number, chunk)| wire.data(*stream, chunk, number == count));
                wire.flush();
            }
            Connection::One { stream, .. } => {
                let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
                let head = format!("{line} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n");
                stream.get_mut().write_all(&[head.as_bytes(), body].concat()).ok();
            }
        }
    }

    /// The status and headers, or `None` if the call was cut off.
    pub fn head(&mut self) -> Option<Reply> {
        let mut reply = Reply::default();
        match &mut self.connection {
            Connection::Two { wire, stream: wanted, is_over } => loop {
                match wire.next() {
                    Frame::Headers { stream, mut fields, end } if stream == *wanted => {
                        (reply.status, *is_over) = (fields.remove(0).1.parse().unwrap(), end);
                        break reply.headers = fields;
                    }
                    Frame::Reset { stream, .. } if stream == *wanted => return None,
                    Frame::Closed => return None,
                    _ => {}
                }
            },
            Connection::One { stream, unread } => {
                reply.status = line(stream)?.split(' ').nth(1)?.parse().unwrap();
                while let Some((name, value)) = line(stream)?.split_once(": ") {
                    reply.headers.push((name.to_lowercase(), value.into()));
                }
                let is_chunked = reply.header("transfer-encoding") == "chunked";
                *unread = (!is_chunked).then(|| reply.header("content-length").parse().unwrap_or(0));
            }
        }
        reply.headers.sort();
        self.is_protobuf = reply.header("content-type").starts_with(PROTOBUF);
        Some(reply)
    }

    /// More of the body, or `None` at its end.
    fn chunk(&mut self) -> Option<Vec<u8>> {
        match &mut self.connection {
            Connection::Two { is_over: true, .. } | Connection::One { unread: Some(0), .. } => None,
            Connection::Two { wire, stream: wanted, is_over } => {
                let is_ours = |frame: &Frame| matches!(frame, Frame::Data { stream, .. } | Frame::Reset { stream, .. } if stream == wanted);
                let Frame::Data { bytes, end, .. } = wire.until(is_ours) else {
                    self.was_reset = true;
                    return None;
                };
                *is_over = end;
                Some(bytes)
            }
            Connection::One { stream, unread } => {
                let length = unread.unwrap_or_else(|| usize::from_str_radix(&line(stream).unwrap(), 16).unwrap());
                let mut bytes = vec![0; length];
                stream.read_exact(&mut bytes).unwrap();
                if unread.is_none() {
                    assert_eq!(line(stream).unwrap(), "");
                }
                *unread = (unread.is_some() || length == 0).then_some(0);
                Some(bytes)
            }
        }
    }

    pub fn try_finish(&mut self) -> Option<Reply> {
        let head = self.head()?;
        let body = std::iter::from_fn(|| self.chunk()).flatten().collect();
        (!self.was_reset).then_some(Reply { body, ..head })
    }

    #[track_caller]
    pub fn finish(&mut self) -> Reply {
        self.try_finish().expect("the call was cut off")
    }

    #[track_caller]
    pub fn send(&mut self, line: &str, body: impl AsRef<[u8]>) -> Reply {
        self.start(line, body);
        self.finish()
    }

    #[track_caller]
    pub fn get(&mut self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), "")
    }

    #[track_caller]
    pub fn watching(mut self, path: &str) -> Self {
        self.start(&format!("GET {path}"), "");
        self.head().unwrap().is(200);
        self
    }

    /// Asks to upgrade this HTTP/1.1 connection, and gives the server's answer.
    pub fn open_websocket(&mut self, path: &str) -> Reply {
        let upgrade = [("connection", "Upgrade"), ("upgrade", "websocket"), ("origin", "http://localhost")];
        let handshake = [("sec-websocket-version", "13"), ("sec-websocket-key", "a3ViZWZhdWx0IHRlc3RzIQ==")];
        self.headers.extend(upgrade.into_iter().chain(handshake).map(|(name, value)| (name.into(), value.into())));
        self.start(&format!("GET {path}"), "");
        let head = self.head().unwrap();
        self.is_websocket = head.status == 101;
        head
    }

    /// `None` for the frame that closes it.
    fn websocket_message(&mut self) -> Option<Vec<u8>> {
        let mut read = |length: usize| {
            let mut bytes = vec![0; length];
            self.raw().read_exact(&mut bytes).expect("the WebSocket broke off");
            bytes
        };
        let number = |bytes: Vec<u8>| bytes.into_iter().fold(0, |number, byte| number << 8 | usize::from(byte));
        let start = read(2);
        let length = match start[1] {
            126 => number(read(2)),
            127 => number(read(8)),
            short => short.into(),
        };
        let payload = read(length);
        match start[0] {
            0x81 => assert_eq!(payload[0], b'{'),
            0x82 => assert_ne!(payload[0], b'{'),
            other => assert_eq!(other, 0x88),
        }
        (start[0] != 0x88).then_some(payload)
    }

    /// With its framing, except over WebSocket. `None` at the clean end of the watch.
    pub fn event(&mut self) -> Option<String> {
        if self.is_websocket {
            return self.websocket_message().map(|message| String::from_utf8_lossy(&message).into());
        }
        loop {
            let length = match self.unread_events.first_chunk() {
                Some(prefix) if self.is_protobuf => Some(4 + u32::from_be_bytes(*prefix) as usize),
                _ => self
                    .unread_events
                    .iter()
                    .position(|byte| *byte == b'\n')
                    .map(|end| end + 1)
                    .filter(|_| !self.is_protobuf),
            };
            if let Some(length) = length.filter(|length| *length <= self.unread_events.len()) {
                return Some(String::from_utf8_lossy(self.unread_events.drain(..length).as_slice()).into());
            }
            let more = self.chunk();
            assert!(!self.was_reset, "the watch was reset");
            self.unread_events.extend(more?);
        }
    }

    /// Asserts that the next events hold these texts, one each.
    #[track_caller]
    pub fn expect(&mut self, texts: &[&str]) {
        for text in texts {
            super::assert_contains(&self.event().expect("the watch has ended"), text);
        }
    }
}

fn line(stream: &mut Tls) -> Option<String> {
    let mut line = String::new();
    let read = stream.read_line(&mut line);
    assert!(!read.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "no answer came");
    read.ok().filter(|length| *length > 0).map(|_| line.trim_end().into())
}
