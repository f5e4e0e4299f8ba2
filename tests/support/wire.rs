//! HTTP/2 frame by frame, for what libraries hide: pings, resets, GOAWAY, and the exact shape of an answer.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use loona_hpack::{Decoder, Encoder};
use prost::Message;

use super::PATIENCE;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const CANCEL: u32 = 8;
pub const ENHANCE_YOUR_CALM: u32 = 11;
/// An absence cannot be waited for. A test that relies on this also shows the frame coming once it may.
const SILENCE: Duration = Duration::from_millis(300);

pub type Fields = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Headers { stream: u32, fields: Fields, end: bool },
    Data { stream: u32, bytes: Vec<u8>, end: bool },
    Reset { stream: u32, code: u32 },
    Pong,
    GoAway { code: u32, debug: String },
    Closed,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Answer {
    /// The headers, and then the trailers. Each block is sorted, and has no date.
    pub blocks: Vec<Fields>,
    pub data: Vec<u8>,
    pub reset: Option<u32>,
}

impl Answer {
    pub fn field(&self, name: &str) -> &str {
        self.blocks.iter().flatten().find(|(known, _)| known == name).map_or("", |(_, value)| value)
    }
}

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

/// Frames are gathered until something is read, or until [`Self::flush`].
pub struct Wire {
    stream: Box<dyn Stream>,
    socket: TcpStream,
    unsent: Vec<u8>,
    encoder: Encoder<'static>,
    decoder: Decoder<'static>,
    next_stream: u32,
    pub authority: String,
    /// Whether the peer gets its window back for data that was read.
    pub keeps_up: bool,
}

