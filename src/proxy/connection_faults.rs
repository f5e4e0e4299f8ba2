//! The faults on one connection: which directions are cut, and whether it is to be reset or told to go away.

use std::cell::{Cell, Ref, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::flow::Flow;
use super::gate::Gate;
use super::unread::{Budget, Unread};
use crate::inject::injector::{Firing, Injector, Reservation, Signal, Window};
use crate::inject::peer::{Cluster, MemberId};
use crate::rules::engine::{Offer, Seen};
use crate::rules::model::{Peer, Stage, Subject};
use crate::rules::plan::{Direction, Fault, Partition, PartitionHeal, PartitionMode, Phase};

/// For a client's TLS handshake, and again for its first bytes.
const OPENING_TIMEOUT: Duration = Duration::from_secs(30);

/// How one direction of a byte stream is slowed.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Shape {
    pub delay: Duration,
    pub rate: Option<u64>,
}

/// Whose messages a connection on the peer link carries.
pub struct PeerEnds {
    pub cluster: Arc<Cluster>,
    pub from: Option<MemberId>,
    pub to: Option<MemberId>,
    /// The one that has the messages. The other only asks for them, or confirms them.
    pub flow: Flow,
}

/// The connection's task is woken at every change of the rules, so nothing here keeps a waker but that one.
pub struct ConnectionFaults {
    pub unread: Rc<Unread>,
    injector: Arc<Injector>,
    gate: Arc<Gate>,
    /// The gate's count when the connection was accepted.
    resets: u64,
    retirements: u64,
    opened_at: Duration,
    peer: RefCell<Peer>,
    ends: RefCell<Option<Box<PeerEnds>>>,
    stage: Cell<Option<Stage>>,
    seen: RefCell<Seen>,
    generation: Cell<u64>,
    blackholes: RefCell<Vec<(Partition, Arc<Window>)>>,
    /// Delays and bandwidth limits of the links without calls.
    shapes: RefCell<Vec<(Flow, Shape, Arc<Window>)>>,
    severed: Cell<bool>,
    goaway: Cell<Option<Firing>>,
    has_drained: Cell<bool>,
    task: Waker,
}

impl ConnectionFaults {
    pub fn new(
        gate: Arc<Gate>,
        budget: Arc<Budget>,
        resets: u64,
        peer: Peer,
        opened_at: Duration,
        task: Waker,
    ) -> Self {
        Self {
            unread: Unread::new(budget, task.clone()),
            injector: gate.injector.clone(),
            retirements: gate.retirements.load(Ordering::Acquire),
            gate,
            resets,
            opened_at,
            peer: RefCell::new(peer),
            ends: RefCell::default(),
            stage: Cell::new(None),
            seen: RefCell::default(),
            generation: Cell::new(0),
            blackholes: RefCell::default(),
            shapes: RefCell::default(),
            severed: Cell::new(false),
            goaway: Cell::new(None),
            has_drained: Cell::new(false),
            task,
        }
    }

