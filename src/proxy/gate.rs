//! `partition: refuse`: whether a listener is closed, and whether its connections were reset.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use crate::inject::injector::{Injector, Window};
use crate::rules::engine::{Offer, Seen};
use crate::rules::model::{Peer, Subject};
use crate::rules::plan::{Connections, Fault};

/// Connections ask it too, so that the call which triggers the fault is already inside it.
pub struct Gate {
    pub injector: Arc<Injector>,
    pub peer: Peer,
    /// Grows each time that the listener's open connections are to take no new call.
    pub retirements: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    generation: u64,
    seen: Seen,
    refusals: Vec<Arc<Window>>,
    resets: u64,
}

#[derive(Clone, Copy)]
pub struct GateState {
    pub is_closed: bool,
    /// A connection that was accepted at a lower count has to go.
    pub resets: u64,
}

impl Gate {
    pub fn new(injector: Arc<Injector>, peer: Peer) -> Self {
        Self { injector, peer, retirements: AtomicU64::new(0), state: Mutex::default() }
    }

    pub fn position(&self) -> GateState {
        let state = &mut *self.state.lock();
        let generation = self.injector.generation();
        if std::mem::replace(&mut state.generation, generation) != generation {
            let peer = Peer { initiator: self.injector.initiator_of(&self.peer), ..self.peer.clone() };
            for firing in self.injector.decide(Offer::Listener, &Subject::connection(&peer), Some(&mut state.seen)) {
                firing.fired();
                state.refusals.push(firing.window.clone());
                let takes_all = matches!(firing.fault(), Fault::Partition(it) if it.connections == Connections::All);
                state.resets += u64::from(takes_all);
            }
            state.refusals.retain(|window| window.is_open());
        }
        GateState { is_closed: !state.refusals.is_empty(), resets: state.resets }
    }
}
