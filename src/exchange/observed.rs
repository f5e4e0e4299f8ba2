//! Follows a call to its end, and writes its journal record.

use std::borrow::Cow;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use http::{HeaderMap, Response};
use tokio::time::Instant;

use super::{Abort, Body, Frame, Reply, Scope, Source};
use crate::journal::Record;
use crate::model::{Call, Http2Code, Word};
use crate::switchboard::Firing;

/// How a protocol reads the result of a call from its answer.
pub trait Reading: 'static {
    fn headers(&mut self, response: &Response<Body>);
    /// The revision that the answer shows, from its first bytes.
    fn revision(&mut self, data: &[u8]) -> Option<i64>;
    fn trailers(&mut self, _trailers: &HeaderMap) {}
    fn outcome(&self) -> Cow<'static, str>;
}

/// The record is written on drop, so that a cancelled call gets one too.
pub struct Observed<R: Reading> {
    scope: Rc<Scope>,
    /// `None` for a call that nothing was curious about.
    described: Option<(Rc<Call>, Instant)>,
    firings: Option<Rc<[Firing]>>,
    reading: R,
    body: Body,
    revision: Option<Option<i64>>,
    ending: Option<Result<(), Abort>>,
}

impl<R: Reading> Observed<R> {
    pub fn new(scope: Rc<Scope>, reading: R) -> Self {
        Self { scope, described: None, firings: None, reading, body: Body::default(), revision: None, ending: None }
    }

    pub fn describe(&mut self, call: Rc<Call>, firings: Rc<[Firing]>) {
        self.described = Some((call, Instant::now()));
        self.firings = Some(firings);
    }

    pub fn follow(mut self, reply: Reply) -> Reply {
        let mut response = reply.inspect_err(|abort| self.ending = Some(Err(*abort)))?;
        self.reading.headers(&response);
        if response.body().is_over() {
            self.ending = Some(Ok(()));
        } else {
            self.body = std::mem::take(response.body_mut());
            *response.body_mut() = Body::streaming(self);
        }
        Ok(response)
    }
}

impl<R: Reading> Source for Observed<R> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        let frame = ready!(self.body.poll_frame(cx));
        match &frame {
            Frame::Data(data) if self.revision.is_none() => {
                let revision = self.reading.revision(data);
                revision.inspect(|revision| self.scope.history.observe(*revision, Instant::now()));
                self.revision = Some(revision);
            }
            Frame::Data(_) => {}
            Frame::End(trailers) => {
                trailers.iter().for_each(|trailers| self.reading.trailers(trailers));
                self.ending = Some(Ok(()));
            }
            Frame::Abort(abort) => self.ending = Some(Err(*abort)),
        }
        Poll::Ready(frame)
    }

    fn is_over(&self) -> bool {
        self.body.is_over()
    }
}

impl<R: Reading> Drop for Observed<R> {
    fn drop(&mut self) {
        let Some((call, started)) = &self.described else { return };
        let fired = self.firings.iter().flat_map(|firings| firings.iter()).filter(|firing| firing.has_fired());
        let faults: Vec<_> = fired.map(Firing::rule).collect();
        if faults.is_empty() && !self.scope.board.journal.wants_traffic() {
            return;
        }
        let delivered_whole = self.revision.is_some() && self.body.is_over();
        let outcome = match self.ending {
            Some(Err(Abort::Disconnected)) => "disconnected".into(),
            Some(Err(Abort::Reset(code))) => match Http2Code::ALL.get(code as usize) {
                Some(name) => format!("reset {name}").into(),
                None => format!("reset {code}").into(),
            },
            None if !delivered_whole => "cancelled".into(),
            _ => self.reading.outcome(),
        };
        let (peer, duration_ms, revision) = (&self.scope.peer, started.elapsed(), self.revision.flatten());
        self.scope.board.journal.write(Record::Call { peer, call, duration_ms, outcome: &outcome, revision, faults });
    }
}
