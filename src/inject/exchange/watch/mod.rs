//! The faults of one watch, apart from how its messages are written.

mod backlog;
mod damage;
mod id;
mod memory;
mod splitter;

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use backlog::{Backlog, OverLimit};
use bytes::Bytes;
use damage::Damage;
use http::HeaderMap;
pub use id::{Target, WatchId};
pub use memory::WatchMemory;
use memory::{Mark, MarkKind};
pub use splitter::{Framing, Piece, Splitter};
use tokio::time::{Instant, Sleep};

use super::Scope;
use crate::inject::injector::{Firing, Window};
use crate::report::journal::Record;
use crate::report::metrics::Open;
use crate::rules::engine::{Offer, Seen};
use crate::rules::model::{Call, Link, Subject};
use crate::rules::plan::{EventEdit, Failure, Fault, WatchFault};

/// client-go takes an empty watch that ends within a second for a failure.
const SHORTEST_EMPTY_WATCH: Duration = Duration::from_millis(1200);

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
    /// The watch is expired when the window of one of these closes.
    damage: Vec<Damage>,
    backlog: Backlog,
    /// The first revision that the client has not been told about.
    position: i64,
    ending: Option<Ending>,
    /// When a `timeout` is to close it.
    timeout: Option<(Instant, Firing)>,
    _counted: Open,
}

impl Watcher {
    /// `from` is the first revision that the client asks for, if it names one; `position` is where it really starts.
    /// No rule sees the watch before the first [`Self::refresh`].
    pub fn start(
        scope: Rc<Scope>,
        call: Call,
        headers: Rc<HeaderMap>,
        id: WatchId,
        from: Option<i64>,
        position: i64,
    ) -> Self {
        scope.injector.journal().write(Record::Watch { peer: &scope.peer, call: &call, from_revision: from });
        let seen = Seen::default();
        let backlog = Backlog::new(scope.injector.held_memory.share());
        let damage = scope.watches.damage.take_over(&id, from);
        let mut watcher = Self {
            _counted: scope.injector.metrics.open_watch(&scope.peer.listener),
            scope,
            call,
            headers,
            id,
            seen,
            stalls: Vec::new(),
            damage,
            backlog,
            position,
            ending: None,
            timeout: None,
        };
        for mark in watcher.scope.watches.marks(&watcher.id) {
            watcher.resume_fault(mark, from);
        }
        watcher
    }

