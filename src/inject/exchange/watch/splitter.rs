//! Cuts a stream into its messages, wherever the chunks happen to end.

use bytes::{Bytes, BytesMut};

use crate::inject::exchange::websocket;
use crate::inject::injector::{MemoryBudget, Reservation};

/// A message up to this size is always put together. Its stream's own buffers are larger.
const UNCOUNTED_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Framing {
    /// A header of this many bytes, whose last four are the big-endian length of what follows.
    Prefixed(usize),
    /// Each message ends with a newline.
    Lines,
    WebSocket,
}

/// Pieces keep their framing, so that sending them all on gives the original bytes.
#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    Whole(Bytes),
    /// The first bytes of a message that is past its own limit, or that of all that the proxy holds.
    Start(Bytes),
    Continuation(Bytes),
}

pub struct Splitter {
    framing: Framing,
    limit: usize,
    chunk: Bytes,
    partial: BytesMut,
    share: Option<Reservation>,
    /// What is missing of a message that is past the limit.
    oversize: Option<usize>,
}

impl Splitter {
    pub fn new(framing: Framing, limit: usize) -> Self {
        Self { framing, limit, chunk: Bytes::new(), partial: BytesMut::new(), share: None, oversize: None }
    }

    /// A server sends on all streams in turn, so every watch can be inside a large message at once.
    pub fn counted_in(self, held_memory: &MemoryBudget) -> Self {
        Self { share: Some(held_memory.share()), ..self }
    }

    /// Call it only once [`Self::next`] has given `None`.
    pub fn feed(&mut self, chunk: Bytes) {
        self.chunk = chunk;
    }

    pub fn next(&mut self) -> Option<Piece> {
        while !self.chunk.is_empty() {
            let (take, missing) = self.measure();
            let bytes = self.chunk.split_to(take);
            if self.oversize.is_some() {
                self.oversize = missing;
                return Some(Piece::Continuation(bytes));
            }
            if self.partial.is_empty() && missing.is_none() {
                return Some(Piece::Whole(bytes));
            }
            if let Some(missing) = missing {
                self.reserve_whole(missing.saturating_add(self.partial.len() + take));
            }
            self.partial.extend_from_slice(&bytes);
            if missing.is_none() {
                return Some(Piece::Whole(self.take_unfinished()));
            }
            let has_room = self.partial.len() <= UNCOUNTED_BYTES
                || self.share.as_mut().is_none_or(|share| share.resize(self.partial.capacity()));
            if self.partial.len() > self.limit || !has_room {
                self.oversize = missing;
                return Some(Piece::Start(self.take_unfinished()));
            }
        }
        None
    }

    /// A buffer that grows step by step leaves one of each smaller size behind, which the allocator keeps for seconds.
    fn reserve_whole(&mut self, size: usize) {
        let is_wanted = size > self.partial.capacity().max(UNCOUNTED_BYTES) && size <= self.limit;
        // The size is only the sender's word, so nothing is reserved that is not counted.
        if is_wanted && self.share.as_mut().is_some_and(|share| share.try_resize(size)) {
            let start = std::mem::replace(&mut self.partial, BytesMut::with_capacity(size));
            self.partial.extend_from_slice(&start);
        }
    }

    /// How much of the chunk belongs to the current message, and how much is missing after that, if any is.
    fn measure(&self) -> (usize, Option<usize>) {
        let start = self.partial.iter().chain(&self.chunk).copied();
        let whole = match self.framing {
            Framing::Lines => {
                return memchr::memchr(b'\n', &self.chunk)
                    .map_or((self.chunk.len(), Some(usize::MAX)), |end| (end + 1, None));
            }
            _ if self.oversize.is_some() => self.oversize,
            Framing::Prefixed(header) => {
                let mut length = start.skip(header - 4);
                let mut length =
                    || Some(u32::from_be_bytes([length.next()?, length.next()?, length.next()?, length.next()?]));
                length().map(|length| header + length as usize)
            }
            Framing::WebSocket => websocket::lengths(start).map(|(header, payload)| header.saturating_add(payload)),
        };
        let wanted = whole.map(|whole| whole - self.partial.len());
        let wanted = wanted.unwrap_or(usize::MAX);
        let take = wanted.min(self.chunk.len());
        (take, (take < wanted).then_some(wanted - take))
    }