impl Wire {
    pub fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        Self::over(Box::new(socket.try_clone().unwrap()), socket, PREFACE)
    }

    pub fn connect_tls(address: SocketAddr, config: Arc<rustls::ClientConfig>) -> Self {
        Self::with_tls(TcpStream::connect(address).unwrap(), config)
    }

    pub fn with_tls(socket: TcpStream, config: Arc<rustls::ClientConfig>) -> Self {
        let tls = rustls::ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        Self::over(Box::new(rustls::StreamOwned::new(tls, socket.try_clone().unwrap())), socket, PREFACE)
    }

    /// The server's side of the next connection.
    pub fn accept(listener: &TcpListener) -> Self {
        let (mut socket, _) = listener.accept().unwrap();
        let mut wire = Self::over(Box::new(socket.try_clone().unwrap()), socket.try_clone().unwrap(), &[]);
        socket.read_exact(&mut [0; PREFACE.len()]).unwrap();
        wire.flush();
        wire
    }

    fn over(stream: Box<dyn Stream>, socket: TcpStream, preface: &[u8]) -> Self {
        socket.set_nodelay(true).ok();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let unsent = preface.into();
        let encoder = Encoder::new();
        let decoder = Decoder::new();
        let authority = "localhost".into();
        let mut wire = Self { stream, socket, unsent, encoder, decoder, next_stream: 1, authority, keeps_up: true };
        wire.frame(4, 0, 0, &[]);
        wire
    }

    pub fn frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        self.unsent.extend([&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
    }

    /// A failed write shows as [`Frame::Closed`] at the next read.
    pub fn flush(&mut self) {
        self.stream.write_all(&std::mem::take(&mut self.unsent)).and_then(|()| self.stream.flush()).ok();
    }

    pub fn headers(&mut self, stream: u32, fields: &[(&str, &str)], end: bool) {
        let block = self.encoder.encode(fields.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        self.frame(1, 4 | u8::from(end), stream, &block);
    }

    pub fn data(&mut self, stream: u32, bytes: &[u8], end: bool) {
        self.frame(0, end.into(), stream, bytes);
    }

    pub fn reset(&mut self, stream: u32, code: u32) {
        self.frame(3, 0, stream, &code.to_be_bytes());
    }

    pub fn ping(&mut self) {
        self.frame(6, 0, 0, b"kubetest");
    }

    pub fn go_away(&mut self, last_stream: u32, code: u32, debug: &str) {
        self.frame(7, 0, 0, &[&last_stream.to_be_bytes(), &code.to_be_bytes(), debug.as_bytes()].concat());
    }

    pub fn grant(&mut self, stream: u32, bytes: u32) {
        self.frame(8, 0, stream, &bytes.to_be_bytes());
    }

    pub fn request(&mut self, method: &str, path: &str, extra: &[(&str, &str)], end: bool) -> u32 {
        let stream = self.next_stream;
        let authority = self.authority.clone();
        self.next_stream += 2;
        let pseudo = [(":method", method), (":scheme", "http"), (":path", path), (":authority", &authority)];
        self.headers(stream, &[&pseudo, extra].concat(), end);
        stream
    }

    /// Starts a gRPC call, such as `KV/Range`, without a message.
    pub fn open(&mut self, method: &str, extra: &[(&str, &str)]) -> u32 {
        let grpc = [("content-type", "application/grpc"), ("te", "trailers")];
        self.request("POST", &format!("/etcdserverpb.{method}"), &[&grpc, extra].concat(), false)
    }

    pub fn start(&mut self, method: &str, message: &impl Message) -> u32 {
        let stream = self.open(method, &[]);
        self.data(stream, &framed(message), true);
        stream
    }

    pub fn call(&mut self, method: &str, message: &impl Message) -> Answer {
        let stream = self.start(method, message);
        self.answer(stream)
    }

    /// Reads to the end of one stream, and passes over all else.
    pub fn answer(&mut self, wanted: u32) -> Answer {
        let mut answer = Answer::default();
        loop {
            let is_last = match self.next() {
                Frame::Headers { stream, mut fields, end } if stream == wanted => {
                    fields.retain(|(name, _)| name != "date");
                    fields.sort();
                    answer.blocks.push(fields);
                    end
                }
                Frame::Data { stream, bytes, end } if stream == wanted => {
                    answer.data.extend(bytes);
                    end
                }
                Frame::Reset { stream, code } if stream == wanted => answer.reset.replace(code).is_none(),
                Frame::Closed => panic!("the connection closed after {answer:?}"),
                _ => false,
            };
            if is_last {
                return answer;
            }
        }
    }

    /// The next frame that fits. The end of the connection has to be asked for.
    pub fn until(&mut self, fits: impl Fn(&Frame) -> bool) -> Frame {
        loop {
            match self.next() {
                frame if fits(&frame) => return frame,
                frame => assert_ne!(frame, Frame::Closed),
            }
        }
    }

    /// Settings and the peer's pings are answered, and not shown.
    pub fn next(&mut self) -> Frame {
        self.read().expect("no frame came")
    }

    pub fn is_silent(&mut self) -> bool {
        self.socket.set_read_timeout(Some(SILENCE)).unwrap();
        let frame = self.read();
        self.socket.set_read_timeout(Some(PATIENCE)).unwrap();
        frame.is_none()
    }

    fn read(&mut self) -> Option<Frame> {
        loop {
            self.flush();
            let mut head = [0; 9];
            match self.stream.read_exact(&mut head) {
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return None,
                Err(_) => return Some(Frame::Closed),
                Ok(()) => {}
            }
            let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, byte| sum << 8 | u32::from(*byte));
            let stream = number(&head[5..]);
            let end = head[4] & 1 == 1;
            let mut payload = vec![0; number(&head[..3]) as usize];
            self.stream.read_exact(&mut payload).unwrap();
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            match head[3] {
                0 => {
                    if self.keeps_up && !payload.is_empty() {
                        [0, stream].into_iter().for_each(|stream| self.grant(stream, payload.len() as u32));
                    }
                    return Some(Frame::Data { stream, bytes: payload, end });
                }
                1 => {
                    let fields = self.decoder.decode(&payload).unwrap();
                    let fields = fields.iter().map(|(name, value)| (text(name), text(value))).collect();
                    return Some(Frame::Headers { stream, fields, end });
                }
                3 => return Some(Frame::Reset { stream, code: number(&payload) }),
                4 if !end => self.frame(4, 1, 0, &[]),
                6 if end => return Some(Frame::Pong),
                6 => self.frame(6, 1, 0, &payload),
                7 => return Some(Frame::GoAway { code: number(&payload[4..8]), debug: text(&payload[8..]) }),
                _ => {}
            }
        }
    }
}

/// A message with gRPC's prefix.
pub fn framed(message: &impl Message) -> Vec<u8> {
    [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat()
}
