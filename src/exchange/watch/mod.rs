//! The faults of one watch, apart from how its messages are written.

mod backlog;
mod memory;
mod splitter;

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use backlog::{Backlog, OverLimit};
use bytes::Bytes;
use http::HeaderMap;
use memory::{Mark, MarkKind};
pub use memory::{Target, WatchId, WatchMemory};
pub use splitter::{Framing, Piece, Splitter};
use tokio::time::{Instant, Sleep};

use super::Scope;
use crate::engine::{Offer, Seen};
use crate::journal::Record;
use crate::metrics::Open;
use crate::model::{Call, Subject};
use crate::plan::{EventEdit, Failure, Fault, WatchFault};
use crate::switchboard::{Firing, Window};

/// How a fault ends a watch.
#[derive(Debug)]
pub enum Ending {
    Close,
    Expire,
    Error(Failure),
}

struct Stall {
    window: Arc<Window>,
    /// `None` holds until the window closes.
    lag: Option<Duration>,
    /// Until something has been kept back, which is when it has fired.
    firing: Option<Firing>,
}

/// Messages go in with [`Self::push`] and come out, in order, with [`Self::pop`].
pub struct Watcher {
    scope: Rc<Scope>,
    call: Call,
    headers: Rc<HeaderMap>,
    id: WatchId,
    seen: Seen,
    stalls: Vec<Stall>,
    /// The watch is expired when one of these closes.
    heals: Vec<Arc<Window>>,
    backlog: Backlog,
    /// The first revision that the client has not been told about.
    position: i64,
    ending: Option<Ending>,
    _counted: Open,
}

impl Watcher {
    /// `from` is the first revision that the client asks for, if it names one; `position` is where it really starts.
    pub fn start(
        scope: Rc<Scope>,
        call: Call,
        headers: Rc<HeaderMap>,
        id: WatchId,
        from: Option<i64>,
        position: i64,
    ) -> Self {
        scope.board.journal.write(Record::Watch { peer: &scope.peer, call: &call, from_revision: from });
        let (seen, backlog) = (Seen::default(), Backlog::new(scope.board.holdings.share()));
        let mut watcher = Self {
            _counted: scope.board.metrics.open_watch(&scope.peer.listener),
            scope,
            call,
            headers,
            id,
            seen,
            stalls: Vec::new(),
            heals: Vec::new(),
            backlog,
            position,
            ending: None,
        };
        for mark in watcher.scope.watches.marks(&watcher.id) {
            watcher.carry_on(mark, from);
        }
        watcher.refresh();
        watcher
    }

