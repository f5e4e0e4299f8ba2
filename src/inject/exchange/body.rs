//! A request or response body that streams, and can be looked into without losing anything.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;

use super::Abort;

#[derive(Debug)]
pub enum Frame {
    Data(Bytes),
    /// The last frame, with the trailers if there are any.
    End(Option<HeaderMap>),
    /// The last frame of a body that was cut off.
    Abort(Abort),
}

pub trait Source {
    /// Not called again after a last frame.
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame>;

    /// True if all that is left is an end without trailers.
    fn is_over(&self) -> bool {
        false
    }
}

#[derive(Default)]
pub struct Body {
    /// Read ahead, and still to be delivered.
    head: Bytes,
    rest: Rest,
}

#[derive(Default)]
enum Rest {
    #[default]
    Nothing,
    Last(Box<Frame>),
    Streaming(Box<dyn Source>),
}

impl Body {
    pub fn whole(data: Bytes) -> Self {
        Self { head: data, rest: Rest::Nothing }
    }

    pub fn with_trailers(data: Bytes, trailers: HeaderMap) -> Self {
        Self { head: data, rest: Rest::Last(Box::new(Frame::End(Some(trailers)))) }
    }

    pub fn streaming(source: impl Source + 'static) -> Self {
        Self { head: Bytes::new(), rest: Rest::Streaming(Box::new(source)) }
    }

    pub fn is_over(&self) -> bool {
        self.head.is_empty()
            && match &self.rest {
                Rest::Nothing => true,
                Rest::Last(_) => false,
                Rest::Streaming(source) => source.is_over(),
            }
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        if !self.head.is_empty() {
            return Poll::Ready(Frame::Data(std::mem::take(&mut self.head)));
        }
        if let Rest::Streaming(source) = &mut self.rest
            && let frame = ready!(source.poll_frame(cx))
        {
            if !matches!(frame, Frame::Data(_)) {
                self.rest = Rest::Nothing;
            }
            return Poll::Ready(frame);
        }
        Poll::Ready(match std::mem::take(&mut self.rest) {
            Rest::Last(frame) => *frame,
            _ => Frame::End(None),
        })
    }

    /// Reads ahead until `length` bytes are at hand or the body ends, and shows all that is at hand.
    /// Nothing is lost if it is dropped half way.
    pub async fn peek(&mut self, length: usize) -> &Bytes {
        while self.head.len() < length
            && let Rest::Streaming(source) = &mut self.rest
        {
            match poll_fn(|cx| source.poll_frame(cx)).await {
                Frame::Data(data) if self.head.is_empty() => self.head = data,
                Frame::Data(data) => {
                    // This copies only the first chunk, which is shared with a read buffer.
                    let mut joined = BytesMut::from(std::mem::take(&mut self.head));
                    joined.extend_from_slice(&data);
                    self.head = joined.freeze();
                }
                Frame::End(None) => self.rest = Rest::Nothing,
                last => self.rest = Rest::Last(Box::new(last)),
            }
        }
        &self.head
    }

    /// How many bytes peeking has taken in.
    pub fn peeked(&self) -> usize {
        self.head.len()
    }

    /// The trailers, if peeking has got as far as them.
    pub fn peeked_trailers(&self) -> Option<&HeaderMap> {
        match &self.rest {
            Rest::Last(frame) if let Frame::End(trailers) = &**frame => trailers.as_ref(),
            _ => None,
        }
    }

    /// Replaces the bytes that peeking showed.
    pub fn replace_peeked(&mut self, data: Bytes) {
        self.head = data;
    }
}
