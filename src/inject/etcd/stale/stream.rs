//! Sets the revision in the answer to a `RangeStream`. Only its last message has a header.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};

use super::with_header_revision;
use crate::inject::etcd::grpc;
use crate::inject::etcd::messages::HEADER;
use crate::inject::exchange::watch::{Framing, Piece, Splitter};
use crate::inject::exchange::{Body, Frame, Source};
use crate::inject::protobuf;

/// The key of a message's only field, which holds a part of the `RangeResponse`.
const PART_KEY: u8 = 1 << 3 | 2;
/// A header comes first in its part, so the rest need not be put together.
const START: usize = 1 << 10;

pub fn backdated(body: Body, revision: i64) -> Body {
    Body::streaming(Backdated {
        body,
        splitter: Splitter::new(Framing::Prefixed(grpc::PREFIX), START),
        revision,
        last: None,
    })
}

struct Backdated {
    body: Body,
    splitter: Splitter,
    revision: i64,
    last: Option<Frame>,
}

impl Source for Backdated {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        loop {
            let data = match (self.splitter.next(), self.last.take()) {
                (_, Some(last)) => return Poll::Ready(last),
                (Some(Piece::Whole(start) | Piece::Start(start)), _) => edited(&start, self.revision).unwrap_or(start),
                (Some(Piece::Continuation(data)), _) => data,
                (None, _) => match ready!(self.body.poll_frame(cx)) {
                    Frame::Data(data) => {
                        self.splitter.feed(data);
                        continue;
                    }
                    last => {
                        self.last = Some(last);
                        self.splitter.take_unfinished()
                    }
                },
            };
            if !data.is_empty() {
                return Poll::Ready(Frame::Data(data));
            }
        }
    }
}

/// For the first bytes of a message. `None` if it has no header.
fn edited(start: &[u8], revision: i64) -> Option<Bytes> {
    let length = grpc::plain_length(start)?;
    let message = &start[grpc::PREFIX..];
    let mut part = message.strip_prefix(&[PART_KEY])?;
    let part_length = usize::try_from(decode_varint(&mut part).ok()?).ok()?;
    let header = protobuf::fields(part).next()?.ok().filter(|field| field.number == HEADER)?;
    let new_header = with_header_revision(header.raw, revision).ok()?;
    let rest = &part[header.raw.len()..];
    let mut new_start = vec![PART_KEY];
    encode_varint(part_length.checked_sub(header.raw.len())?.checked_add(new_header.len())? as u64, &mut new_start);
    new_start.extend(new_header);
    let new_length = length.checked_sub(message.len() - rest.len())? + new_start.len();
    Some([&grpc::prefix(new_length)[..], &new_start, rest].concat().into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::inject::etcd::messages::HEADER_REVISION;

    fn message(revision: Option<i64>, size: usize) -> Bytes {
        let [mut header, mut part, mut message] = [(); 3].map(|()| Vec::new());
        if let Some(revision) = revision {
            protobuf::put_integer(&mut header, HEADER_REVISION, revision);
            protobuf::put_bytes(&mut part, HEADER, &header);
        }
        protobuf::put_bytes(&mut part, 2, &vec![7; size]);
        protobuf::put_bytes(&mut message, 1, &part);
        grpc::frame(&message)
    }

    struct Chunks(Bytes, usize);

    impl Source for Chunks {
        fn poll_frame(&mut self, _: &mut Context<'_>) -> Poll<Frame> {
            let chunk = self.0.split_to(self.1.min(self.0.len()));
            Poll::Ready(if chunk.is_empty() { Frame::End(None) } else { Frame::Data(chunk) })
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn only_the_revision_changes_however_the_stream_is_cut(size in prop_oneof![110..130usize, 0..4000usize], chunk in 1..3000usize) {
            let stream = |revision| [message(None, size), message(Some(revision), size)].concat();
            let mut body = backdated(Body::streaming(Chunks(stream(1 << 20).into(), chunk)), 5);
            let read = futures_util::FutureExt::now_or_never(body.peek(usize::MAX)).unwrap();
            prop_assert_eq!(&read[..], stream(5));
        }
    }
}
