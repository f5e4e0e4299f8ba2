//! Bodies from HTTP/2 streams.
//!
//! h2 does not tell how much it holds for a whole connection, and each small frame there keeps a large buffer alive.
//! So what nobody has asked for is moved out of h2 from time to time, packed and counted.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use h2::RecvStream;

use super::stream::abort_for;
use crate::inject::exchange::{Body, Frame, Source};
use crate::proxy::flow::Flow;
use crate::proxy::route::Route;
use crate::proxy::unread::{Charge, ReceiveBuffer};

/// Smaller chunks are copied.
const LARGE_CHUNK: usize = 8 << 10;

pub struct Incoming(Rc<RefCell<Stream>>);

struct Stream {
    from: RecvStream,
    /// Taken from h2, and still inside the stream's window.
    queue: VecDeque<Bytes>,
    /// Small chunks, which come after the queue.
    tail: BytesMut,
    queued: usize,
    charge: Charge,
}

impl Incoming {
    pub fn new(from: RecvStream, route: &Route, flow: Flow) -> Self {
        let charge = route.faults.unread.charge(flow);
        let stream = Stream { from, queue: VecDeque::new(), tail: BytesMut::new(), queued: 0, charge };
        let stream = Rc::new(RefCell::new(stream));
        route.faults.unread.include_in_sweeps(Rc::<RefCell<Stream>>::downgrade(&stream));
        Self(stream)
    }

    pub fn request_body(from: RecvStream, route: &Route) -> Body {
        if from.is_end_stream() { Body::default() } else { Body::streaming(Self::new(from, route, Flow::Request)) }
    }
}

impl ReceiveBuffer for Stream {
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
}

impl Stream {
    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            self.queue.push_back(std::mem::take(&mut self.tail).freeze());
        }
    }

    fn recount(&mut self) {
        self.charge.set(self.queued);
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
