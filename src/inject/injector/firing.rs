//! A rule that was chosen for one unit, and the window that it belongs to.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Injector, Reservation, timer};
use crate::report::journal::{FaultOutcome, Record, RuleRef};
use crate::rules::engine::{Choice, LoadedRule, WindowId};
use crate::rules::model::{Call, Peer, Subject};
use crate::rules::plan::{Failure, Fault};

const MAX_PINS: usize = 100_000;

pub struct Window {
    pub id: WindowId,
    pub opened_at: Instant,
    first_failure: OnceLock<Instant>,
    closed: CancellationToken,
    lifted: CancellationToken,
    /// Revisions that were resolved once for this window, by the hash of what they were resolved for.
    pins: Mutex<HashMap<[u8; 32], i64>>,
}

impl Window {
    pub(super) fn new(id: WindowId, opened_at: Instant, lifted: CancellationToken) -> Self {
        Self {
            id,
            opened_at,
            first_failure: OnceLock::new(),
            closed: CancellationToken::new(),
            lifted,
            pins: Mutex::default(),
        }
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    pub fn is_open(&self) -> bool {
        !self.closed.is_cancelled()
    }

    /// The window has ended, for whatever reason.
    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// The rule was disabled, replaced, deleted or expired. A window's own end is not that.
    pub async fn lifted(&self) {
        self.lifted.cancelled().await;
    }

    /// Waits for `duration`, or less if the window closes. Returns whether the full time passed.
    pub async fn wait(&self, duration: Duration) -> bool {
        tokio::select! {
            biased;
            () = self.closed() => false,
            () = timer::sleep(duration) => true,
        }
    }

    /// The failure as it is now, in an outage that began with the window's first.
    pub fn failure_now(&self, failure: &Failure) -> Failure {
        failure.after(self.first_failure.get_or_init(Instant::now).elapsed())
    }

    pub fn pinned(&self, subject: &[u8; 32]) -> Option<i64> {
        self.pins.lock().get(subject).copied()
    }

    /// Pins a revision unless another call was quicker, and returns the one that holds.
    pub fn pin(&self, subject: [u8; 32], revision: i64) -> Result<i64, String> {
        let mut pins = self.pins.lock();
        if pins.len() >= MAX_PINS && !pins.contains_key(&subject) {
            return Err(format!("this window has pinned {MAX_PINS} keys, which is the limit"));
        }
        Ok(*pins.entry(subject).or_insert(revision))
    }
}

/// Ends as fired or skipped; the first report counts. Dropping a claimed one without a report counts as skipped.
pub struct Firing {
    pub window: Arc<Window>,
    injector: Arc<Injector>,
    choice: Choice,
    peer: Peer,
    call: Option<Call>,
    outcome: OnceLock<FaultOutcome>,
    /// When it began to keep its call waiting, and when that ended.
    waiting: Cell<Option<(Instant, Option<Instant>)>>,
    /// Its id among the held calls, while it is one.
    held: Cell<Option<u64>>,
}

impl Firing {
    pub(super) fn new(injector: Arc<Injector>, choice: Choice, window: Arc<Window>, subject: &Subject) -> Self {
        Self {
            window,
            injector,
            choice,
            peer: subject.peer.clone(),
            call: subject.call.cloned(),
            outcome: OnceLock::new(),
            waiting: Cell::new(None),
            held: Cell::new(None),
        }
    }

    /// Reports those of one unit's faults that would have acted: every delay, and the first other.
    pub(super) fn report_dry_run(firings: Vec<Self>) {
        let (delays, others): (Vec<_>, Vec<_>) = firings.iter().partition(|it| matches!(it.fault(), Fault::Delay(_)));
        let can_act = |firing: &&Self| firing.obstacle().is_none() && firing.claim();
        for firing in delays.into_iter().chain(others.into_iter().find(can_act)) {
            firing.settle(FaultOutcome::WouldFire, &firing.choice.rule.rule.effect_in_words());
        }
    }

