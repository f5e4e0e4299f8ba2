//! The faults on one connection: which directions are cut, and whether it is to be reset or told to go away.

use std::cell::{Cell, Ref, RefCell};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::engine::{Offer, Seen};
use crate::model::{Peer, Stage, Subject};
use crate::plan::{Direction, Fault, Partition, PartitionHeal, PartitionMode};
use crate::switchboard::{Firing, Switchboard, Window};

/// The way that bytes are going.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Request,
    Response,
}

/// The connection's task is woken at every change of the rules, so nothing here keeps a waker but that one.
pub struct Conditions {
    board: Arc<Switchboard>,
    opened_at: Duration,
    peer: RefCell<Peer>,
    stage: Cell<Option<Stage>>,
    seen: RefCell<Seen>,
    generation: Cell<u64>,
    blackholes: RefCell<Vec<(Partition, Arc<Window>)>>,
    severed: Cell<bool>,
    goaway: Cell<Option<Firing>>,
    task: Waker,
}

impl Conditions {
    pub fn new(board: Arc<Switchboard>, peer: Peer, opened_at: Duration, task: Waker) -> Self {
        Self {
            board,
            opened_at,
            peer: RefCell::new(peer),
            stage: Cell::new(None),
            seen: RefCell::default(),
            generation: Cell::new(0),
            blackholes: RefCell::default(),
            severed: Cell::new(false),
            goaway: Cell::new(None),
            task,
        }
    }

    pub fn peer(&self) -> Ref<'_, Peer> {
        self.peer.borrow()
    }

    /// Takes in what has become known about the connection, and offers it to the rules again.
    pub fn reach(&self, stage: Stage, learn: impl FnOnce(&mut Peer)) {
        learn(&mut self.peer.borrow_mut());
        self.stage.set(Some(stage));
        self.generation.set(0);
        self.refresh();
    }

    /// Cheap unless the rules changed. Every read and write begins with it, so that a rule is in force at once.
    pub fn refresh(&self) {
        let generation = self.board.generation();
        let Some(stage) = self.stage.get().filter(|_| self.generation.replace(generation) != generation) else {
            return;
        };
        for (partition, _) in self.blackholes.borrow_mut().extract_if(.., |(_, window)| !window.is_open()) {
            self.severed.set(self.severed.get() || partition.heal == PartitionHeal::Reset);
        }
        let offer = Offer::Connection { stage, opened_at: self.opened_at };
        for firing in self.board.decide(offer, &Subject::connection(&self.peer()), Some(&mut self.seen.borrow_mut())) {
            match *firing.fault() {
                Fault::Partition(partition) if partition.mode == PartitionMode::Blackhole => {
                    self.blackholes.borrow_mut().push((partition, firing.window.clone()));
                    firing.fired_with("stops the connection's bytes");
                }
                Fault::Partition(_) => {
                    self.sever();
                    firing.fired_with("resets the connection");
                }
                _ => self.goaway.set(Some(firing)),
            }
        }
        self.task.wake_by_ref();
    }

    pub fn is_cut(&self, flow: Flow) -> bool {
        self.refresh();
        let spared = if flow == Flow::Request { Direction::Response } else { Direction::Request };
        self.severed.get() || self.blackholes.borrow().iter().any(|(partition, _)| partition.direction != spared)
    }

    pub fn is_partitioned(&self) -> bool {
        self.is_cut(Flow::Request) || self.is_cut(Flow::Response)
    }

    pub async fn passable(&self, flow: Flow) {
        poll_fn(|_| if self.is_cut(flow) { Poll::Pending } else { Poll::Ready(()) }).await;
    }

    /// Both sockets will be closed with a TCP reset.
    pub fn sever(&self) {
        self.severed.set(true);
    }

    pub fn is_severed(&self) -> bool {
        self.severed.get()
    }

    pub fn take_goaway(&self) -> Option<Firing> {
        self.refresh();
        self.goaway.take()
    }

    pub fn note(&self, message: &str) {
        self.board.note(&self.peer(), None, message);
    }
}
