//! One rule's clock, window and counters.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::random::RuleRng;
use super::{Change, Ledger};
use crate::rules::model::{Call, Roles, words};
use crate::rules::plan::{Fault, Rule, Trigger, When};

const MAX_KINDS: usize = 256;
const MAX_CLUSTERS: usize = 256;

/// A unit's place among a rule's matches, from 1.
#[derive(Clone, Copy, Debug)]
pub struct Number {
    pub overall: u64,
    /// Among those of its [`crate::rules::model::CallKind`]. Unrelated traffic does not shift this one.
    pub of_kind: Option<u64>,
}

/// A rule to carry out. Each choice must be reported back with [`super::Engine::settle`].
#[derive(Debug)]
pub struct Choice {
    pub rule: Arc<LoadedRule>,
    pub window: WindowId,
    pub number: Number,
    /// The drawn length of a `delay`.
    pub delay: Duration,
    /// Whether it has its share of `count` yet. If not, it needs [`super::Engine::claim`] before it acts: a stalled
    /// watch may never get an event, and a call's later fault gets its turn only if those before it are skipped.
    pub is_claimed: Cell<bool>,
}

/// Unique to one loading of a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuleId(pub(super) u64);

/// Unique to one opening of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowId(u64);

#[derive(Debug)]
pub struct LoadedRule {
    pub id: RuleId,
    pub plan: Arc<str>,
    pub rule: Rule,
    /// It is reported where it would fire, and keeps no other rule from firing.
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct RuleStatus {
    pub name: String,
    pub open: bool,
    #[serde(skip)]
    pub idle: Option<Idle>,
    pub matched: u64,
    pub fired: u64,
    pub skipped: u64,
    /// It was switched on at some point, and is not optional.
    #[serde(skip)]
    pub expected: bool,
    #[serde(skip)]
    pub loaded: Arc<LoadedRule>,
}

words! {
    /// Why a rule cannot fire now.
    pub enum Idle {
        Off = "not enabled",
        AwaitingTrigger = "waits for its trigger",
        AwaitingWindow = "waits for its window",
        Spent = "has spent its count",
        Over = "its window is over",
    }
}

impl RuleStatus {
    pub fn never_fired(&self) -> bool {
        self.expected && self.fired == 0
    }
}

#[derive(Clone, Copy)]
enum Clock {
    Off,
    AwaitingFirstCall,
    StartingAt(Duration),
    AwaitingTrigger,
    RunningSince(Duration),
}

#[derive(Clone, Copy)]
pub(super) struct OpenWindow {
    pub id: WindowId,
    pub since: Duration,
}

pub(super) struct RuleState {
    pub loaded: Arc<LoadedRule>,
    pub window: Option<OpenWindow>,
    /// For each etcd cluster, as they were when the window opened.
    roles: Vec<Roles>,
    clock: Clock,
    rng: RuleRng,
    switched_on: bool,
    matched: u64,
    /// By the hash of a kind of call.
    matched_by_kind: Vec<(u64, u64)>,
    /// Fired, or being carried out. `count` limits this.
    spent: u64,
    fired: u64,
    skipped: u64,
}

impl RuleState {
    /// Without a `start`, it waits for the first call.
    pub fn new(loaded: LoadedRule, seed: u64, start: Option<Duration>) -> Self {
        let loaded = Arc::new(loaded);
        let rule = &loaded.rule;
        let clock = match (&rule.when, start) {
            (When { manual: true, .. }, _) => Clock::Off,
            (_, None) => Clock::AwaitingFirstCall,
            (_, Some(start)) => Clock::StartingAt(start),
        };
        Self {
            loaded: loaded.clone(),
            window: None,
            roles: Vec::new(),
            clock,
            rng: RuleRng::new(seed, &rule.name),
            switched_on: !rule.when.manual,
            matched: 0,
            matched_by_kind: Vec::new(),
            spent: 0,
            fired: 0,
            skipped: 0,
        }
    }

    fn when(&self) -> &When {
        &self.loaded.rule.when
    }

    pub fn awaits_first_call(&self) -> bool {
        matches!(self.clock, Clock::AwaitingFirstCall)
    }

    pub fn awaited_trigger(&self) -> Option<&Trigger> {
        matches!(self.clock, Clock::AwaitingTrigger).then(|| self.when().trigger.as_ref()).flatten()
    }

    pub fn start_clock(&mut self, now: Duration, ledger: &mut Ledger) {
        self.clock = Clock::RunningSince(now);
        ledger.changes.push(Change::Scheduled);
    }

    /// A rule that is off first waits for its trigger. A clock that still has a window to run is left alone.
    pub fn enable(&mut self, now: Duration, ledger: &mut Ledger) {
        self.switched_on = true;
        match self.clock {
            Clock::Off | Clock::AwaitingFirstCall | Clock::StartingAt(_) if self.when().trigger.is_some() => {
                self.clock = Clock::AwaitingTrigger
            }
            Clock::RunningSince(start) if schedule(self.when(), start, now) != (None, None) => {}
            _ => self.start_clock(now, ledger),
        }
    }

    pub fn disable(&mut self, ledger: &mut Ledger) {
        self.clock = Clock::Off;
        ledger.changes.push(Change::Lifted(self.loaded.id));
        self.close(ledger);
    }

