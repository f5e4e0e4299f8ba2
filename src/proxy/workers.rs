//! Threads that each run their own event loop. A connection never moves, so its state needs no locks.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::inject::injector::keep_exact_time;

const MAX_WORKERS: usize = 8;
/// Connections go to the workers in blocks: one thread serves a few of them with fewer wake-ups than several would.
const BLOCK: usize = 16;
/// Further clients are refused.
const MAX_CONNECTIONS: usize = 30_000;

/// Dropping it ends the thread, with all its tasks.
pub struct Thread {
    stop: Option<oneshot::Sender<()>>,
    handle: Option<JoinHandle<()>>,
    runtime: tokio::runtime::Handle,
}

impl Thread {
    pub fn spawn<F: Future<Output = ()>>(name: &str, work: impl FnOnce() -> F + Send + 'static) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        let runtime_handle = runtime.handle().clone();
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
        Ok(Self { stop: Some(stop), handle: Some(handle), runtime: runtime_handle })
    }

    /// Never returns if the thread is stuck, or has died.
    pub async fn wait_for_turn(&self) {
        if self.runtime.spawn(async {}).await.is_err() {
            std::future::pending().await
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        drop(self.stop.take());
        self.handle.take().map(JoinHandle::join);
    }
}

type Job = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;

struct Worker {
    queue: mpsc::Sender<(Job, Arc<()>)>,
    /// Each of its connections holds a clone.
    load: Arc<()>,
    thread: Thread,
}

pub struct Workers {
    workers: Vec<Worker>,
    pub room: Arc<Semaphore>,
}

impl Workers {
    pub fn start() -> io::Result<Self> {
        let worker = |_| {
            let (queue, mut jobs) = mpsc::channel::<(Job, Arc<()>)>(MAX_CONNECTIONS);
            let thread = Thread::spawn("worker", || async move {
                tokio::task::spawn_local(keep_exact_time());
                while let Some((job, load)) = jobs.recv().await {
                    tokio::task::spawn_local(job().map(|()| drop(load)));
                }
            })?;
            Ok(Worker { queue, load: Arc::default(), thread })
        };
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        let workers = (0..count).map(worker).collect::<io::Result<_>>()?;
        Ok(Self { workers, room: Arc::new(Semaphore::new(connections_that_fit())) })
    }

    pub async fn wait_for_turns(&self) {
        join_all(self.workers.iter().map(|worker| worker.thread.wait_for_turn())).await;
    }

    /// The job holds a permit of [`Self::room`], so no queue can be full.
    pub fn run(&self, job: Job) {
        if let Some(worker) = self.workers.iter().min_by_key(|worker| (Arc::strong_count(&worker.load) - 1) / BLOCK) {
            worker.queue.try_send((job, worker.load.clone())).ok();
        }
    }
}

/// Raises the limit on descriptors, whose usual 1024 is little. Each client costs two, and some are kept back, so
/// that the control API can always take the request that lifts a fault.
fn connections_that_fit() -> usize {
    const WANTED: u64 = 1 << 16;
    // macOS can refuse more than this, whatever its hard limit says.
    const OPEN_MAX: u64 = 10_240;
    let limit = getrlimit(Resource::Nofile);
    for wanted in [OPEN_MAX, WANTED].map(|wanted| wanted.min(limit.maximum.unwrap_or(WANTED))) {
        if limit.current.is_some_and(|current| current < wanted) {
            setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }).ok();
        }
    }
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(WANTED).min(WANTED) as usize;
    ((descriptors - (descriptors / 3).min(512)) / 2).min(MAX_CONNECTIONS)
}