    pub fn is_inside_oversize(&self) -> bool {
        self.oversize.is_some()
    }

    /// Forgets the rest, for a stream that is about to be ended.
    pub fn abandon(&mut self) {
        self.take_unfinished();
        self.chunk.clear();
        self.oversize = None;
    }

    pub fn take_unfinished(&mut self) -> Bytes {
        self.share.iter_mut().for_each(|share| share.shrink_to(0));
        std::mem::take(&mut self.partial).freeze()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{chunked, seeded};

    /// Joins the pieces of oversize messages again.
    fn messages(framing: Framing, limit: usize, chunks: Vec<Bytes>) -> Vec<Vec<u8>> {
        let mut splitter = Splitter::new(framing, limit);
        let mut messages = Vec::<Vec<u8>>::new();
        for chunk in chunks {
            splitter.feed(chunk);
            while let Some(piece) = splitter.next() {
                assert!(splitter.partial.len() <= limit);
                match piece {
                    Piece::Whole(bytes) | Piece::Start(bytes) => messages.push(bytes.into()),
                    Piece::Continuation(bytes) => messages.last_mut().unwrap().extend(bytes),
                }
            }
        }
        messages.extend(Some(splitter.take_unfinished().to_vec()).filter(|rest| !rest.is_empty()));
        messages
    }

    #[test]
    fn room_for_a_whole_message_is_reserved_at_once_if_it_is_counted_and_fits() {
        let size = 100_000;
        let start = Bytes::from([&[0][..], &(size as u32 - 5).to_be_bytes(), b"start"].concat());
        let capacity_of = |splitter: &mut Splitter| {
            splitter.feed(start.clone());
            assert_eq!(splitter.next(), None);
            splitter.partial.capacity()
        };
        let with_limit = |limit| Splitter::new(Framing::Prefixed(5), limit);
        let budget = MemoryBudget::new(Some(150_000));
        let [mut first, mut second] = [size; 2].map(|limit| with_limit(limit).counted_in(&budget));
        assert_eq!(capacity_of(&mut with_limit(size - 1).counted_in(&budget)), start.len());
        assert_eq!(capacity_of(&mut with_limit(size)), start.len());
        assert_eq!([capacity_of(&mut first), capacity_of(&mut second)], [size, start.len()]);
        assert_eq!(budget.bytes(), size);

        drop(first);
        assert_eq!([capacity_of(&mut second), budget.bytes()], [size; 2]);
        assert_eq!(second.take_unfinished(), start.repeat(2));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_same_messages_come_out_however_bytes_are_split(
            payloads in vec(vec(any::<u8>(), 0..40), 0..8), cuts in vec(1..30usize, 1..20), limit in 8..50usize,
        ) {
            let framed: Vec<_> = payloads.iter().map(|payload| [&[0, 0, 0, 0, payload.len() as u8], &payload[..]].concat()).collect();
            prop_assert_eq!(messages(Framing::Prefixed(5), limit, chunked(&framed.concat(), &cuts)), framed);
        }

        #[test]
        fn the_same_lines_come_out_however_bytes_are_split(
            lines in vec("[a-z]{0,40}\n", 0..8), cuts in vec(1..30usize, 1..20), limit in 8..50usize,
        ) {
            let lines: Vec<_> = lines.into_iter().map(String::into_bytes).collect();
            prop_assert_eq!(messages(Framing::Lines, limit, chunked(&lines.concat(), &cuts)), lines);
        }

        #[test]
        fn no_byte_of_garbage_is_lost(garbage in vec(any::<u8>(), 0..200), cuts in vec(1..30usize, 1..20)) {
            prop_assert_eq!(messages(Framing::Prefixed(5), 16, chunked(&garbage, &cuts)).concat(), garbage);
        }
    }
}