    pub fn peer(&self) -> Ref<'_, Peer> {
        self.peer.borrow()
    }

    /// Takes in what has become known about the connection, and offers it to the rules again.
    pub fn reach(&self, stage: Stage, learn: impl FnOnce(&mut Peer)) {
        let mut peer = self.peer.borrow_mut();
        learn(&mut peer);
        peer.initiator = self.injector.initiator_of(&peer);
        drop(peer);
        self.stage.set(Some(stage));
        self.generation.set(0);
        self.refresh();
    }

    /// As [`Self::reach`], on the peer link. Without `ends`, only a rule that names no member can match.
    pub fn join(&self, ends: Option<PeerEnds>) {
        self.ends.replace(ends.map(Box::new));
        self.reach(Stage::Requested, |peer| peer.members = Some(Box::default()));
    }

    /// Cheap unless the rules changed. Every read and write begins with it, so that a rule is in force at once.
    pub fn refresh(&self) {
        let generation = self.injector.generation();
        let Some(stage) = self.stage.get().filter(|_| self.generation.replace(generation) != generation) else {
            return;
        };
        self.severed.set(self.severed.get() || self.gate.position().resets > self.resets);
        for (partition, _) in self.blackholes.borrow_mut().extract_if(.., |(_, window)| !window.is_open()) {
            self.severed.set(self.severed.get() || partition.heal == PartitionHeal::Reset);
        }
        self.shapes.borrow_mut().retain(|(_, _, window)| window.is_open());
        let mut message_flow = self.peer().link.is_between_members().then_some(Flow::Request);
        if let Some(ends) = &*self.ends.borrow() {
            self.peer.borrow_mut().members = Some(ends.cluster.members(ends.from, ends.to).into());
            message_flow = Some(ends.flow);
        }
        let offer = Offer::Connection { stage, opened_at: self.opened_at };
        for firing in self.injector.decide(offer, &Subject::connection(&self.peer()), Some(&mut self.seen.borrow_mut()))
        {
            match *firing.fault() {
                Fault::Partition(partition) if partition.mode == PartitionMode::Blackhole => {
                    // Between members, the direction has chosen the connection.
                    let direction = message_flow.map_or(partition.direction, |_| Direction::Both);
                    self.blackholes.borrow_mut().push((Partition { direction, ..partition }, firing.window.clone()));
                    firing.fired_with("stops the connection's bytes");
                }
                Fault::Partition(_) => {
                    self.sever();
                    firing.fired_with("resets the connection");
                }
                Fault::GoAway(_) => self.goaway.set(Some(firing)),
                Fault::Delay(delay) => {
                    let flow = if delay.phase == Phase::Request { Flow::Request } else { Flow::Response };
                    self.slow(&[message_flow.unwrap_or(flow)], Shape { delay: firing.delay(), rate: None }, &firing);
                }
                Fault::Bandwidth(bandwidth) => {
                    let shape = Shape { delay: Duration::ZERO, rate: Some(bandwidth.bytes_per_second) };
                    self.slow(&[Flow::Request, Flow::Response], shape, &firing);
                }
                Fault::Error(_)
                | Fault::Timeout(_)
                | Fault::Hang(_)
                | Fault::Reset(_)
                | Fault::Stale(_)
                | Fault::Rewind(_)
                | Fault::Conflict(_)
                | Fault::Truncate(_)
                | Fault::Watch(_) => firing.skipped("it does not act on connections"),
            }
        }
        self.task.wake_by_ref();
    }

    fn slow(&self, flows: &[Flow], shape: Shape, firing: &Firing) {
        firing.fired();
        self.shapes.borrow_mut().extend(flows.iter().map(|flow| (*flow, shape, firing.window.clone())));
    }

    pub fn is_cut(&self, flow: Flow) -> bool {
        self.refresh();
        let spared = if flow == Flow::Request { Direction::Response } else { Direction::Request };
        self.severed.get() || self.blackholes.borrow().iter().any(|(partition, _)| partition.direction != spared)
    }

    pub fn shape(&self, flow: Flow) -> Shape {
        self.refresh();
        let shapes = self.shapes.borrow();
        let of_flow = shapes.iter().filter(|(slowed, ..)| *slowed == flow).map(|(_, shape, _)| shape);
        Shape {
            delay: of_flow.clone().map(|shape| shape.delay).sum(),
            rate: of_flow.filter_map(|shape| shape.rate).min(),
        }
    }

    /// For work on this connection's sockets in another task, which a partition's end would not wake.
    pub async fn drive<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        let mut signal = Signal::new(&self.injector);
        poll_fn(|cx| {
            signal.poll_changed(cx);
            work.as_mut().poll(cx)
        })
        .await
    }

    pub fn is_partitioned(&self) -> bool {
        self.is_cut(Flow::Request) || self.is_cut(Flow::Response)
    }

    /// Limits a step that waits for the client, unless a partition is what it waits for.
    pub async fn wait_for_client<T>(&self, step: impl Future<Output = T>) -> Result<T, String> {
        let mut step = pin!(step);
        let mut was_partitioned = self.is_partitioned();
        loop {
            if let Ok(done) = tokio::time::timeout(OPENING_TIMEOUT, &mut step).await {
                return Ok(done);
            }
            let is_partitioned = self.is_partitioned();
            if !std::mem::replace(&mut was_partitioned, is_partitioned) && !is_partitioned {
                return Err(format!("the client did not begin within {}s", OPENING_TIMEOUT.as_secs()));
            }
        }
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

    /// True once, when the proxy has begun to stop or the connection has been retired.
    pub fn take_drain(&self) -> bool {
        let is_retired = self.gate.retirements.load(Ordering::Acquire) > self.retirements;
        (self.injector.is_draining() || is_retired) && !self.has_drained.replace(true)
    }

    pub fn reserve_memory(&self) -> Reservation {
        self.injector.held_memory.share()
    }

    pub fn skip_goaway(&self) {
        self.take_goaway().inspect(|firing| firing.skipped("the connection does not speak HTTP/2"));
    }

    pub fn note(&self, message: &str) {
        self.injector.note(&self.peer(), None, message);
    }
}
