//! Tells the calls of a Go test from those of the controller that runs in the same process.
//!
//! Unless the controller is marked, the two share a user, a user agent and a connection. So the test is paused: the reply
//! to its write is kept back until the controller has gone quiet. What arrives meanwhile is the controller's reaction.

mod activity;
mod clues;
mod known;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use activity::{Activity, Part};
pub use clues::{Clues, Finalizers};
use clues::{is_from_go_test, is_informers, is_marked, is_set_up, resource_of};
use http::StatusCode;
use known::{Known, ObjectFinalizers};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::rules::model::{Call, Initiator, Link, Peer};
use crate::rules::plan::{Fault, WatchFault};

/// Which calls meet faults. envtest's set-up never does, and once a controller is marked only its calls do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// Those of any client.
    AllCalls,
    /// Those of any client, on a control plane that envtest has just started.
    AllOfSuite,
    /// The controller's, which are told by pausing the test.
    Controller,
    /// The controller's, as far as they can be told without that.
    ControllerWithoutPauses,
}

impl Aim {
    pub fn seeks_controller(self) -> bool {
        matches!(self, Self::Controller | Self::ControllerWithoutPauses)
    }
}

/// What has been seen, for explaining a verdict.
#[derive(Clone, Copy, Default)]
pub struct Sightings {
    pub is_past_set_up: bool,
    pub has_informers: bool,
    pub is_marked: bool,
    pub longest_pause: Duration,
    /// A caller has cancelled a write whose reply was being kept back.
    pub has_given_up_in_pause: bool,
}

impl Sightings {
    pub fn add(&mut self, other: Self) {
        self.is_past_set_up |= other.is_past_set_up;
        self.has_informers |= other.has_informers;
        self.is_marked |= other.is_marked;
        self.longest_pause = self.longest_pause.max(other.longest_pause);
        self.has_given_up_in_pause |= other.has_given_up_in_pause;
    }
}

#[derive(Clone)]
pub struct Attribution {
    aim: Aim,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    sightings: Sightings,
    known: Known,
    activity: Activity,
}

/// One call, which counts as under way until this is dropped.
pub struct Attributed {
    pub initiator: Option<Initiator>,
    part: Part,
    /// They count once the write has succeeded.
    finalizers: Option<ObjectFinalizers>,
    is_pausing: bool,
    state: Arc<Mutex<State>>,
}

impl Attribution {
    pub fn new(aim: Aim) -> Self {
        Self { aim, state: Arc::default() }
    }

    pub(super) fn reset(&self) {
        *self.state.lock() = State::default();
    }

    pub fn sightings(&self) -> Sightings {
        self.state.lock().sightings
    }

    /// A fault on a connection or a listener hits all who share it.
    pub fn of_connection(&self, peer: &Peer) -> Option<Initiator> {
        self.of_peer(peer, self.sightings())
    }

    fn of_peer(&self, peer: &Peer, sightings: Sightings) -> Option<Initiator> {
        match peer.link {
            Link::Kube if is_marked(peer) => Some(Initiator::Controller),
            Link::Kube => (self.aim.seeks_controller() || sightings.is_marked).then_some(Initiator::Test),
            Link::Etcd | Link::Peer | Link::Webhook | Link::Aggregated | Link::Tcp => {
                self.aim.seeks_controller().then_some(Initiator::Unknown)
            }
        }
    }

    /// The apiserver calls etcd for whoever is waiting for it. Its watches serve everybody.
    pub fn of_etcd_call(&self, call: &Call) -> Option<Initiator> {
        self.aim.seeks_controller().then(|| match call.is_long_running() {
            true => Initiator::Unknown,
            false => self.state.lock().activity.only_caller(),
        })
    }

    /// A fault has fired, so the controller needs more time.
    pub fn note_fault(&self, fault: &Fault, now: Instant) {
        let only_slows = matches!(fault, Fault::Delay(_) | Fault::Bandwidth(_) | Fault::Watch(WatchFault::Lag(_)));
        self.state.lock().activity.note_fault(only_slows, now);
    }

    pub fn of_api_call(&self, peer: &Peer, call: &Call, clues: &Clues, now: Instant) -> Attributed {
        let state = &mut *self.state.lock();
        state.sightings.is_marked |= is_marked(peer);
        let (initiator, part) = self.judge(state, peer, call, clues);
        state.sightings.is_past_set_up |= initiator != Some(Initiator::SetUp);
        state.sightings.has_informers |= matches!(part, Part::Informer { .. });
        state.activity.begin(&part, now);
        let finalizers = state.known.finalizers_after(call, clues).filter(|_| self.aim.seeks_controller());
        Attributed { initiator, part, finalizers, is_pausing: false, state: self.state.clone() }
    }

