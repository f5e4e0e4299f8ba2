//! How busy the machine is, and whether it has room for one more job.
//!
//! The measure is how much longer a short computation takes than its CPU time. Unlike a load average, that is
//! right inside a container with a quota, and follows a change within a second.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use sysinfo::System;

/// Longer than the head start that the kernel gives a thread which has slept.
const SAMPLE_LENGTH: Duration = Duration::from_millis(12);
const SAMPLE_PERIOD: Duration = Duration::from_millis(300);
const RECENT_SAMPLES: usize = 2;
/// Slowdowns. At the second the cores are always in use, and no process waits long for one.
const UNSATURATED: f64 = 1.3;
const BUSY: f64 = 2.4;
const OVERLOADED: f64 = 6.0;
/// For each core. A job's work has to show in the samples before the next is let in.
const START_PERIOD: Duration = Duration::from_millis(600);
/// The same for a job beyond the most so far. It has to start a lab, whose work shows late.
const GROWTH_PERIOD: Duration = Duration::from_secs(6);
/// A job mostly waits, but each idle lab takes a share of a core too.
const MAX_JOBS_PER_CORE: usize = 16;
const MAX_JOBS: usize = 128;
/// An apiserver, etcd, a controller-manager and an operator.
const JOB_BYTES: u64 = 700 << 20;
const MAX_WAIT_FOR_SPARE_CPU: Duration = Duration::from_secs(10);

/// The sums of some samples.
#[derive(Clone, Copy, Default)]
pub struct Samples {
    elapsed: Duration,
    cpu: Duration,
}

/// Without [`super::Jobs::Auto`] nothing is measured, and the machine counts as idle.
#[derive(Default)]
pub struct Load {
    /// The sums of all samples, as they were after each of the last few.
    totals: Mutex<VecDeque<Samples>>,
    reservations: AtomicUsize,
}

/// No job starts on a saturated machine until this is dropped.
pub struct SpareCpu<'a>(&'a Load);

impl Load {
    pub fn total(&self) -> Samples {
        self.totals.lock().back().copied().unwrap_or_default()
    }

    fn add(&self, elapsed: Duration, cpu: Duration) {
        let total = self.total();
        let mut totals = self.totals.lock();
        totals.push_back(Samples { elapsed: total.elapsed + elapsed, cpu: total.cpu + cpu });
        if totals.len() > RECENT_SAMPLES + 1 {
            totals.pop_front();
        }
    }

    fn slowdown_since(&self, earlier: Samples) -> f64 {
        let total = self.total();
        let cpu = total.cpu - earlier.cpu;
        if cpu.is_zero() { 1.0 } else { (total.elapsed - earlier.elapsed).div_duration_f64(cpu) }
    }

    fn slowdown(&self) -> f64 {
        let oldest = self.totals.lock().front().copied();
        self.slowdown_since(oldest.unwrap_or_default())
    }

    /// `earlier` is from [`Self::total`].
    pub fn was_overloaded_since(&self, earlier: Samples) -> bool {
        self.slowdown_since(earlier) > OVERLOADED
    }

    /// For a run that the other jobs must not slow down. It waits a while for those that have started.
    pub async fn reserve_spare_cpu(&self) -> SpareCpu<'_> {
        self.reservations.fetch_add(1, Ordering::Relaxed);
        let reserved = SpareCpu(self);
        let deadline = Instant::now() + MAX_WAIT_FOR_SPARE_CPU;
        while self.slowdown() > UNSATURATED && Instant::now() < deadline {
            tokio::time::sleep(SAMPLE_PERIOD).await;
        }
        reserved
    }

    fn has_cpu_for_a_job(&self) -> bool {
        self.slowdown() < if self.reservations.load(Ordering::Relaxed) > 0 { UNSATURATED } else { BUSY }
    }
}

impl Drop for SpareCpu<'_> {
    fn drop(&mut self) {
        self.0.reservations.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Takes the samples, on the thread that starts the jobs.
pub struct LoadProbe<'a> {
    load: &'a Load,
    cores: usize,
    max_jobs: usize,
    has_memory: bool,
    next_sample: Instant,
    next_start: Instant,
    most_jobs: usize,
    next_growth: Instant,
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// 0 if it is unknown, which leaves room for one job.
fn available_memory() -> u64 {
    let Ok(mut system) = System::new() else { return 0 };
    system.refresh_memory();
    // What a container has in the page cache is given up when it is needed.
    let in_container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(in_container.unwrap_or(u64::MAX))
}

fn max_jobs(cores: usize, memory: u64) -> usize {
    usize::try_from(memory / JOB_BYTES).unwrap_or(MAX_JOBS).min(MAX_JOBS_PER_CORE * cores).clamp(1, MAX_JOBS)
}

impl<'a> LoadProbe<'a> {
    pub fn new(load: &'a Load) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let now = Instant::now();
        let max_jobs = max_jobs(cores, available_memory());
        Self {
            load,
            cores,
            max_jobs,
            has_memory: true,
            next_sample: now,
            next_start: now,
            most_jobs: 0,
            next_growth: now,
        }
    }

    fn sample(&mut self) {
        let (began, cpu_before) = (Instant::now(), cpu_time());
        while cpu_time() - cpu_before < SAMPLE_LENGTH {}
        self.load.add(began.elapsed(), cpu_time() - cpu_before);
        self.has_memory = available_memory() > JOB_BYTES;
        self.next_sample = Instant::now() + SAMPLE_PERIOD;
    }

    /// There is always room for one.
    pub fn has_room_beside(&mut self, running: usize) -> bool {
        if Instant::now() >= self.next_sample {
            self.sample();
        }
        let is_due = Instant::now()
            >= if running < self.most_jobs { self.next_start } else { self.next_growth.max(self.next_start) };
        running == 0 || (is_due && running < self.max_jobs && self.has_memory && self.load.has_cpu_for_a_job())
    }

    pub fn note_start(&mut self, running: usize) {
        if running > self.most_jobs {
            self.most_jobs = running;
            self.next_growth = Instant::now() + GROWTH_PERIOD / self.cores as u32;
        }
        self.next_start = Instant::now() + START_PERIOD / self.cores as u32;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn run_slower(load: &Load, factor: f64) {
        (0..=RECENT_SAMPLES).for_each(|_| load.add(SAMPLE_LENGTH.mul_f64(factor), SAMPLE_LENGTH));
    }

    #[test]
    fn jobs_follow_the_cores_and_the_memory() {
        let jobs = |cores, gibibytes: u64| max_jobs(cores, gibibytes << 30);
        assert_eq!([jobs(2, 64), jobs(2, 7), jobs(64, 7), jobs(1, 0), jobs(64, 512)], [32, 10, 10, 1, 128]);
    }

    #[test]
    fn no_job_starts_while_the_machine_is_busy_and_a_reservation_is_stricter() {
        let load = Load::default();
        let reserved = load.reserve_spare_cpu().now_or_never();
        let start = load.total();
        run_slower(&load, 1.8);
        assert!(!load.has_cpu_for_a_job());
        drop(reserved);
        assert!(load.has_cpu_for_a_job() && !load.was_overloaded_since(start));

        run_slower(&load, 20.0);
        assert!(!load.has_cpu_for_a_job());
        run_slower(&load, 1.0);
        assert!(load.has_cpu_for_a_job() && load.was_overloaded_since(start));
    }
}
