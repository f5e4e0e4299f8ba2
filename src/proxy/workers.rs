//! Threads that each run their own event loop. A connection never moves, so its state needs no locks.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;

use futures_util::future::LocalBoxFuture;
use tokio::sync::{Semaphore, mpsc, oneshot};

const MOST_WORKERS: usize = 8;
/// Further clients wait in the kernel's backlog.
const MOST_CONNECTIONS: usize = 30_000;

/// Dropping it ends the thread, with all its tasks.
pub struct Thread {
    stop: Option<oneshot::Sender<()>>,
    handle: Option<JoinHandle<()>>,
}

impl Thread {
    pub fn spawn<F: Future<Output = ()>>(name: &str, work: impl FnOnce() -> F + Send + 'static) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        let handle = std::thread::Builder::new().name(name.into()).spawn(move || {
            tokio::task::LocalSet::new().block_on(&runtime, async {
                tokio::select! {
                    () = work() => {}
                    _ = stopped => {}
                }
            });
            // A name lookup cannot be interrupted, and is not worth waiting for.
            runtime.shutdown_background();
        })?;
        Ok(Self { stop: Some(stop), handle: Some(handle) })
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        drop(self.stop.take());
        self.handle.take().map(JoinHandle::join);
    }
}

type Job = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;

pub struct Workers {
    queues: Vec<(mpsc::Sender<Job>, Thread)>,
    next: AtomicUsize,
    pub room: Arc<Semaphore>,
}

impl Workers {
    pub fn start() -> io::Result<Self> {
        let worker = |_| {
            let (queue, mut jobs) = mpsc::channel::<Job>(MOST_CONNECTIONS);
            let thread = Thread::spawn("worker", || async move {
                while let Some(job) = jobs.recv().await {
                    tokio::task::spawn_local(job());
                }
            })?;
            Ok((queue, thread))
        };
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS);
        let queues = (0..count).map(worker).collect::<io::Result<_>>()?;
        Ok(Self { queues, next: AtomicUsize::new(0), room: Arc::new(Semaphore::new(MOST_CONNECTIONS)) })
    }

    /// The job holds a permit of [`Self::room`], so no queue can be full.
    pub fn run(&self, job: Job) {
        let (queue, _) = &self.queues[self.next.fetch_add(1, Ordering::Relaxed) % self.queues.len()];
        queue.try_send(job).ok();
    }
}
