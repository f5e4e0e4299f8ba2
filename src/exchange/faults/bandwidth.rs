//! `bandwidth`: paces a response.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::time::Instant;

use crate::exchange::{Body, Frame, Source};
use crate::switchboard::{Firing, Window};

/// Data leaves in slices that take about this long.
const SLICE: Duration = Duration::from_millis(20);

pub fn throttle(body: Body, rate: u64, firing: &Firing) -> Body {
    if body.is_over() {
        firing.skipped("the answer has no body");
        return body;
    }
    firing.fired();
    let window = firing.window.clone();
    Body::streaming(Throttled { body, rate, window, unsent: Bytes::new(), paid_until: Instant::now(), pause: None })
}

struct Throttled {
    body: Body,
    rate: u64,
    window: Arc<Window>,
    unsent: Bytes,
    /// When the data sent so far would have got through.
    paid_until: Instant,
    pause: Option<(usize, LocalBoxFuture<'static, ()>)>,
}

impl Source for Throttled {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        while self.unsent.is_empty() {
            match ready!(self.body.poll_frame(cx)) {
                Frame::Data(data) if self.window.is_open() => self.unsent = data,
                frame => return Poll::Ready(frame),
            }
        }
        let (length, pause) = self.pause.get_or_insert_with(|| {
            let length = self.unsent.len().min((self.rate as f64 * SLICE.as_secs_f64()).ceil() as usize);
            // A late timer is made up for, but an idle stream saves up no more than one slice.
            let start = self.paid_until.max(Instant::now() - SLICE);
            self.paid_until = start + Duration::from_secs_f64(length as f64 / self.rate as f64);
            let (window, due) = (self.window.clone(), self.paid_until);
            (length, async move { drop(tokio::time::timeout_at(due, window.closed()).await) }.boxed_local())
        });
        ready!(pause.poll_unpin(cx));
        let length = if self.window.is_open() { *length } else { self.unsent.len() };
        self.pause = None;
        Poll::Ready(Frame::Data(self.unsent.split_to(length)))
    }
}