    /// A rule that cuts off the leader must not go on to the one that is elected in its place.
    pub fn pin_roles(&mut self, current: &Roles) -> Option<Roles> {
        if self.roles.len() < MAX_CLUSTERS && self.roles.iter().all(|pinned| pinned.cluster != current.cluster) {
            self.roles.push(current.clone());
        }
        self.roles.iter().find(|pinned| pinned.cluster == current.cluster).cloned()
    }

    fn close(&mut self, ledger: &mut Ledger) {
        self.roles.clear();
        if let Some(window) = self.window.take() {
            ledger.changes.push(Change::Closed { rule: self.loaded.clone(), window: window.id });
        }
    }

    /// Brings the window up to date, and returns when it next changes.
    pub fn move_to(&mut self, now: Duration, ledger: &mut Ledger) -> Option<Duration> {
        self.clock = match self.clock {
            Clock::StartingAt(start) if now < start => return Some(start),
            Clock::StartingAt(_) if self.when().trigger.is_some() => Clock::AwaitingTrigger,
            Clock::StartingAt(start) => Clock::RunningSince(start),
            clock => clock,
        };
        let Clock::RunningSince(start) = self.clock else { return None };
        let (open_since, next_change) = schedule(self.when(), start, now);
        if open_since != self.window.map(|window| window.since) {
            self.close(ledger);
            if let Some(since) = open_since {
                let id = WindowId(ledger.fresh_id());
                self.window = Some(OpenWindow { id, since });
                ledger.changes.push(Change::Opened { rule: self.loaded.clone(), window: id, at: since });
            }
        }
        next_change
    }

    /// Counts a matching unit, and returns its number.
    pub fn count_match(&mut self, call: Option<&Call>) -> Number {
        self.matched += 1;
        Number { overall: self.matched, of_kind: call.and_then(|call| self.count_kind(call)) }
    }

    fn count_kind(&mut self, call: &Call) -> Option<u64> {
        let kind = BuildHasherDefault::<DefaultHasher>::default().hash_one(call.kind()?);
        if let Some((_, count)) = self.matched_by_kind.iter_mut().find(|(known, _)| *known == kind) {
            *count += 1;
            return Some(*count);
        }
        (self.matched_by_kind.len() < MAX_KINDS).then(|| self.matched_by_kind.push((kind, 1))).map(|()| 1)
    }

    /// `share` is the part of all units that it is offered at all. Its own draw makes up for that.
    pub fn wants(&self, number: u64, share: f64) -> bool {
        let when = self.when();
        (when.nth.is_empty() || when.nth.binary_search(&number).is_ok())
            && number > when.skip
            && when.probability.is_none_or(|probability| self.rng.chance(number, probability / share))
            && self.has_count_left()
    }

    fn has_count_left(&self) -> bool {
        self.when().count.is_none_or(|count| self.spent < count)
    }

    pub fn claim(&mut self) -> bool {
        let is_granted = self.has_count_left();
        self.spent += u64::from(is_granted);
        is_granted
    }

    pub fn choose(&mut self, window: WindowId, number: Number, at_once: bool) -> Choice {
        let is_claimed = at_once && self.claim();
        let mut delay = Duration::ZERO;
        if let Fault::Delay(settings) = self.loaded.rule.fault {
            delay = self.rng.length(number.overall, settings.length);
        }
        Choice { rule: self.loaded.clone(), window, number, delay, is_claimed: is_claimed.into() }
    }

    pub fn settle(&mut self, fired: bool, was_claimed: bool) {
        if fired {
            self.fired += 1;
        } else {
            self.skipped += 1;
            self.spent = self.spent.saturating_sub(was_claimed.into());
        }
    }

    /// Why it cannot fire now, although it is switched on or can be.
    fn idleness(&self, now: Duration) -> Option<Idle> {
        let is_past_nth = self.when().nth.last().is_some_and(|last| self.matched >= *last);
        match self.clock {
            _ if is_past_nth || !self.has_count_left() => Some(Idle::Spent),
            _ if self.window.is_some() => None,
            Clock::Off => Some(Idle::Off),
            Clock::AwaitingTrigger | Clock::AwaitingFirstCall => Some(Idle::AwaitingTrigger),
            Clock::RunningSince(start) if schedule(self.when(), start, now).1.is_none() => Some(Idle::Over),
            Clock::RunningSince(_) | Clock::StartingAt(_) => Some(Idle::AwaitingWindow),
        }
    }

    pub fn status(&self, now: Duration) -> RuleStatus {
        RuleStatus {
            name: self.loaded.rule.name.clone(),
            open: self.window.is_some(),
            idle: self.idleness(now),
            matched: self.matched,
            fired: self.fired,
            skipped: self.skipped,
            expected: self.switched_on && !self.loaded.rule.optional,
            loaded: self.loaded.clone(),
        }
    }
}

/// Since when the window is open at `now`, if it is, and when that next changes.
fn schedule(when: &When, start: Duration, now: Duration) -> (Option<Duration>, Option<Duration>) {
    let first = start + when.after;
    let Some(elapsed) = now.checked_sub(first) else { return (None, Some(first)) };
    let into_period = |period: Duration| Duration::from_nanos((elapsed.as_nanos() % period.as_nanos()) as u64);
    let latest = when.every.map_or(first, |period| now - into_period(period));
    match when.lasts.map(|lasts| latest + lasts) {
        Some(end) if end <= now => (None, when.every.map(|period| latest + period)),
        end => (Some(latest), end),
    }
}
