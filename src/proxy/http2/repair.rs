//! Replaces an `:authority` that h2 would refuse, such as kube-apiserver 1.22's `#initially=[http://...]`.
//!
//! A client uses one authority for a whole connection, so the first header block decides. If it needs repair,
//! every block is encoded anew, since each depends on the ones before. Otherwise this steps aside for good.

use std::io;

use http::uri::Authority;
use loona_hpack::{Decoder, Encoder};

use super::MAX_HEADERS_BYTES;
use super::frames::{self, HEAD, Head};

/// The size of the HPACK table, which the proxy leaves at its default.
const TABLE_SIZE: usize = 4096;
/// What HPACK counts for each field, beyond its name and value.
const FIELD_OVERHEAD: usize = 32;

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

pub struct Repair {
    replacement: Authority,
    is_needed: Option<bool>,
    codec: Box<(Decoder<'static>, Encoder<'static>)>,
    /// The frames of the current block, as they came.
    frames: Vec<u8>,
}

impl Repair {
    pub fn new(replacement: Authority) -> Self {
        let mut decoder = Decoder::new();
        decoder.set_max_allowed_table_size(TABLE_SIZE);
        Self { replacement, is_needed: None, codec: Box::new((decoder, Encoder::new())), frames: Vec::new() }
    }

    pub fn is_needless(&self) -> bool {
        self.is_needed == Some(false)
    }

    /// Takes a HEADERS or CONTINUATION frame, and gives the frames for h2 once the block is complete.
    pub fn take(&mut self, head: Head, frame: &[u8]) -> io::Result<Vec<u8>> {
        self.frames.extend_from_slice(frame);
        let is_complete = head.has(frames::END_HEADERS);
        if !is_complete && self.frames.len() <= MAX_HEADERS_BYTES as usize {
            return Ok(Vec::new());
        }
        let original = std::mem::take(&mut self.frames);
        let decoded =
            join(&original).filter(|_| is_complete).and_then(|(first, block)| Some((first, self.decode(&block)?)));
        let is_bad =
            |(name, value): &(Vec<u8>, Vec<u8>)| name == b":authority" && Authority::try_from(&value[..]).is_err();
        if !*self.is_needed.get_or_insert_with(|| decoded.as_ref().is_some_and(|(_, fields)| fields.iter().any(is_bad)))
        {
            return Ok(original);
        }
        let (first, fields) =
            decoded.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "malformed or oversized header block"))?;
        let replacement = self.replacement.as_str().as_bytes();
        let repaired =
            fields.iter().map(|field| (&field.0[..], if is_bad(field) { replacement } else { &field.1[..] }));
        Ok(split(first, &self.codec.1.encode(repaired)))
    }

    fn decode(&mut self, block: &[u8]) -> Option<Fields> {
        let mut fields = Vec::new();
        let mut size = 0;
        let decoded = self.codec.0.decode_with_cb(block, |name, value| {
            size += name.len() + value.len() + FIELD_OVERHEAD;
            if size <= MAX_HEADERS_BYTES as usize {
                fields.push((name.into_owned(), value.into_owned()));
            }
        });
        (decoded.is_ok() && size <= MAX_HEADERS_BYTES as usize).then_some(fields)
    }
}

/// The first frame's head, and the block without padding and priority.
fn join(mut bytes: &[u8]) -> Option<(Head, Vec<u8>)> {
    let first = Head::read(bytes).filter(|head| head.kind == frames::HEADERS)?;
    let mut payload = bytes.get(HEAD..HEAD + first.length)?;
    bytes = &bytes[HEAD + first.length..];
    if first.has(frames::PADDED) {
        let (padding, rest) = payload.split_first()?;
        payload = &rest[..rest.len().checked_sub(usize::from(*padding))?];
    }
    let mut block = payload.get(if first.has(frames::PRIORITY) { 5 } else { 0 }..)?.to_vec();
    while !bytes.is_empty() {
        let head = Head::read(bytes).filter(|head| head.kind == frames::CONTINUATION && head.stream == first.stream)?;
        block.extend_from_slice(bytes.get(HEAD..HEAD + head.length)?);
        bytes = &bytes[HEAD + head.length..];
    }
    Some((first, block))
}

fn split(first: Head, mut block: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let mut kind = frames::HEADERS;
    let mut flags = first.flags & frames::END_STREAM;
    while block.len() > frames::MAX_PAYLOAD_BYTES {
        frames::write(&mut out, kind, flags, first.stream, &block[..frames::MAX_PAYLOAD_BYTES]);
        (block, kind, flags) = (&block[frames::MAX_PAYLOAD_BYTES..], frames::CONTINUATION, 0);
    }
    frames::write(&mut out, kind, flags | frames::END_HEADERS, first.stream, block);
    out
}
