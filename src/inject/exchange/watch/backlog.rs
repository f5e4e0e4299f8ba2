//! The messages of a watch that have arrived and are not yet delivered.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::time::Instant;

use crate::inject::injector::Reservation;

const LIMIT: usize = 64 << 20;

struct Held {
    message: Bytes,
    next_revision: Option<i64>,
    arrived: Instant,
}

pub struct Backlog {
    queue: VecDeque<Held>,
    bytes: usize,
    /// For what a fault keeps back. Other messages only pass through.
    share: Reservation,
}

pub enum OverLimit {
    OfWatch,
    OfProxy,
}

impl Backlog {
    pub fn new(share: Reservation) -> Self {
        Self { queue: VecDeque::new(), bytes: 0, share }
    }

    pub fn push(&mut self, message: Bytes, next_revision: Option<i64>, arrived: Instant) {
        self.bytes += message.len() + size_of::<Held>();
        self.queue.push_back(Held { message, next_revision, arrived });
    }

    /// Counts all of it as kept back. Past a limit, the owner ends the watch.
    pub fn hold(&mut self) -> Result<(), OverLimit> {
        match self.share.resize(self.bytes) {
            _ if self.bytes > LIMIT => Err(OverLimit::OfWatch),
            false => Err(OverLimit::OfProxy),
            true => Ok(()),
        }
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.queue.front().map(|held| held.arrived)
    }

    pub fn pop(&mut self) -> Option<(Bytes, Option<i64>)> {
        let held = self.queue.pop_front()?;
        self.bytes -= held.message.len() + size_of::<Held>();
        self.share.shrink_to(self.bytes);
        if self.queue.is_empty() {
            self.queue.shrink_to(4);
        }
        Some((held.message, held.next_revision))
    }
}
