//! Bodies from and to hyper.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame as HttpFrame, Incoming};

use super::Busy;
use crate::inject::exchange::{Abort, Body, Frame, Source};

/// `on_error` is how the body ends if its connection fails.
pub fn incoming(body: Incoming, on_error: Abort) -> Body {
    if body.is_end_stream() { Body::default() } else { Body::streaming(FromHyper { body, on_error }) }
}

struct FromHyper {
    body: Incoming,
    on_error: Abort,
}

impl Source for FromHyper {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        Poll::Ready(match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
            Some(Ok(frame)) => {
                frame.into_data().map_or_else(|other| Frame::End(other.into_trailers().ok()), Frame::Data)
            }
            Some(Err(_)) => Frame::Abort(self.on_error),
            None => Frame::End(None),
        })
    }

    fn is_over(&self) -> bool {
        self.body.is_end_stream()
    }
}

pub struct Outgoing {
    body: Body,
    has_aborted: bool,
    _busy: Option<Busy>,
}

impl Outgoing {
    pub fn new(body: Body) -> Self {
        Self { body, has_aborted: false, _busy: None }
    }

    pub(super) fn holding(body: Body, busy: Busy) -> Self {
        Self { body, has_aborted: false, _busy: Some(busy) }
    }
}

impl HttpBody for Outgoing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<HttpFrame<Bytes>>>> {
        if self.has_aborted {
            return Poll::Ready(Some(Err(io::ErrorKind::ConnectionAborted.into())));
        }
        Poll::Ready(match ready!(self.body.poll_frame(cx)) {
            Frame::Data(data) => Some(Ok(HttpFrame::data(data))),
            Frame::End(trailers) => trailers.map(|trailers| Ok(HttpFrame::trailers(trailers))),
            Frame::Abort(_) => {
                // hyper discards what it has buffered at an error, so that gets a turn to be written first.
                self.has_aborted = true;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        !self.has_aborted && self.body.is_over()
    }
}
