//! Watches frames on their way to h2, which would hide pings and a graceful GOAWAY from the relay.

use std::io;

use bytes::{Buf, Bytes};
use tokio::io::ReadBuf;

use super::frames::{self, GoAway, HEAD, Head, Settings};
use super::repair::Repair;

/// Pings that wait for the other side. Further ones go unanswered, as they would by a silent peer.
pub const MAX_PINGS: usize = 64;

pub type PingData = [u8; 8];

/// What was kept from h2, or seen in passing. The relay takes it from here.
#[derive(Default)]
pub struct Noticed {
    pub pings: Vec<PingData>,
    pub pongs: Vec<PingData>,
    pub settings_acked: bool,
    pub goaway: Option<GoAway>,
}

#[derive(Default)]
pub struct Inbound {
    pub noticed: Option<Noticed>,
    /// The pings that the relay sent on this leg. Answers to others are h2's.
    pub awaited_pongs: Vec<PingData>,
    pub settings: Option<Settings>,
    /// h2 sends SETTINGS once, so every later acknowledgement is the relay's.
    pub first_settings_acked: bool,
    pub last_stream: u32,
    /// Whether one ping at a time that is not diverted is left in [`Self::own_ping`], in place of going to h2.
    pub keeps_own_ping: bool,
    pub own_ping: Option<PingData>,
    repair: Option<Repair>,
    /// Bytes that go on without a look.
    passing: usize,
    /// Frames that take the place of what came.
    replacement: Bytes,
}

impl Inbound {
    pub fn from_client(repair: Repair) -> Self {
        Self { repair: Some(repair), passing: frames::PREFACE.len(), ..Self::default() }
    }

    /// Moves bytes from `input` to `out`, and returns how many it took. It stops at a frame that it has to see whole.
    pub fn filter(
        &mut self,
        input: &[u8],
        out: &mut ReadBuf<'_>,
        diverts_pings: impl Fn() -> bool,
    ) -> io::Result<usize> {
        let mut rest = input;
        while out.remaining() > 0 {
            if !self.replacement.is_empty() {
                let length = self.replacement.len().min(out.remaining());
                out.put_slice(&self.replacement[..length]);
                self.replacement.advance(length);
            } else if self.passing > 0 && !rest.is_empty() {
                let length = self.passing.min(rest.len()).min(out.remaining());
                out.put_slice(&rest[..length]);
                (self.passing, rest) = (self.passing - length, &rest[length..]);
            } else if let Some(head) = Head::read(rest) {
                let size = HEAD + head.length;
                if !self.is_of_interest(head) {
                    self.passing = size;
                    // Given only the head, h2 makes room for the frame, and does not have to move half of it there.
                    if size > out.remaining() && out.remaining() >= HEAD {
                        out.put_slice(&rest[..HEAD]);
                        (self.passing, rest) = (head.length, &rest[HEAD..]);
                        break;
                    }
                } else if let Some(frame) = rest.get(..size) {
                    if self.take(head, frame, &diverts_pings)? { rest = &rest[size..] } else { self.passing = size }
                } else {
                    break;
                }
            } else {
                break;
            }
        }
        Ok(input.len() - rest.len())
    }

    /// What is malformed is left to h2, which answers it properly.
    fn is_of_interest(&mut self, head: Head) -> bool {
        if head.kind == frames::HEADERS {
            self.last_stream = self.last_stream.max(head.stream);
        }
        head.length <= frames::MAX_PAYLOAD_BYTES
            && match head.kind {
                frames::SETTINGS | frames::PING | frames::GOAWAY => head.stream == 0,
                frames::HEADERS | frames::CONTINUATION => self.repair.is_some(),
                _ => false,
            }
    }

    /// Returns whether the frame is kept from h2.
    fn take(&mut self, head: Head, frame: &[u8], diverts_pings: impl Fn() -> bool) -> io::Result<bool> {
        let payload = &frame[HEAD..];
        Ok(match (head.kind, head.has(frames::ACK), PingData::try_from(payload)) {
            (frames::PING, false, Ok(data)) if diverts_pings() => {
                let pings = &mut self.noticed.get_or_insert_default().pings;
                pings.extend((pings.len() < MAX_PINGS).then_some(data));
                true
            }
            (frames::PING, false, Ok(data)) if self.keeps_own_ping && self.own_ping.is_none() => {
                self.own_ping = Some(data);
                true
            }
            (frames::PING, true, Ok(data)) => {
                let awaited = self.awaited_pongs.iter().position(|awaited| *awaited == data);
                awaited
                    .inspect(|index| self.noticed.get_or_insert_default().pongs.push(self.awaited_pongs.remove(*index)))
                    .is_some()
            }
            (frames::SETTINGS, true, _) => {
                self.noticed.get_or_insert_default().settings_acked = true;
                std::mem::replace(&mut self.first_settings_acked, true)
            }
            (frames::SETTINGS, false, _) => {
                self.settings.get_or_insert_with(|| Settings::read(payload));
                false
            }
            (frames::GOAWAY, ..) => {
                self.noticed.get_or_insert_default().goaway = GoAway::read(payload);
                false
            }
            (frames::HEADERS | frames::CONTINUATION, ..) if let Some(repair) = &mut self.repair => {
                self.replacement = repair.take(head, frame)?.into();
                self.repair.take_if(|repair| repair.is_needless());
                true
            }
            _ => false,
        })
    }
}

