//! A sleep that is exact to well under a millisecond. tokio's own can be two late, so a timerfd does the last stretch.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

const PRECISE_SLEEP: Duration = Duration::from_millis(3);

thread_local! {
    static TIMER: RefCell<std::rc::Weak<Timer>> = RefCell::default();
}

struct Timer {
    /// It is read like a pipe, which spares an `unsafe` registration.
    clock: Receiver,
    /// Dropping a sender wakes its sleeper.
    sleepers: RefCell<BTreeMap<Instant, Vec<oneshot::Sender<()>>>>,
}

impl Timer {
    fn set_for_first(&self) -> io::Result<()> {
        let Some(first) = self.sleepers.borrow().keys().next().copied() else { return Ok(()) };
        // Zero would switch it off.
        let wait = first.saturating_duration_since(Instant::now()).as_nanos().max(1);
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: Timespec { tv_sec: 0, tv_nsec: wait.min(999_999_999) as _ },
        };
        Ok(timerfd_settime(&self.clock, TimerfdTimerFlags::empty(), &once).map(drop)?)
    }

    fn add(&self, deadline: Instant) -> io::Result<oneshot::Receiver<()>> {
        let (wake, woken) = oneshot::channel();
        self.sleepers.borrow_mut().entry(deadline).or_default().push(wake);
        let is_first = self.sleepers.borrow().keys().next() == Some(&deadline);
        if is_first { self.set_for_first().map(|()| woken) } else { Ok(woken) }
    }
}

/// Serves this thread's sleeps. Without it, or after it has failed, they are only as exact as tokio's.
pub async fn keep_exact_time() -> io::Result<()> {
    let clock = Receiver::from_owned_fd_unchecked(timerfd_create(
        TimerfdClockId::Monotonic,
        TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC,
    )?)?;
    let timer = Rc::new(Timer { clock, sleepers: RefCell::default() });
    TIMER.set(Rc::downgrade(&timer));
    loop {
        timer.clock.readable().await?;
        if timer.clock.try_read(&mut [0; 8]).is_err() {
            continue;
        }
        let now = Instant::now();
        timer.sleepers.replace_with(|all| all.split_off(&now));
        timer.set_for_first()?;
    }
}

pub async fn sleep(duration: Duration) {
    let deadline = Instant::now() + duration;
    if duration > PRECISE_SLEEP {
        sleep_until(deadline - PRECISE_SLEEP).await;
    }
    if let Some(woken) = TIMER.with_borrow(|timer| timer.upgrade()?.add(deadline).ok()) {
        woken.await.ok();
    }
    if Instant::now() < deadline {
        sleep_until(deadline).await;
    }
}