    fn judge(&self, state: &mut State, peer: &Peer, call: &Call, clues: &Clues) -> (Option<Initiator>, Part) {
        let may_set_up = self.aim != Aim::AllCalls || is_from_go_test(peer);
        if may_set_up && state.known.is_setting_up(peer.connection, is_set_up(call)) {
            // A manager that is starting makes such calls too.
            return (Some(Initiator::SetUp), Part::Discovery);
        }
        if !self.aim.seeks_controller() {
            return (self.of_peer(peer, state.sightings), Part::None);
        }
        let Some(resource) = resource_of(call) else {
            return (self.of_peer(peer, state.sightings), Part::Discovery);
        };
        if state.sightings.is_marked && !is_marked(peer) {
            return (Some(Initiator::Test), self.part_of_test(state, call, resource, true));
        }
        if is_informers(call, state.activity.has_informer(&resource)) {
            return (Some(Initiator::Controller), Part::Informer { resource, is_watch: call.is_watch() });
        }
        // A webhook reads while the test's write waits for it, and would pass its error on.
        if !call.effects.writes && state.activity.is_test_writing() {
            return (Some(Initiator::Test), Part::None);
        }
        if state.sightings.is_marked {
            return (Some(Initiator::Controller), Part::of_controller(call));
        }
        self.judge_unmarked(state, call, clues, resource)
    }

    fn judge_unmarked(
        &self,
        state: &mut State,
        call: &Call,
        clues: &Clues,
        resource: String,
    ) -> (Option<Initiator>, Part) {
        let Some(is_certain_pause) = state.activity.pause() else {
            return self.judge_outside_pause(state, call, clues, resource);
        };
        match state.known.initiator_in_pause(call, &resource, clues, is_certain_pause) {
            Initiator::Controller => {
                state.known.note_controller_call(call, &resource, clues);
                (Some(Initiator::Controller), Part::of_controller(call))
            }
            // Whoever it is, the test must not go on while a controller is in the middle of its writes.
            other => (Some(other), if call.effects.writes { Part::Doubtful } else { Part::TestRead }),
        }
    }

    fn judge_outside_pause(
        &self,
        state: &mut State,
        call: &Call,
        clues: &Clues,
        resource: String,
    ) -> (Option<Initiator>, Part) {
        let is_typical = state.known.is_typical(call, clues);
        let part = match (is_typical, self.aim) {
            (true, Aim::ControllerWithoutPauses) => return (Some(Initiator::Unknown), Part::Unknown),
            (true, _) if state.known.is_status_of_others(call) => self.part_of_test(state, call, resource, false),
            // It may come from a timer of the controller's, and pausing that would stop the wrong side.
            _ if is_typical || state.known.has_controller_made(call) => Part::None,
            _ => {
                let is_certain = state.known.note_test_call(call, &resource, clues);
                self.part_of_test(state, call, resource, is_certain)
            }
        };
        (Some(Initiator::Test), part)
    }

    fn part_of_test(&self, state: &mut State, call: &Call, resource: String, is_certain: bool) -> Part {
        if call.is_long_running() {
            Part::None
        } else if !call.effects.writes {
            Part::TestRead
        } else {
            // A manager starts beside the test, so the first write may come before the informer that it is for.
            let may_wake_controller = state.activity.has_informer(&resource) | state.known.is_first_write(resource);
            let pauses = self.aim == Aim::Controller && may_wake_controller;
            Part::TestWrite { is_answered: false, pause: pauses.then_some(is_certain) }
        }
    }
}

impl Attributed {
    /// The server has answered, or failed to. Returns whether the call counts for as long as that answer streams.
    pub fn note_answer(&mut self, status: Option<StatusCode>, now: Instant) -> bool {
        let state = &mut *self.state.lock();
        if let Some(finalizers) = self.finalizers.filter(|_| status.is_some_and(|status| status.is_success())) {
            state.known.note_stored(finalizers);
        }
        state.activity.note_answer(&mut self.part, status == Some(StatusCode::TOO_MANY_REQUESTS), now);
        matches!(self.part, Part::Informer { .. })
    }

    /// Whether a reply that came at that time is still to be kept back. Events reach the controller `lag` late.
    pub fn keeps_test_paused(&mut self, answered: Instant, lag: Duration, now: Instant) -> bool {
        let state = &mut *self.state.lock();
        self.is_pausing = matches!(self.part, Part::TestWrite { pause: Some(_), .. })
            && state.activity.is_controller_busy(answered, lag, now);
        state.sightings.longest_pause = state.sightings.longest_pause.max(now - answered);
        self.is_pausing
    }
}

impl Drop for Attributed {
    fn drop(&mut self) {
        let state = &mut *self.state.lock();
        state.sightings.has_given_up_in_pause |= self.is_pausing;
        state.activity.end(&self.part, Instant::now());
    }
}
