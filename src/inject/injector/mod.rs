//! The engine with a clock and a lock around it, shared by the data path and the control API.

mod attribution;
mod budget;
mod firing;
mod held_calls;
mod timer;
mod wake;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
pub use attribution::{Aim, Attributed, Attribution, Clues, Finalizers, Sightings};
pub use budget::{MemoryBudget, Reservation};
pub use firing::{Firing, Window};
use held_calls::HeldCalls;
use parking_lot::{Mutex, MutexGuard};
pub use timer::keep_exact_time;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
pub use wake::Signal;

use crate::report::journal::{Journal, Record};
use crate::report::metrics::Metrics;
use crate::rules::engine::{Change, Engine, Offer, RuleId, Seen, WindowId};
use crate::rules::model::{Call, Initiator, Peer, Subject};
use crate::rules::plan::Match;

pub struct Injector {
    journal: ArcSwap<Journal>,
    pub metrics: Metrics,
    pub held_memory: MemoryBudget,
    pub held_calls: HeldCalls,
    /// Set for a proxy that a test command runs through.
    pub attribution: OnceLock<Attribution>,
    epoch: Instant,
    state: Mutex<State>,
    /// Grows with every change, so that the data path needs no lock to learn that nothing changed.
    generation: AtomicU64,
    /// Some rule or tally may care about traffic.
    armed: AtomicBool,
    draining: AtomicBool,
    /// No stale read goes back beyond it. What lies before is an earlier run's, in a lab that has been reset.
    oldest_revision: AtomicI64,
}

#[derive(Default)]
struct State {
    engine: Engine,
    windows: HashMap<WindowId, Arc<Window>>,
    /// Outlives a rule's windows, since a late commit does.
    until_lifted: HashMap<RuleId, CancellationToken>,
    /// Belongs to the current generation, and is cancelled once that has passed.
    until_changed: CancellationToken,
    tallies: Vec<(Match, Arc<AtomicU64>)>,
}

