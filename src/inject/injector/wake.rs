//! Wakes a task when rules change.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Injector;

/// Polling it while nothing has changed costs one atomic load, so the data path does so on every turn.
pub struct Signal {
    injector: Arc<Injector>,
    generation: u64,
    next_change: BoxFuture<'static, ()>,
    registered: Option<Waker>,
}

impl Signal {
    pub fn new(injector: &Arc<Injector>) -> Self {
        let generation = injector.generation();
        Self {
            injector: injector.clone(),
            generation,
            next_change: change_after(injector, generation),
            registered: None,
        }
    }

    /// Whether anything changed since the last call. Either way, the task is woken at the next change.
    pub fn poll_changed(&mut self, cx: &mut Context<'_>) -> bool {
        let before = self.generation;
        let is_registered = self.registered.as_ref().is_some_and(|waker| waker.will_wake(cx.waker()));
        if is_registered && self.injector.generation() == before {
            return false;
        }
        while self.next_change.poll_unpin(cx).is_ready() || self.injector.generation() != self.generation {
            self.generation = self.injector.generation();
            self.next_change = change_after(&self.injector, self.generation);
        }
        self.registered = Some(cx.waker().clone());
        self.generation != before
    }

    pub async fn changed(&mut self) {
        poll_fn(|cx| if self.poll_changed(cx) { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}

fn change_after(injector: &Injector, generation: u64) -> BoxFuture<'static, ()> {
    let state = injector.lock();
    if injector.generation() == generation {
        state.until_changed.clone().cancelled_owned().boxed()
    } else {
        async {}.boxed()
    }
}
