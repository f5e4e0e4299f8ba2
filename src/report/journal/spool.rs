//! A bounded buffer of lines, written out by a thread of its own.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

const CAPACITY: usize = 8 << 20;
/// The writer rests this long between batches, so that a busy proxy does not wake it for each line.
const REST: Duration = Duration::from_millis(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    writer_busy: bool,
    failing: bool,
    closed: bool,
    lost: u64,
    reported: u64,
    /// Why the newest was lost.
    cause: String,
}

/// Gets the number of lost lines and the newest cause: at the first loss, and each time that they have grown tenfold.
pub type OnLoss = Box<dyn Fn(u64, &str) + Send + Sync>;

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    on_loss: OnLoss,
}

pub struct Spool(Arc<Shared>);

impl Spool {
    pub fn start(output: impl Write + Send + 'static, on_loss: OnLoss) -> Self {
        let shared = Arc::new(Shared { state: Mutex::default(), changed: Condvar::new(), on_loss });
        let writer = shared.clone();
        std::thread::spawn(move || writer.write_until_closed(output));
        Self(shared)
    }

    pub fn push(&self, line: &[u8]) {
        let mut state = self.0.lock();
        if state.waiting.len() + line.len() > CAPACITY {
            drop(state);
            self.0.lose(1, "its output is too slow");
        } else if !line.is_empty() {
            state.waiting.extend_from_slice(line);
            if !std::mem::replace(&mut state.writer_busy, true) {
                self.0.changed.notify_all();
            }
        }
    }

    /// Losses not yet reported, once there is a chance that the report gets through.
    pub fn take_losses(&self) -> Option<u64> {
        let mut state = self.0.lock();
        let unreported = state.lost - state.reported;
        (unreported > 0 && !state.failing && state.waiting.len() < CAPACITY / 2).then(|| {
            state.reported = state.lost;
            unreported
        })
    }

    pub fn total_lost(&self) -> u64 {
        self.0.lock().lost
    }

    pub fn cause_of_loss(&self) -> String {
        self.0.lock().cause.clone()
    }

    pub fn wait_until_written(&self) {
        self.0.changed.wait_while_for(&mut self.0.lock(), |state| state.writer_busy, FLUSH_TIMEOUT);
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.0.lock().closed = true;
        self.0.changed.notify_all();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn lose(&self, lines: u64, cause: &str) {
        let mut state = self.lock();
        let before = state.lost;
        state.lost += lines;
        cause.clone_into(&mut state.cause);
        drop(state);
        if (before + lines).checked_ilog10() > before.checked_ilog10() {
            (self.on_loss)(before + lines, cause);
        }
    }

    fn write_until_closed(&self, mut output: impl Write) {
        let mut torn = false;
        let mut batch = Vec::new();
        while self.next_batch(&mut batch) {
            // A failed write may have left half a line, which must not swallow the next one.
            let separator: &[u8] = if torn { b"\n" } else { b"" };
            let written =
                output.write_all(separator).and_then(|()| output.write_all(&batch)).and_then(|()| output.flush());
            torn = written.is_err();
            self.lock().failing = torn;
            if let Err(error) = written {
                self.lose(memchr::memchr_iter(b'\n', &batch).count() as u64, &error.to_string());
            }
            std::thread::sleep(REST);
        }
    }

    /// The two buffers take turns, so that neither has to grow again. False once it is closed.
    fn next_batch(&self, batch: &mut Vec<u8>) -> bool {
        batch.clear();
        batch.shrink_to(CAPACITY / 8);
        let mut state = self.lock();
        while state.waiting.is_empty() {
            state.writer_busy = false;
            self.changed.notify_all();
            if state.closed {
                return false;
            }
            self.changed.wait(&mut state);
        }
        std::mem::swap(&mut state.waiting, batch);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_stalled_output_costs_lines_and_never_blocks() {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let spool = Spool::start(writer, Box::new(|_, _| {}));
        let line = [&[b'x'; 1023][..], b"\n"].concat();
        let total = 3 * CAPACITY / line.len();
        (0..total).for_each(|_| spool.push(&line));
        let lost = spool.total_lost() as usize;
        assert!(lost >= total / 3 - 1, "lost only {lost}");

        drop(spool);
        let mut written = Vec::new();
        reader.read_to_end(&mut written).unwrap();
        assert_eq!(written.len(), (total - lost) * line.len());
    }
}
