//! Finds the leader in a stream of Raft's messages, so that the proxy needs no credentials to ask with.
//!
//! The stream is an HTTP response in chunks. In it, each message is its length in eight bytes, and then protobuf.

use super::{MAX_HEAD_BYTES, MAX_HEADERS, MemberId, header, take, take_line};
use crate::inject::protobuf;

const LENGTH_BYTES: usize = 8;
/// Enough of a message for the four fields below, which come first.
const START_BYTES: u64 = 48;
const TYPE: u64 = 1;
const TO: u64 = 2;
const FROM: u64 = 3;
const TERM: u64 = 4;
const HEARTBEAT: u64 = 8;
const HEARTBEAT_RESPONSE: u64 = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leadership {
    pub term: u64,
    pub leader: MemberId,
}

#[derive(Default)]
enum Expected {
    #[default]
    Head,
    ChunkSize,
    Data(u64),
    ChunkEnd,
    Nothing,
}

#[derive(Default)]
pub struct HeartbeatReader {
    expected: Expected,
    /// The head, or a line around a chunk.
    text: Vec<u8>,
    /// A message's length and first bytes.
    start: Vec<u8>,
    /// The rest of that message.
    bytes_to_skip: u64,
}

impl HeartbeatReader {
    /// What the last heartbeat in these bytes, or the last answer to one, shows.
    pub fn read(&mut self, mut input: &[u8]) -> Option<Leadership> {
        let mut latest = None;
        while !input.is_empty() {
            match self.expected {
                Expected::Nothing => break,
                Expected::Data(left) => {
                    let data = take(&mut input, left);
                    let left = left - data.len() as u64;
                    self.expected = if left == 0 { Expected::ChunkEnd } else { Expected::Data(left) };
                    latest = self.read_messages(data).or(latest);
                }
                Expected::Head | Expected::ChunkSize | Expected::ChunkEnd => {
                    let is_whole_line = take_line(&mut self.text, &mut input);
                    if self.text.len() > MAX_HEAD_BYTES {
                        self.expected = Expected::Nothing;
                    } else if let Some(next) = is_whole_line.then(|| self.after_text()).flatten() {
                        self.expected = next;
                        self.text.clear();
                    }
                }
            }
        }
        latest
    }

    /// `None` for a head that has more lines.
    fn after_text(&self) -> Option<Expected> {
        let next = match self.expected {
            Expected::Head => {
                let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
                let mut response = httparse::Response::new(&mut headers);
                if response.parse(&self.text).is_ok_and(|status| status.is_partial()) {
                    return None;
                }
                let is_chunked = header(response.headers, "transfer-encoding") == Some("chunked");
                (response.code == Some(200) && is_chunked).then_some(Expected::ChunkSize)
            }
            Expected::ChunkSize => match httparse::parse_chunk_size(&self.text) {
                Ok(httparse::Status::Complete((_, size @ 1..))) => Some(Expected::Data(size)),
                _ => None,
            },
            _ => (self.text == b"\r\n").then_some(Expected::ChunkSize),
        };
        Some(next.unwrap_or(Expected::Nothing))
    }

    fn read_messages(&mut self, mut data: &[u8]) -> Option<Leadership> {
        let mut latest = None;
        while !data.is_empty() {
            self.bytes_to_skip -= take(&mut data, self.bytes_to_skip).len() as u64;
            let missing = self.missing_from_start();
            self.start.extend_from_slice(take(&mut data, missing));
            if let Some(length) = self.length().filter(|_| self.missing_from_start() == 0) {
                latest = leadership_in(&self.start[LENGTH_BYTES..]).or(latest);
                self.bytes_to_skip = length.saturating_sub(START_BYTES);
                self.start.clear();
            }
        }
        latest
    }

    fn length(&self) -> Option<u64> {
        self.start.first_chunk().copied().map(u64::from_be_bytes)
    }

    fn missing_from_start(&self) -> u64 {
        LENGTH_BYTES as u64 + self.length().unwrap_or(0).min(START_BYTES) - self.start.len() as u64
    }
}

fn leadership_in(start: &[u8]) -> Option<Leadership> {
    let field = |number| protobuf::find(start, &[number]).map(|field| field.integer as u64);
    let leader = match field(TYPE)? {
        HEARTBEAT => field(FROM)?,
        HEARTBEAT_RESPONSE => field(TO)?,
        _ => return None,
    };
    // A heartbeat without a term only keeps the connection open.
    Some(Leadership { term: field(TERM).filter(|term| *term > 0)?, leader })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{chunked, seeded};

    fn message(kind: u64, from: u64, to: u64, term: u64, entries: &[u8]) -> Vec<u8> {
        let mut body = Vec::new();
        for (number, value) in [(TYPE, kind), (TO, to), (FROM, from), (TERM, term)] {
            protobuf::put_integer(&mut body, number, value as i64);
        }
        protobuf::put_bytes(&mut body, 7, entries);
        [&(body.len() as u64).to_be_bytes()[..], &body].concat()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn only_heartbeats_and_their_answers_name_the_leader(
            chunk_sizes in prop::collection::vec(1..300usize, 1..4),
            read_size in 1..15usize,
        ) {
            let decoy = message(HEARTBEAT, 66, 1, 66, &[]).repeat(9);
            let messages = [
                message(HEARTBEAT, u64::MAX, 1, 2, &[]),
                message(HEARTBEAT, 0, 0, 0, &[]),
                message(3, 5, 1, 9, &decoy),
                message(HEARTBEAT_RESPONSE, 1, 7, 3, &[]),
            ];
            let mut stream = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n".to_vec();
            for chunk in chunked(&messages.concat(), &chunk_sizes) {
                stream.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), &chunk, b"\r\n"].concat());
            }
            let mut reader = HeartbeatReader::default();
            let seen: Vec<_> = stream.chunks(read_size).filter_map(|bytes| reader.read(bytes)).collect();
            prop_assert_eq!(seen, [Leadership { term: 2, leader: u64::MAX }, Leadership { term: 3, leader: 7 }]);
        }
    }
}