    /// Takes over what a fault began on this caller's earlier watch of the same thing.
    fn resume_fault(&mut self, mark: Mark, from: Option<i64>) {
        // The caller may have come back by a way that the rule does not name.
        if !mark.rule.rule.matcher.admits_caller(&Subject::call(&self.scope.peer, &self.call, &self.headers)) {
            return;
        }
        self.seen.inherit(mark.window.id);
        match mark.kind {
            MarkKind::Stalled(lag) => self.stalls.push(Stall { window: mark.window, lag, firing: None }),
            MarkKind::Expired { position, oldest_kept } => {
                if !mark.listed_since && from.is_some_and(|from| from == position || from < oldest_kept) {
                    self.expire_because("the watch resumes without a new list, so it is expired again");
                }
            }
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
        self.timeout.take_if(|(_, firing)| !firing.window.is_open());
        if self.damage.iter().any(|damage| !damage.window.is_open()) {
            self.expire_because("the fault that changed its events has stopped, so the watch is expired");
        }
        if self.ending.is_none() {
            let subject = Subject::call(&self.scope.peer, &self.call, &self.headers);
            let firings = self.scope.injector.decide(Offer::Watch, &subject, Some(&mut self.seen));
            firings.into_iter().for_each(|firing| self.begin(firing));
        }
    }

    fn begin(&mut self, firing: Firing) {
        let Fault::Watch(fault) = firing.fault() else { return };
        let ending = match fault {
            WatchFault::Hold => return self.stall(None, firing),
            WatchFault::Lag(lag) => return self.stall(Some(*lag), firing),
            WatchFault::Event { .. } => return,
            WatchFault::Timeout => {
                self.timeout.get_or_insert((Instant::now() + SHORTEST_EMPTY_WATCH, firing));
                return;
            }
            WatchFault::Close => Ending::Close,
            WatchFault::Error(failure) => Ending::Error(firing.window.failure_now(failure)),
            WatchFault::Expire => {
                let kind = MarkKind::Expired { position: self.position, oldest_kept: self.oldest_kept() };
                self.scope.watches.mark(&self.id, &firing, kind);
                Ending::Expire
            }
        };
        firing.fired();
        self.ending = Some(ending);
    }

    /// The first revision that a watch can still start at, by what an expiry tells its owner.
    fn oldest_kept(&self) -> i64 {
        let latest = self.scope.history.latest().unwrap_or_default();
        match self.scope.peer.link {
            // The error names a resourceVersion, and a watch starts after its own.
            Link::Kube | Link::Aggregated => latest.max(self.position).saturating_add(1),
            Link::Etcd | Link::Peer | Link::Webhook | Link::Tcp => latest,
        }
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
        let edit = scope.injector.decide(Offer::Event, &subject, None).pop();
        if self.ending.is_none() {
            scope
                .injector
                .decide(Offer::Watch, &subject, Some(&mut self.seen))
                .into_iter()
                .for_each(|firing| self.begin(firing));
        }
        let firing = edit.filter(|_| self.ending.is_none())?;
        let Fault::Watch(WatchFault::Event { edit, .. }) = *firing.fault() else { return None };
        Some((edit, firing))
    }

    /// Reports that the event at this revision is to be edited. If that could not be healed, it must pass as it is.
    #[must_use]
    pub fn commit_edit(&mut self, firing: &Firing, revision: i64) -> bool {
        let needs_healing =
            matches!(*firing.fault(), Fault::Watch(WatchFault::Event { edit, heal }) if edit.expires_watch(heal));
        if needs_healing && !self.damage.iter().any(|damage| damage.window.id == firing.window.id) {
            let Some(damage) = self.scope.watches.damage.record(&self.id, &firing.window, revision) else {
                firing.skipped("too many watches are still to be expired for events that they lost");
                return false;
            };
            self.damage.push(damage);
        }
        firing.fired();
        true
    }

    /// Whether messages are kept back now.
    pub fn is_stalled(&self) -> bool {
        !self.stalls.is_empty()
    }

    /// Whether no fault is at work on it, so that a message may pass without being queued.
    pub fn is_idle(&self) -> bool {
        !self.is_stalled() && self.oldest().is_none() && self.ending.is_none() && self.timeout.is_none()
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
            Err(OverLimit::OfProxy) => self.scope.injector.held_memory.limit_in_words(),
        };
        self.expire_because(&format!("{excess}, so the watch is expired"));
    }

    pub fn mark_stalls_fired(&mut self) {
        self.stalls.retain(|stall| stall.firing.as_ref().is_none_or(Firing::claim));
        for stall in &mut self.stalls {
            if let Some(firing) = stall.firing.take() {
                self.scope.watches.mark(&self.id, &firing, MarkKind::Stalled(stall.lag));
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

    /// When it next has something to do by itself.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_due().into_iter().chain(self.timeout.as_ref().map(|(deadline, _)| *deadline)).min()
    }

    pub fn pop(&mut self, now: Instant) -> Option<Bytes> {
        self.next_due().filter(|due| *due <= now && self.ending.is_none())?;
        let (message, next_revision) = self.backlog.pop()?;
        next_revision.inspect(|revision| self.advance_to(*revision));
        if let Some((deadline, _)) = &mut self.timeout {
            *deadline = now;
        }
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
        let is_due = |(deadline, _): &mut (Instant, Firing)| self.ending.is_none() && *deadline <= Instant::now();
        if let Some((_, firing)) = self.timeout.take_if(is_due) {
            firing.fired();
            return Some(Ending::Close);
        }
        let ending = self.ending.take()?;
        if matches!(ending, Ending::Expire) {
            self.scope.watches.damage.expired(&self.id, &std::mem::take(&mut self.damage), self.position);
        }
        Some(ending)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if !self.damage.is_empty() {
            self.scope.watches.damage.ended(&self.id, &self.damage, self.position);
            self.scope.note(
                Some(&self.call),
                "a watch whose events were changed has ended; its owner's cache stays wrong until it resumes through this proxy, or lists again",
            );
        }
    }
}

/// A timer that costs nothing until a deadline is set.
#[derive(Default)]
pub struct Deadline(Option<Pin<Box<Sleep>>>);

impl Deadline {
    /// Whether the deadline has passed. If not, the task is woken when it does.
    pub fn has_passed(&mut self, deadline: Option<Instant>, cx: &mut Context<'_>) -> bool {
        let Some(deadline) = deadline else { return false };
        let sleep = self.0.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        sleep.as_mut().poll(cx).is_ready()
    }
}
