//! Runs cells side by side.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::control::signals::Signals;

/// As much as a main thread has. Cells nest, and a debug build gives each a large frame.
const STACK_BYTES: usize = 8 << 20;

/// Takes the items in order, and starts none after an interruption. Blocks.
///
/// Each job has a thread and an event loop of its own, so that one lab's start cannot spoil another's timings.
pub fn in_parallel<T: Sync>(
    items: &[T],
    jobs: usize,
    signals: &Signals,
    work: impl AsyncFn(&T) + Sync,
) -> io::Result<()> {
    let next = AtomicUsize::new(0);
    let job = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        while let Some(item) =
            items.get(next.fetch_add(1, Ordering::Relaxed)).filter(|_| signals.interruption().is_none())
        {
            runtime.block_on(work(item));
        }
        // A download that was interrupted is not waited for.
        runtime.shutdown_background();
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs.min(items.len()))
            .map(|_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, job))
            .collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
