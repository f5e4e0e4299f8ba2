//! Bodies from HTTP/2 streams.
//!
//! h2 does not tell how much it holds for a whole connection, and each small frame there keeps a large buffer alive.
//! So what nobody has asked for is moved out of h2 from time to time, packed and counted.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use h2::RecvStream;

use super::stream::abort_for;
use crate::inject::exchange::{Body, Frame, Source};
use crate::proxy::conditions::Flow;
use crate::proxy::connection::Route;
use crate::proxy::unread::Charge;

/// Smaller chunks are copied.
const LARGE_CHUNK: usize = 8 << 10;
/// A sweep is due after this many bytes were received, and as many again for each thousand streams.
const SWEEP_BYTES: usize = 64 << 10;

pub struct Incoming(Rc<RefCell<Stream>>);

struct Stream {
    from: RecvStream,
    /// Taken from h2, and still inside the stream's window.
    queue: VecDeque<Bytes>,
    /// Small chunks, which come after the queue.
    tail: BytesMut,
    queued: usize,
    charge: Option<Charge>,
}

/// Those of one connection, in both directions.
#[derive(Default)]
pub struct Streams(RefCell<Vec<Weak<RefCell<Stream>>>>);

impl Streams {
    pub fn sweep_if_due(&self, route: &Route) {
        let mut streams = self.0.borrow_mut();
        let received = &route.conditions.unread.received;
        if received.get() >= SWEEP_BYTES + SWEEP_BYTES / 1000 * streams.len() {
            received.set(0);
            streams.retain(|stream| stream.upgrade().inspect(|stream| stream.borrow_mut().take_in()).is_some());
        }
    }
}

impl Incoming {
    /// The proxy's own calls have no route.
    pub fn new(from: RecvStream, route: Option<&Route>, flow: Flow) -> Self {
        let charge = route.map(|route| route.conditions.unread.charge(flow));
        let stream = Stream { from, queue: VecDeque::new(), tail: BytesMut::new(), queued: 0, charge };
        let stream = Rc::new(RefCell::new(stream));
        route.inspect(|route| route.streams.0.borrow_mut().push(Rc::downgrade(&stream)));
        Self(stream)
    }

    pub fn request_body(from: RecvStream, route: &Route) -> Body {
        if from.is_end_stream() {
            Body::default()
        } else {
            Body::streaming(Self::new(from, Some(route), Flow::Request))
        }
    }
}

impl Stream {
    /// It asks only for data that is there, so the reader's own waker stays in place.
    fn take_in(&mut self) {
        while self.from.flow_control().used_capacity() > self.queued
            && let Poll::Ready(Some(Ok(data))) = self.from.poll_data(&mut Context::from_waker(Waker::noop()))
        {
            self.queued += data.len();
            if data.len() >= LARGE_CHUNK {
                self.close_tail();
                self.queue.push_back(data);
            } else {
                self.tail.extend_from_slice(&data);
                if self.tail.len() >= LARGE_CHUNK {
                    self.close_tail();
                }
            }
        }
        self.recount();
    }

    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            self.queue.push_back(std::mem::take(&mut self.tail).freeze());
        }
    }

    fn recount(&mut self) {
        if let Some(charge) = &mut self.charge {
            charge.set(self.queued);
        }
    }

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, h2::Error>>> {
        if self.queue.is_empty() {
            self.close_tail();
        }
        let Some(data) = self.queue.pop_front() else { return self.from.poll_data(cx) };
        self.queued -= data.len();
        self.recount();
        Poll::Ready(Some(Ok(data)))
    }
}

impl Source for Incoming {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        let stream = &mut *self.0.borrow_mut();
        let frame = match ready!(stream.poll_data(cx)) {
            Some(data) => data.map(|data| {
                stream.from.flow_control().release_capacity(data.len()).ok();
                Frame::Data(data)
            }),
            None => ready!(stream.from.poll_trailers(cx)).map(Frame::End),
        };
        Poll::Ready(frame.unwrap_or_else(|error| Frame::Abort(abort_for(&error))))
    }

    fn is_over(&self) -> bool {
        let stream = self.0.borrow();
        stream.queued == 0 && stream.from.is_end_stream()
    }
}
