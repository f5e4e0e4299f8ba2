//! Large buffers, lent to a connection only while it has bytes in them.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, ReadBuf};

pub const BUFFER_SIZE: usize = 128 << 10;
const MAX_IDLE: usize = 8;

thread_local! {
    static IDLE: RefCell<Vec<Box<[u8]>>> = const { RefCell::new(Vec::new()) };
}

/// A queue of bytes that holds no memory while it is empty.
#[derive(Default)]
pub struct Buffer {
    storage: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Buffer {
    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.start..self.end]
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    pub fn room(&self) -> usize {
        BUFFER_SIZE - (self.end - self.start)
    }

    /// Reads once, into all the room that there is, and returns how many bytes that gave.
    pub fn poll_read_from(
        &mut self,
        cx: &mut Context<'_>,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> Poll<io::Result<usize>> {
        self.make_room(self.room());
        let mut room = ReadBuf::new(&mut self.storage[self.end..]);
        let read = Pin::new(reader).poll_read(cx, &mut room);
        let length = room.filled().len();
        self.end += length;
        self.consume(0);
        read.map_ok(|()| length)
    }

    /// The caller has checked that there is room.
    pub fn push(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        self.make_room(bytes.len());
        self.storage[self.end..self.end + bytes.len()].copy_from_slice(bytes);
        self.end += bytes.len();
    }

    fn make_room(&mut self, length: usize) {
        if self.storage.is_empty() {
            self.storage = IDLE.with_borrow_mut(Vec::pop).unwrap_or_else(|| vec![0; BUFFER_SIZE].into());
        } else if self.end + length > BUFFER_SIZE {
            self.storage.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
    }

    pub fn consume(&mut self, length: usize) {
        self.start += length;
        if self.is_empty() && !self.storage.is_empty() {
            let storage = std::mem::take(self).storage;
            IDLE.with_borrow_mut(|idle| idle.extend((idle.len() < MAX_IDLE).then_some(storage)));
        }
    }
}
