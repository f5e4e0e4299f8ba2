//! Tells which parts of a pair have work, without a trip through the scheduler while the pair is running.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Wake, Waker};

use futures_util::task::AtomicWaker;

#[derive(Clone, Copy)]
pub enum Part {
    Client,
    Calls,
    Upstream,
}

const ALL_PARTS: u8 = 0b111;
const RUNNING: u8 = 0b1000;

#[derive(Default)]
struct Shared {
    flags: AtomicU8,
    task: AtomicWaker,
}

struct PartWaker(Arc<Shared>, Part);

impl Wake for PartWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.0.flags.fetch_or(1 << self.1 as u8, Ordering::AcqRel) == 0 {
            self.0.task.wake();
        }
    }
}

pub struct Wakeups {
    shared: Arc<Shared>,
    wakers: [Waker; 3],
}

impl Wakeups {
    pub fn new() -> Self {
        let shared = Arc::new(Shared::default());
        let wakers =
            [Part::Client, Part::Calls, Part::Upstream].map(|part| Arc::new(PartWaker(shared.clone(), part)).into());
        Self { shared, wakers }
    }

    pub fn waker(&self, part: Part) -> &Waker {
        &self.wakers[part as usize]
    }

    /// With `all`, every part counts as woken.
    pub fn enter(&self, task: &Waker, all: bool) {
        self.shared.task.register(task);
        self.shared.flags.fetch_or(if all { RUNNING | ALL_PARTS } else { RUNNING }, Ordering::AcqRel);
    }

    /// Whether the part was woken since this was last asked.
    pub fn take(&self, part: Part) -> bool {
        let flag = 1 << part as u8;
        self.shared.flags.load(Ordering::Acquire) & flag != 0
            && self.shared.flags.fetch_and(!flag, Ordering::AcqRel) != 0
    }

    pub fn is_quiet(&self) -> bool {
        self.shared.flags.load(Ordering::Acquire) & ALL_PARTS == 0
    }

    /// Work that is left gets another turn, after the thread's other tasks.
    pub fn leave(&self) {
        if self.shared.flags.fetch_and(!RUNNING, Ordering::AcqRel) & ALL_PARTS != 0 {
            self.shared.task.wake();
        }
    }
}
