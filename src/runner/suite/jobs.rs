//! Runs cells side by side.

use std::io;
use std::panic::resume_unwind;
use std::str::FromStr;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use super::load::{Load, LoadProbe};
use crate::control::signals::Signals;

/// As much as a main thread has. Cells nest, and a debug build gives each a large frame.
const STACK_BYTES: usize = 8 << 20;
const MAX_JOBS: u16 = 256;
const POLL_PERIOD: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jobs {
    Fixed(u16),
    /// As many as the cores and the memory have room for, from moment to moment.
    Auto,
}

impl Jobs {
    pub const ONE: Self = Self::Fixed(1);
}

impl FromStr for Jobs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(count @ 1..=MAX_JOBS) => Ok(Self::Fixed(count)),
            _ if text == "auto" => Ok(Self::Auto),
            _ => Err(format!("expected `auto`, or a number from 1 to {MAX_JOBS}")),
        }
    }
}

/// Starts no item after an interruption. Blocks.
///
/// Each job has a thread and an event loop of its own, so that one lab's start cannot spoil another's timings.
pub fn in_parallel<T: Send>(
    mut next: impl FnMut() -> Option<T>,
    jobs: Jobs,
    load: &Load,
    signals: &Signals,
    work: impl AsyncFn(T) + Sync,
) -> io::Result<()> {
    let job = &|item: T| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(work(item));
        // A download that was interrupted is not waited for.
        runtime.shutdown_background();
        io::Result::Ok(())
    };
    let mut probe = LoadProbe::new(load);
    thread::scope(|scope| {
        let mut running: Vec<ScopedJoinHandle<_>> = Vec::new();
        loop {
            for ended in running.extract_if(.., |thread| thread.is_finished()) {
                ended.join().unwrap_or_else(|panic| resume_unwind(panic))?;
            }
            let has_room = match jobs {
                Jobs::Fixed(count) => running.len() < count.into(),
                Jobs::Auto => probe.has_room_beside(running.len()),
            };
            match (has_room && signals.interruption().is_none()).then(&mut next).flatten() {
                Some(item) => {
                    running
                        .push(thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || job(item))?);
                    probe.note_start(running.len());
                }
                None if running.is_empty() => return Ok(()),
                None => thread::sleep(POLL_PERIOD),
            }
        }
    })
}