#[cfg(test)]
mod tests {
    use loona_hpack::{Decoder, Encoder};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{chunked, seeded};

    fn through(chunks: Vec<Bytes>, room: usize) -> io::Result<(Vec<u8>, Option<Noticed>)> {
        let mut inbound = Inbound::from_client(Repair::new(http::uri::Authority::from_static("etcd:2379")));
        let mut waiting = Vec::new();
        let mut passed = Vec::new();
        for chunk in chunks {
            waiting.extend(chunk);
            loop {
                let mut storage = vec![0; room];
                let mut out = ReadBuf::new(&mut storage);
                let taken = inbound.filter(&waiting, &mut out, || true)?;
                waiting.drain(..taken);
                passed.extend(out.filled());
                if out.filled().is_empty() {
                    break;
                }
            }
        }
        Ok((passed, inbound.noticed))
    }

    /// Two requests, the first with a continuation, around a ping.
    fn conversation(authority: &str, with_ping: bool) -> Vec<u8> {
        let mut encoder = Encoder::new();
        let mut block = || encoder.encode([(&b":path"[..], &b"/a"[..]), (b":authority", authority.as_bytes())]);
        let first = block();
        let second = block();
        let mut bytes = frames::PREFACE.to_vec();
        frames::write(&mut bytes, frames::SETTINGS, 0, 0, &[]);
        frames::write(&mut bytes, frames::HEADERS, 0, 1, &first[..3]);
        frames::write(&mut bytes, frames::CONTINUATION, frames::END_HEADERS, 1, &first[3..]);
        if with_ping {
            frames::write(&mut bytes, frames::PING, 0, 0, &[7; 8]);
        }
        frames::write(&mut bytes, frames::DATA, frames::END_STREAM, 1, &[frames::PING; 40]);
        frames::write(&mut bytes, frames::HEADERS, frames::END_HEADERS | frames::END_STREAM, 3, &second);
        bytes
    }

    fn authorities(mut bytes: &[u8]) -> Vec<String> {
        let mut decoder = Decoder::new();
        let mut found = Vec::new();
        bytes = &bytes[frames::PREFACE.len()..];
        while let Some(head) = Head::read(bytes) {
            if head.kind == frames::HEADERS {
                let fields = decoder.decode(&bytes[HEAD..HEAD + head.length]).unwrap();
                found.push(String::from_utf8(fields[1].1.clone()).unwrap());
            }
            bytes = &bytes[HEAD + head.length..];
        }
        found
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn only_the_ping_is_taken_however_bytes_are_split(cuts in vec(1..40usize, 1..10), room in 1..64usize) {
            let (passed, noticed) = through(chunked(&conversation("127.0.0.1:1", true), &cuts), room).unwrap();
            prop_assert_eq!(passed, conversation("127.0.0.1:1", false));
            prop_assert_eq!(noticed.unwrap().pings, [[7; 8]]);
        }

        #[test]
        fn a_bad_authority_is_replaced_however_bytes_are_split(cuts in vec(1..40usize, 1..10), room in 1..64usize) {
            let (passed, _) = through(chunked(&conversation("#initially=[http://a:1]", true), &cuts), room).unwrap();
            prop_assert_eq!(authorities(&passed), ["etcd:2379", "etcd:2379"]);
        }

        #[test]
        fn a_first_header_block_of_garbage_is_left_to_h2(block in vec(any::<u8>(), 0..60), flags in any::<u8>()) {
            let mut bytes = frames::PREFACE.to_vec();
            frames::write(&mut bytes, frames::HEADERS, flags | frames::END_HEADERS, 1, &block);
            let (passed, _) = through(vec![bytes.clone().into()], 4096).unwrap();
            prop_assert!(passed == bytes || passed.windows(9).any(|window| window == b"etcd:2379"));
        }
    }
}
