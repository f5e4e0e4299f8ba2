//! Bodies to HTTP/2 streams.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::SendStream;

use crate::inject::exchange::{Abort, Body, Frame};
use crate::proxy::unread::Charge;

/// How much is handed to h2 before asking whether the peer keeps up. Small calls never have to ask.
const UNCHECKED: usize = 16 << 10;
/// What h2 takes for a stream beyond that.
pub const SEND_BUFFER: usize = 64 << 10;
/// What h2 spends on a queued frame, so that many tiny ones count too.
const FRAME_COST: usize = 256;

pub fn abort_for(error: &h2::Error) -> Abort {
    match error.reason() {
        Some(reason) if error.is_reset() => Abort::Reset(reason.into()),
        _ => Abort::Disconnected,
    }
}

pub enum Pumped {
    Complete,
    /// The body was cut off.
    Aborted(Abort),
    /// The receiving side has reset the stream, or is gone.
    Refused,
}

/// Copies a body to a stream, no faster than the stream's peer reads it.
pub struct Pump {
    body: Body,
    unchecked: usize,
    charge: Charge,
}

impl Pump {
    pub fn new(body: Body, charge: Charge) -> Self {
        Self { body, unchecked: 0, charge }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, to: &mut SendStream<Bytes>) -> Poll<Pumped> {
        loop {
            if self.unchecked >= UNCHECKED {
                to.reserve_capacity(1);
                while to.capacity() == 0 {
                    self.charge.set(self.unchecked + SEND_BUFFER + self.body.peeked());
                    let Some(Ok(_)) = ready!(to.poll_capacity(cx)) else { return Poll::Ready(Pumped::Refused) };
                }
                self.unchecked = 0;
                self.charge.set(0);
            }
            let (sent, is_last) = match ready!(self.body.poll_frame(cx)) {
                Frame::Data(data) => {
                    self.unchecked += data.len().max(FRAME_COST);
                    let is_last = self.body.is_over();
                    (to.send_data(data, is_last), is_last)
                }
                Frame::End(Some(trailers)) => (to.send_trailers(trailers), true),
                Frame::End(None) => (to.send_data(Bytes::new(), true), true),
                Frame::Abort(abort) => return Poll::Ready(Pumped::Aborted(abort)),
            };
            if sent.is_err() || is_last {
                return Poll::Ready(if sent.is_ok() { Pumped::Complete } else { Pumped::Refused });
            }
        }
    }
}