impl Injector {
    pub fn new(journal: Arc<Journal>, engine: Engine, held_memory: MemoryBudget) -> Arc<Self> {
        Arc::new(Self {
            journal: journal.into(),
            oldest_revision: AtomicI64::new(0),
            epoch: Instant::now(),
            metrics: Metrics::default(),
            held_memory,
            held_calls: HeldCalls::default(),
            attribution: OnceLock::new(),
            state: Mutex::new(State { engine, ..State::default() }),
            draining: AtomicBool::new(false),
            generation: AtomicU64::new(1),
            armed: AtomicBool::new(false),
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn journal(&self) -> Guard<Arc<Journal>> {
        self.journal.load()
    }

    pub fn set_journal(&self, journal: Arc<Journal>) {
        self.journal.store(journal);
    }

    pub fn oldest_revision(&self) -> i64 {
        self.oldest_revision.load(Ordering::Acquire)
    }

    /// Forgets every plan and tally, and all that came before this revision.
    pub fn reset(&self, revision: i64) {
        self.lock().tallies.clear();
        self.with_engine(Engine::forget_all);
        self.attribution.get().inspect(|attribution| attribution.reset());
        self.oldest_revision.store(revision, Ordering::Release);
    }

    /// The engine's time.
    pub fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    pub fn is_armed(&self) -> bool {
        self.armed.load(Ordering::Acquire)
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Acquire)
    }

    /// Lifts every fault for good, and has listeners close, connections go away and watches end.
    pub fn drain(&self, reason: &str) {
        self.with_engine(|engine, now| engine.bar("", reason, now));
        self.draining.store(true, Ordering::Release);
        self.announce(&mut self.lock());
    }

    /// Has every connection offered to the rules again, since more is known about some.
    pub fn offer_again(&self) {
        self.announce(&mut self.lock());
    }

    /// Runs `action` on an up-to-date engine, and puts what it changed into force before returning.
    pub fn with_engine<T>(&self, action: impl FnOnce(&mut Engine, Duration) -> T) -> T {
        let mut state = self.lock();
        let now = self.now();
        state.engine.advance(now);
        let result = action(&mut state.engine, now);
        self.publish(&mut state);
        result
    }

    /// The faults for one unit; in a dry run they are only reported. Calls and events are shown to triggers and tallies first.
    pub fn decide(self: &Arc<Self>, offer: Offer, subject: &Subject, seen: Option<&mut Seen>) -> Vec<Firing> {
        if !self.is_armed() {
            return Vec::new();
        }
        let mut state = self.lock();
        let now = self.now();
        let is_known_event = subject.call.is_some_and(|call| call.event.is_some());
        if matches!(offer, Offer::Call) || (matches!(offer, Offer::Event) && is_known_event) {
            state.observe(subject, now);
        }
        if subject.peer.is_spared() {
            return Vec::new();
        }
        let choices = state.engine.decide(offer, subject, seen, now);
        self.publish(&mut state);
        let firings = choices.into_iter().filter_map(|choice| {
            let window = state.windows.get(&choice.window)?.clone();
            Some(Firing::new(self.clone(), choice, window, subject))
        });
        let (dry, firings) = firings.partition(|firing| firing.loaded_rule().dry_run);
        drop(state);
        Firing::report_dry_run(dry);
        firings
    }

    /// Shows triggers and tallies a watch that starts inside another call.
    pub fn observe(&self, subject: &Subject) {
        let mut state = self.lock();
        state.observe(subject, self.now());
        self.publish(&mut state);
    }

    /// Counts the calls that match from now on.
    pub fn tally(&self, matcher: Match) -> Arc<AtomicU64> {
        let count = Arc::new(AtomicU64::new(0));
        let mut state = self.lock();
        state.tallies.push((matcher, count.clone()));
        self.armed.store(true, Ordering::Release);
        count
    }

    /// Whose a connection is, or a listener.
    pub fn initiator_of(&self, connection: &Peer) -> Option<Initiator> {
        self.attribution.get()?.of_connection(connection)
    }

    pub fn note(&self, peer: &Peer, call: Option<&Call>, message: &str) {
        self.journal().write(Record::Note { message, peer, call });
    }

    /// Opens and closes windows on time, also while no traffic flows.
    pub async fn keep_time(self: Arc<Self>) {
        let mut signal = Signal::new(&self);
        loop {
            match self.with_engine(|engine, _| engine.next_deadline()) {
                Some(deadline) => drop(tokio::time::timeout_at(self.epoch + deadline, signal.changed()).await),
                None => signal.changed().await,
            }
        }
    }

    fn publish(&self, state: &mut State) {
        let changes = state.engine.take_changes();
        if changes.is_empty() {
            return;
        }
        for change in changes {
            self.apply(state, change);
        }
        let has_plans = state.engine.active_rules().next().is_some();
        self.journal().remember_traffic(has_plans);
        self.armed.store(has_plans || !state.tallies.is_empty(), Ordering::Release);
        self.announce(state);
    }

    fn announce(&self, state: &mut State) {
        self.generation.fetch_add(1, Ordering::AcqRel);
        std::mem::take(&mut state.until_changed).cancel();
    }

    fn apply(&self, state: &mut State, change: Change) {
        match change {
            Change::Plan { name, state, seed, reason, origin } => self.journal().write(Record::Plan {
                plan: &name,
                state,
                seed,
                reason: reason.as_deref(),
                origin: &origin,
            }),
            Change::Scheduled => {}
            Change::Opened { rule, window, at } => {
                let lifted = state.until_lifted.entry(rule.id).or_default().clone();
                state.windows.insert(window, Arc::new(Window::new(window, self.epoch + at, lifted)));
                self.journal().write(Record::Window { rule: (&*rule).into(), open: true });
            }
            Change::Closed { rule, window } => {
                state.windows.remove(&window).inspect(|window| window.close());
                self.journal().write(Record::Window { rule: (&*rule).into(), open: false });
            }
            Change::Lifted(rule) => {
                state.until_lifted.remove(&rule).inspect(|token| token.cancel());
            }
        }
    }
}

impl State {
    fn observe(&mut self, subject: &Subject, now: Duration) {
        if !subject.peer.is_spared() {
            self.engine.observe(subject, now);
        }
        let is_event = subject.call.is_some_and(|call| call.event.is_some());
        for (matcher, count) in &self.tallies {
            if matcher.asks_about_events() == is_event && matcher.matches(subject) {
                count.fetch_add(1, Ordering::Relaxed);
            }
        }
    }
}