    /// Takes over what a fault began on this caller's earlier watch of the same thing.
    fn carry_on(&mut self, mark: Mark, from: Option<i64>) {
        let resumes_at = from.filter(|_| !mark.listed_since);
        match mark.kind {
            MarkKind::Stalled(lag) => {
                self.seen.inherit(mark.window.id);
                self.stalls.push(Stall { window: mark.window, lag, firing: None });
            }
            MarkKind::Expired { position, compacted } => {
                self.seen.inherit(mark.window.id);
                if resumes_at.is_some_and(|from| from == position || from < compacted) {
                    self.expire_because("the watch resumes without a new list, so it is expired again");
                }
            }
            MarkKind::Damaged { revision, .. } if resumes_at.is_some_and(|from| from > revision) => {
                self.heals.push(mark.window)
            }
            MarkKind::Damaged { .. } => self.scope.watches.forget_damage(&self.id),
        }
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Catches up with windows that have opened or closed.
    pub fn refresh(&mut self) {
        for stall in self.stalls.extract_if(.., |stall| !stall.window.is_open()) {
            stall.firing.inspect(|firing| firing.skipped("nothing arrived on the watch while the window was open"));
        }
        if self.heals.iter().any(|window| !window.is_open()) {
            self.expire_because("the fault that changed its events has stopped, so the watch is expired");
        }
        if self.ending.is_none() {
            let subject = Subject::call(&self.scope.peer, &self.call, &self.headers);
            let firings = self.scope.board.decide(Offer::Watch, &subject, Some(&mut self.seen));
            firings.into_iter().for_each(|firing| self.begin(firing));
        }
    }

    fn begin(&mut self, firing: Firing) {
        let Fault::Watch(fault) = firing.fault() else { return };
        let ending = match fault {
            WatchFault::Hold => return self.stall(None, firing),
            WatchFault::Lag(lag) => return self.stall(Some(*lag), firing),
            WatchFault::Close => Ending::Close,
            WatchFault::Error(failure) => Ending::Error(failure.clone()),
            WatchFault::Expire => {
                let compacted = self.scope.history.latest().unwrap_or_default();
                self.scope.watches.mark(
                    &self.id,
                    &firing.window,
                    MarkKind::Expired { position: self.position, compacted },
                );
                Ending::Expire
            }
        };
        firing.fired();
        self.ending = Some(ending);
    }

    fn stall(&mut self, lag: Option<Duration>, firing: Firing) {
        self.stalls.push(Stall { window: firing.window.clone(), lag, firing: Some(firing) });
    }

    pub fn expire_because(&mut self, reason: &str) {
        if self.ending.is_none() {
            self.scope.note(Some(&self.call), reason);
            self.ending = Some(Ending::Expire);
        }
    }

    /// Offers one event to the rules. If one is to edit it, the caller does so and reports the outcome.
    pub fn judge(&mut self, event: &Call) -> Option<(EventEdit, Firing)> {
        let scope = self.scope.clone();
        let headers = self.headers.clone();
        let subject = Subject::call(&scope.peer, event, &headers);
        // This comes first, so that a window which the event triggers is open for the watch's own faults.
        let edit = scope.board.decide(Offer::Event, &subject, None).pop();
        if self.ending.is_none() {
            scope
                .board
                .decide(Offer::Watch, &subject, Some(&mut self.seen))
                .into_iter()
                .for_each(|firing| self.begin(firing));
        }
        let firing = edit.filter(|_| self.ending.is_none())?;
        let Fault::Event { edit, .. } = *firing.fault() else { return None };
        Some((edit, firing))
    }

    /// Reports that the event at this revision was edited.
    pub fn edited(&mut self, firing: &Firing, revision: i64) {
        firing.fired();
        let Fault::Event { edit, heal } = *firing.fault() else { return };
        if edit.expires_watch(heal) && !self.heals.iter().any(|window| window.id == firing.window.id) {
            self.scope.watches.mark(&self.id, &firing.window, MarkKind::Damaged { revision, was_expired: false });
            self.heals.push(firing.window.clone());
        }
    }

    /// Whether messages are kept back now.
    pub fn is_stalled(&self) -> bool {
        !self.stalls.is_empty()
    }

    /// Queues a message, after which the client would resume at `next_revision`.
    pub fn push(&mut self, message: Bytes, next_revision: Option<i64>, arrived: Instant) {
        self.mark_stalls_fired();
        if !self.is_stalled() {
            return self.backlog.push(message, next_revision, arrived);
        }
        // A slice would keep its whole read buffer alive, and the bound would count too little.
        self.backlog.push(Bytes::copy_from_slice(&message), next_revision, arrived);
        let excess = match self.backlog.hold() {
            Ok(()) => return,
            Err(OverLimit::OfWatch) => "64 MiB of events are held, which is the limit".into(),
            Err(OverLimit::OfProxy) => self.scope.board.holdings.limit_in_words(),
        };
        self.expire_because(&format!("{excess}, so the watch is expired"));
    }

    pub fn mark_stalls_fired(&mut self) {
        self.stalls.retain(|stall| stall.firing.as_ref().is_none_or(Firing::claim));
        for stall in &mut self.stalls {
            if let Some(firing) = stall.firing.take() {
                self.scope.watches.mark(&self.id, &stall.window, MarkKind::Stalled(stall.lag));
                firing.fired();
            }
        }
    }

    /// When something that arrived then may be delivered. `None` is not while the windows stay as they are.
    pub fn due(&self, arrived: Instant) -> Option<Instant> {
        self.stalls.iter().try_fold(arrived, |due, stall| Some(due.max(arrived + stall.lag?)))
    }

    /// When the oldest message that is still here arrived.
    pub fn oldest(&self) -> Option<Instant> {
        self.backlog.oldest()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.due(self.oldest()?)
    }

    pub fn pop(&mut self, now: Instant) -> Option<Bytes> {
        self.next_due().filter(|due| *due <= now && self.ending.is_none())?;
        let (message, next_revision) = self.backlog.pop()?;
        next_revision.inspect(|revision| self.advance_to(*revision));
        Some(message)
    }

    pub fn position(&self) -> i64 {
        self.position
    }

    pub fn advance_to(&mut self, next_revision: i64) {
        self.position = self.position.max(next_revision);
    }

    /// Once this gives an ending, the watcher is of no further use.
    pub fn take_ending(&mut self) -> Option<Ending> {
        let ending = self.ending.take()?;
        if matches!(ending, Ending::Expire) {
            self.heals.clear();
            self.scope.watches.expired(&self.id);
        }
        Some(ending)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if !self.heals.is_empty() {
            self.scope.watches.await_resumption(&self.id);
        }
    }
}

/// A timer that costs nothing until a deadline is set.
#[derive(Default)]
pub struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    /// Whether the deadline has passed. If not, the task is woken when it does.
    pub fn has_rung(&mut self, deadline: Option<Instant>, cx: &mut Context<'_>) -> bool {
        let Some(deadline) = deadline else { return false };
        let sleep = self.0.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        sleep.as_mut().poll(cx).is_ready()
    }
}