    fn let_go(&self) {
        self.held.take().inspect(|id| self.injector.held_calls.remove(*id));
    }

    /// Meanwhile the call is listed as held, and its time counts as injected.
    pub async fn keep_waiting<T>(&self, wait: impl Future<Output = T>) -> T {
        self.waiting.set(Some((Instant::now(), None)));
        self.let_go();
        self.held.set(self.call.as_ref().map(|call| self.injector.held_calls.add(&self.choice.rule, &self.peer, call)));
        let result = wait.await;
        self.waiting.update(|waiting| waiting.map(|(began, _)| (began, Some(Instant::now()))));
        self.let_go();
        result
    }

    pub fn injected_time(&self) -> Duration {
        self.waiting.get().map_or(Duration::ZERO, |(began, ended)| ended.unwrap_or_else(Instant::now) - began)
    }

    /// Room for a call that is to be held. The error is the reason to skip the fault.
    pub fn room_for(&self, bytes: usize) -> Result<Reservation, String> {
        let mut share = self.injector.held_memory.share();
        if share.try_resize(bytes) { Ok(share) } else { Err(self.injector.held_memory.limit_in_words()) }
    }

    pub fn fault(&self) -> &Fault {
        &self.choice.rule.rule.fault
    }

    pub fn loaded_rule(&self) -> &Arc<LoadedRule> {
        &self.choice.rule
    }

    /// Why it has to be skipped, if the description of its call already shows that.
    pub fn obstacle(&self) -> Option<&'static str> {
        self.choice.rule.rule.obstacle(self.call.as_ref()?)
    }

    /// The drawn length of a `delay`.
    pub fn delay(&self) -> Duration {
        self.choice.delay
    }

    pub fn rule(&self) -> RuleRef<'_> {
        (&*self.choice.rule).into()
    }

    /// Whether `count` lets it act.
    pub fn claim(&self) -> bool {
        self.choice.is_claimed.get() || self.injector.with_engine(|engine, _| engine.claim(&self.choice))
    }

    pub fn note(&self, message: &str) {
        self.noter()(message);
    }

    /// Journals what becomes of the fault later.
    pub fn noter(&self) -> impl FnOnce(&str) + use<> {
        let injector = self.injector.clone();
        let peer = self.peer.clone();
        let call = self.call.clone();
        let rule = self.choice.rule.clone();
        move |message| injector.note(&peer, call.as_ref(), &format!("{}/{}: {message}", rule.plan, rule.rule.name))
    }

    pub fn has_fired(&self) -> bool {
        self.outcome.get() == Some(&FaultOutcome::Fired)
    }

    /// Fired just as the rule describes it.
    pub fn fired(&self) {
        if self.outcome.get().is_none() {
            self.fired_with(&self.choice.rule.rule.effect_in_words());
        }
    }

    pub fn fired_with(&self, detail: &str) {
        self.settle(FaultOutcome::Fired, detail);
    }

    pub fn skipped(&self, reason: &str) {
        self.settle(FaultOutcome::Skipped, reason);
    }

    fn settle(&self, outcome: FaultOutcome, detail: &str) {
        if self.outcome.set(outcome).is_ok() {
            let peer = &self.peer;
            let call = self.call.as_ref();
            self.injector.journal().write(Record::Fault {
                rule: self.rule(),
                nth: self.choice.number.overall,
                nth_of_kind: self.choice.number.of_kind,
                outcome,
                detail,
                peer,
                call,
            });
            if let Some(attribution) = self.injector.attribution.get().filter(|_| outcome == FaultOutcome::Fired) {
                attribution.note_fault(self.fault(), Instant::now());
            }
            self.injector.with_engine(|engine, now| engine.settle(&self.choice, outcome != FaultOutcome::Skipped, now));
        }
    }
}

impl Drop for Firing {
    fn drop(&mut self) {
        self.let_go();
        if self.choice.is_claimed.get() {
            self.skipped("it ended before the fault could act");
        }
    }
}
