//! Bounds the data that has reached the proxy and waits for its receiver, over all connections.
//!
//! A connection stops reading from a sender once it holds as much as is still free. So each one leaves room for the
//! next, and a receiver that has stalled holds up only its own connection. Very many can still pass the
//! limit together. At twice the limit, no answer is read until those that have stalled are closed.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;

use super::flow::Flow;
use crate::inject::exchange::watch::Deadline;
use crate::rules::model::units::show_size;

const DEFAULT_LIMIT: u64 = 256 << 20;
/// So that a few stalled streams do not hold up the others on their connection.
const MIN_LIMIT: u64 = 16 << 20;
/// What a direction may hold however little is free, so that a healthy connection keeps its pace.
const ALLOWANCE: usize = 1 << 20;
const CHECK_PERIOD: Duration = Duration::from_millis(250);
/// Past the limit, a connection whose receiver has taken nothing for this long can be closed.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A client that is not read cannot be seen to leave, so it does not get to wait for good.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);

/// A sweep is due after this many bytes were received, and as many again for each thousand streams.
const SWEEP_BYTES: usize = 64 << 10;

/// Holds data that is not counted until it is asked to.
pub trait ReceiveBuffer {
    fn take_in(&mut self);
}

pub struct Budget {
    limit: usize,
    total: AtomicUsize,
    /// The connections that hold any.
    holders: AtomicUsize,
}

impl Budget {
    pub fn new(max_held: Option<u64>) -> Arc<Self> {
        let limit = max_held.map_or(DEFAULT_LIMIT, |held| (held / 2).max(MIN_LIMIT)).try_into().unwrap_or(usize::MAX);
        Arc::new(Self { limit, total: AtomicUsize::new(0), holders: AtomicUsize::new(0) })
    }

    fn is_exhausted(&self) -> bool {
        self.total() / 2 > self.limit
    }

    pub fn total(&self) -> usize {
        self.total.load(Ordering::Relaxed)
    }
}

/// What one connection holds.
pub struct Unread {
    budget: Arc<Budget>,
    /// By [`Flow`].
    bytes: [Cell<usize>; 2],
    /// Bytes read from either side since the last sweep.
    pub received: Cell<usize>,
    streams: RefCell<Vec<Weak<RefCell<dyn ReceiveBuffer>>>>,
    client_is_blocked: Cell<bool>,
    progressed_at: Cell<Instant>,
    paused_readers: RefCell<Vec<Waker>>,
    next_check: Cell<Option<Instant>>,
    /// The connection's own, which calls [`Self::poll_overdue`].
    task: Waker,
}

/// One holder's part of that. Dropping it gives the part back.
pub struct Charge {
    pub unread: Rc<Unread>,
    pub flow: Flow,
    bytes: usize,
}

impl Unread {
    pub fn new(budget: Arc<Budget>, task: Waker) -> Rc<Self> {
        Rc::new(Self {
            budget,
            bytes: Default::default(),
            received: Cell::new(0),
            streams: RefCell::default(),
            client_is_blocked: Cell::new(false),
            progressed_at: Cell::new(Instant::now()),
            paused_readers: RefCell::default(),
            next_check: Cell::new(None),
            task,
        })
    }

    pub fn charge(self: &Rc<Self>, flow: Flow) -> Charge {
        Charge { unread: self.clone(), flow, bytes: 0 }
    }

    pub fn include_in_sweeps(&self, stream: Weak<RefCell<dyn ReceiveBuffer>>) {
        self.streams.borrow_mut().push(stream);
    }

    pub fn sweep_if_due(&self) {
        let mut streams = self.streams.borrow_mut();
        if self.received.get() >= SWEEP_BYTES + SWEEP_BYTES / 1000 * streams.len() {
            self.received.set(0);
            streams.retain(|stream| stream.upgrade().inspect(|stream| stream.borrow_mut().take_in()).is_some());
        }
    }

    fn held(&self) -> usize {
        self.bytes.iter().map(Cell::get).sum()
    }

    /// While the client's socket takes nothing, there is no point in reading more for it.
    pub fn set_client_blocked(&self, is_blocked: bool) {
        if self.client_is_blocked.replace(is_blocked) && !is_blocked {
            self.wake_readers();
        }
    }

