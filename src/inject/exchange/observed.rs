//! Follows a call to its end, and writes its journal record and its metrics.

use std::borrow::Cow;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{HeaderMap, Response};
use tokio::time::Instant;

use super::{Abort, Body, Frame, Reply, Scope, Source};
use crate::inject::injector::Firing;
use crate::report::journal::Record;
use crate::report::metrics::Operation;
use crate::rules::model::{Call, Http2Code, Word};

/// How a protocol reads the result of a call from its answer.
pub trait OutcomeReader: 'static {
    /// `None` for what is no call of this protocol.
    fn operation(&self) -> Option<Operation>;
    fn headers(&mut self, response: &Response<Body>);
    /// The revision that the answer shows, from its first bytes.
    fn revision(&mut self, data: &[u8]) -> Option<i64>;
    fn trailers(&mut self, _trailers: &HeaderMap) {}
    fn outcome(&self) -> Cow<'static, str>;
}

/// The record is written on drop, so that a cancelled call gets one too.
pub struct Observed<R: OutcomeReader> {
    scope: Rc<Scope>,
    /// `None` for a call that neither a rule nor the journal needs described.
    described: Option<(Rc<Call>, Rc<[Firing]>)>,
    /// `None` unless it is described or measured.
    started: Option<Instant>,
    reading: R,
    body: Body,
    revision: Option<Option<i64>>,
    ending: Option<Result<(), Abort>>,
}

impl<R: OutcomeReader> Observed<R> {
    pub fn new(scope: Rc<Scope>, reading: R) -> Self {
        let started = scope.injector.metrics.measures_calls().then(Instant::now);
        Self { scope, described: None, started, reading, body: Body::default(), revision: None, ending: None }
    }

    /// For when more has become known about the caller.
    pub fn move_to(&mut self, scope: Rc<Scope>) {
        self.scope = scope;
    }

    pub fn describe(&mut self, call: Rc<Call>, firings: Rc<[Firing]>) {
        self.started.get_or_insert_with(Instant::now);
        self.described = Some((call, firings));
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

impl<R: OutcomeReader> Source for Observed<R> {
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

impl<R: OutcomeReader> Drop for Observed<R> {
    fn drop(&mut self) {
        let Some(started) = self.started else { return };
        let Scope { injector, peer, .. } = &*self.scope;
        let firings = self.described.as_ref().map_or(&[][..], |(_, firings)| firings);
        let injected_ms = firings.iter().map(Firing::injected_time).sum::<Duration>();
        let duration_ms = started.elapsed();
        let delivered_whole = self.revision.is_some() && self.body.is_over();
        let outcome = match self.ending {
            Some(Err(Abort::Disconnected)) => "disconnected".into(),
            Some(Err(Abort::Reset(_))) => "reset".into(),
            None if !delivered_whole => "cancelled".into(),
            _ => self.reading.outcome(),
        };
        if let Some(operation) = self.reading.operation().filter(|_| injector.metrics.measures_calls()) {
            injector.metrics.count_call(&peer.listener, operation, Cow::clone(&outcome), duration_ms, injected_ms);
        }
        let faults: Vec<_> = firings.iter().filter(|firing| firing.has_fired()).map(Firing::rule).collect();
        if let Some((call, _)) =
            self.described.as_ref().filter(|_| !faults.is_empty() || injector.journal().wants_traffic())
        {
            let outcome = match self.ending {
                Some(Err(Abort::Reset(code))) => &match Http2Code::ALL.get(code as usize) {
                    Some(name) => format!("reset {name}"),
                    None => format!("reset {code}"),
                },
                _ => &*outcome,
            };
            let revision = self.revision.flatten();
            injector.journal().write(Record::Call { peer, call, duration_ms, injected_ms, outcome, revision, faults });
        }
    }
}
