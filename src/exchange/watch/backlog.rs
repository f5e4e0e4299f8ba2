//! The messages of a watch that have arrived and are not yet delivered.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::time::Instant;

const LIMIT: usize = 64 << 20;

struct Held {
    message: Bytes,
    next_revision: Option<i64>,
    arrived: Instant,
}

#[derive(Default)]
pub struct Backlog {
    queue: VecDeque<Held>,
    bytes: usize,
}

pub struct OverLimit;

impl Backlog {
    /// The message is kept even past the limit; the owner then ends the watch.
    pub fn push(&mut self, message: Bytes, next_revision: Option<i64>, arrived: Instant) -> Result<(), OverLimit> {
        self.bytes += message.len() + size_of::<Held>();
        self.queue.push_back(Held { message, next_revision, arrived });
        if self.bytes > LIMIT { Err(OverLimit) } else { Ok(()) }
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.queue.front().map(|held| held.arrived)
    }

    pub fn pop(&mut self) -> Option<(Bytes, Option<i64>)> {
        let held = self.queue.pop_front()?;
        self.bytes -= held.message.len() + size_of::<Held>();
        if self.queue.is_empty() {
            self.queue.shrink_to(4);
        }
        Some((held.message, held.next_revision))
    }
}