    fn has_room(&self, flow: Flow) -> bool {
        let held = self.bytes[flow as usize].get();
        if self.budget.is_exhausted() {
            // A client's window updates still have to get through, or it could not be seen to read.
            return flow == Flow::Request && held == 0;
        }
        held < ALLOWANCE || held < self.budget.limit.saturating_sub(self.budget.total())
    }

    /// Ready when more may be read from the sender of this flow.
    pub fn poll_room(&self, flow: Flow, cx: &Context<'_>) -> Poll<()> {
        if self.has_room(flow) && !(flow == Flow::Response && self.client_is_blocked.get()) {
            return Poll::Ready(());
        }
        let mut paused = self.paused_readers.borrow_mut();
        if !paused.iter().any(|reader| reader.will_wake(cx.waker())) {
            paused.push(cx.waker().clone());
        }
        self.schedule_check();
        Poll::Pending
    }

    fn wake_readers(&self) {
        self.paused_readers.take().into_iter().for_each(Waker::wake);
    }

    fn replace(&self, flow: Flow, old: usize, new: usize) {
        let was_holder = self.held() > 0;
        self.bytes[flow as usize].update(|bytes| bytes - old + new);
        self.budget.total.fetch_add(new.wrapping_sub(old), Ordering::Relaxed);
        let is_holder = self.held() > 0;
        if is_holder != was_holder {
            self.budget.holders.fetch_add(usize::from(is_holder).wrapping_sub(was_holder.into()), Ordering::Relaxed);
        }
        if new < old || !was_holder {
            self.progressed_at.set(Instant::now());
        }
        if new < old && self.has_room(flow) {
            self.wake_readers();
        }
        if is_holder {
            self.schedule_check();
        }
    }

    fn schedule_check(&self) {
        if self.next_check.get().is_none() {
            self.next_check.set(Some(Instant::now() + CHECK_PERIOD));
            self.task.wake_by_ref();
        }
    }

    /// Ready, with the reason, when the connection has to be closed. A partition is no fault of its receiver's.
    pub fn poll_overdue(
        &self,
        alarm: &mut Deadline,
        is_partitioned: impl Fn() -> bool,
        cx: &mut Context<'_>,
    ) -> Poll<String> {
        while alarm.has_passed(self.next_check.get(), cx) {
            self.next_check.set((self.held() > 0).then(|| Instant::now() + CHECK_PERIOD));
            // Other connections may have made room.
            self.wake_readers();
            if is_partitioned() && !self.budget.is_exhausted() {
                self.progressed_at.set(Instant::now());
            } else if self.is_overdue() {
                return Poll::Ready(format!(
                    "the connection is closed, since {} of its data wait unread and the limit for all is {}",
                    show_size(self.held() as u64),
                    show_size(self.budget.limit as u64)
                ));
            }
        }
        Poll::Pending
    }

    fn is_overdue(&self) -> bool {
        let total = self.budget.total();
        let stalled_for = self.progressed_at.get().elapsed();
        let average = total / self.budget.holders.load(Ordering::Relaxed).max(1);
        let is_among_the_largest = total > self.budget.limit && self.held() >= average;
        let patience = if self.budget.is_exhausted() { CHECK_PERIOD } else { STALL_TIMEOUT };
        (is_among_the_largest && stalled_for > patience)
            || (!self.has_room(Flow::Request) && stalled_for > UPLOAD_TIMEOUT)
    }
}

impl Charge {
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.unread.replace(self.flow, std::mem::replace(&mut self.bytes, bytes), bytes);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stalled_connection_leaves_room_for_the_next() {
        let budget = Budget::new(Some(64 << 20));
        let stall = |_| {
            let mut charge = Unread::new(budget.clone(), Waker::noop().clone()).charge(Flow::Response);
            while charge.unread.has_room(Flow::Response) {
                charge.set(charge.bytes + (1 << 20));
            }
            charge
        };
        let stalled = [0; 4].map(stall);
        assert_eq!(stalled.each_ref().map(|charge| charge.bytes >> 20), [16, 8, 4, 2]);
        assert_eq!(budget.holders.load(Ordering::Relaxed), 4);
        drop(stalled);
        assert_eq!((budget.total(), budget.holders.load(Ordering::Relaxed)), (0, 0));
    }
}
