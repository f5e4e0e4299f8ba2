//! `bandwidth`: paces a response.

use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{Fuse, LocalBoxFuture};

use crate::inject::exchange::{Body, Frame, Pace, Source};
use crate::inject::injector::{Firing, Window};

pub fn throttle(body: Body, rate: u64, firings: &Rc<[Firing]>, index: usize) -> Body {
    let firing = &firings[index];
    if body.is_over() {
        firing.skipped("the answer has no body");
        return body;
    }
    firing.fired();
    let window = firing.window.clone();
    let firings = firings.clone();
    let held = async move { firings[index].keep_waiting(firings[index].window.closed()).await }.boxed_local().fuse();
    Body::streaming(Throttled { body, rate, window, held, unsent: Bytes::new(), pace: Pace::default(), pause: None })
}

struct Throttled {
    body: Body,
    rate: u64,
    window: Arc<Window>,
    /// Until it ends the call counts as held, which a watch must not for the rest of its life.
    held: Fuse<LocalBoxFuture<'static, ()>>,
    unsent: Bytes,
    pace: Pace,
    pause: Option<(usize, LocalBoxFuture<'static, ()>)>,
}

impl Source for Throttled {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        let _ = self.held.poll_unpin(cx);
        while self.unsent.is_empty() {
            match ready!(self.body.poll_frame(cx)) {
                Frame::Data(data) if self.window.is_open() => self.unsent = data,
                frame => return Poll::Ready(frame),
            }
        }
        let (length, pause) = self.pause.get_or_insert_with(|| {
            let (length, due) = self.pace.next_slice(self.unsent.len(), self.rate);
            let window = self.window.clone();
            (length, async move { drop(tokio::time::timeout_at(due, window.closed()).await) }.boxed_local())
        });
        ready!(pause.poll_unpin(cx));
        let length = if self.window.is_open() { *length } else { self.unsent.len() };
        self.pause = None;
        Poll::Ready(Frame::Data(self.unsent.split_to(length)))
    }
}
