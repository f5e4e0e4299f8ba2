//! `delay`: holds a request, or its answer.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use http::Request;

use super::CALL_COST;
use crate::inject::exchange::{Body, Frame, Reply, Source};
use crate::inject::injector::{Firing, Reservation};
use crate::rules::model::units::show_duration;
use crate::rules::plan::{Fault, Phase};

/// The upstream may send this much unasked. A held answer is read that far, so that its size is known.
const WINDOW: usize = 4 << 20;
const FRAME_COST: usize = 64;

/// Those that can act, each with room for `bytes`. It looks at each only when its turn has come.
fn delays(firings: &[Firing], phase: Phase, bytes: usize) -> impl Iterator<Item = (&Firing, Reservation)> {
    let of_phase = move |firing: &&Firing| matches!(firing.fault(), Fault::Delay(delay) if delay.phase == phase);
    firings.iter().filter(of_phase).filter_map(move |firing| {
        let room = if firing.window.is_open() { firing.room_for(bytes) } else { Err("the window closed first".into()) };
        let room = room.inspect_err(|reason| firing.skipped(reason)).ok()?;
        firing.fired_with(&format!("holds the {phase} for {}", show_duration(firing.delay())));
        Some((firing, room))
    })
}

pub async fn hold_request(firings: &[Firing], request: &Request<Body>) {
    for (firing, _room) in delays(firings, Phase::Request, CALL_COST + request.body().peeked()) {
        firing.keep_waiting(firing.window.wait(firing.delay())).await;
    }
}

pub async fn hold_reply(firings: &[Firing], mut reply: Reply) -> Reply {
    for (firing, mut room) in delays(firings, Phase::Response, CALL_COST) {
        let body = reply.as_mut().map(|response| std::mem::take(response.body_mut()));
        let mut ahead = ReadAhead { frames: VecDeque::new(), bytes: CALL_COST, rest: body.unwrap_or_default() };
        tokio::select! {
            _ = firing.keep_waiting(firing.window.wait(firing.delay())) => {}
            () = poll_fn(|cx| ahead.poll_until_out_of(&mut room, cx)) => {
                firing.note("faults hold as much as they may, so the answer is let go early");
            }
        }
        reply = reply
            .map(|response| response.map(|_| if ahead.is_over() { Body::default() } else { Body::streaming(ahead) }));
    }
    reply
}

struct ReadAhead {
    frames: VecDeque<Frame>,
    bytes: usize,
    rest: Body,
}

impl ReadAhead {
    fn poll_until_out_of(&mut self, room: &mut Reservation, cx: &mut Context<'_>) -> Poll<()> {
        while self.bytes < WINDOW && !self.rest.is_over() {
            let frame = ready!(self.rest.poll_frame(cx));
            self.bytes += FRAME_COST + if let Frame::Data(data) = &frame { data.len() } else { 0 };
            self.frames.push_back(frame);
            if !room.resize(if self.bytes < WINDOW { self.bytes } else { self.bytes + WINDOW }) {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }
}

impl Source for ReadAhead {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        self.frames.pop_front().map_or_else(|| self.rest.poll_frame(cx), Poll::Ready)
    }

    fn is_over(&self) -> bool {
        matches!(self.frames.front(), None | Some(Frame::End(None))) && self.rest.is_over()
    }
}
