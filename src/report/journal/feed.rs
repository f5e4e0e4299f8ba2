//! Live readers of the journal. One that falls behind loses records, and holds up nobody.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::{Journal, Record, as_json};

pub const MAX_FEEDS: usize = 32;
const CAPACITY: usize = 2 << 20;
/// Between batches, so that a busy proxy does not wake a reader for each line.
const REST: Duration = Duration::from_millis(20);
const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Feeds {
    readers: Mutex<Vec<Reader>>,
    /// How many readers there are, and how many of them want plain traffic too.
    counts: [AtomicUsize; 2],
    lost: AtomicU64,
}

struct Reader {
    bell: Arc<Notify>,
    wants_traffic: bool,
    waiting: Vec<u8>,
    lost: u64,
}

impl Feeds {
    fn lock(&self) -> MutexGuard<'_, Vec<Reader>> {
        self.readers.lock()
    }

    fn recount(&self, readers: &[Reader]) {
        self.counts[0].store(readers.len(), Ordering::Relaxed);
        self.counts[1].store(readers.iter().filter(|reader| reader.wants_traffic).count(), Ordering::Relaxed);
    }

    pub fn want(&self, is_traffic: bool) -> bool {
        self.counts[usize::from(is_traffic)].load(Ordering::Relaxed) > 0
    }

    pub fn lost(&self) -> u64 {
        self.lost.load(Ordering::Relaxed)
    }

    pub fn push(&self, line: &[u8], is_traffic: bool) {
        for reader in self.lock().iter_mut().filter(|reader| reader.wants_traffic || !is_traffic) {
            if reader.waiting.is_empty() {
                reader.bell.notify_one();
            }
            if reader.waiting.len() + line.len() > CAPACITY {
                reader.lost += 1;
                self.lost.fetch_add(1, Ordering::Relaxed);
            } else {
                reader.waiting.extend_from_slice(line);
            }
        }
    }
}

/// The records from its start on, as JSON Lines.
pub struct Feed {
    journal: Arc<Journal>,
    bell: Arc<Notify>,
}

impl Feed {
    /// `None` if there are too many.
    pub fn open(journal: &Arc<Journal>, wants_traffic: bool) -> Option<Self> {
        let mut readers = journal.feeds.lock();
        let bell = Arc::new(Notify::new());
        (readers.len() < MAX_FEEDS).then(|| {
            readers.push(Reader { bell: bell.clone(), wants_traffic, waiting: Vec::new(), lost: 0 });
            journal.feeds.recount(&readers);
            Self { journal: journal.clone(), bell }
        })
    }

    /// One or more whole lines.
    pub async fn next(&self) -> Vec<u8> {
        tokio::time::sleep(REST).await;
        loop {
            let is_idle = tokio::time::timeout(HEARTBEAT, self.bell.notified()).await.is_err();
            let (mut lines, records) = self.take();
            let last = (records > 0).then_some(Record::Dropped { records }).or(is_idle.then_some(Record::Heartbeat));
            last.into_iter().for_each(|record| as_json(&self.journal.entry(record), &mut lines));
            if !lines.is_empty() {
                return lines;
            }
        }
    }

    fn take(&self) -> (Vec<u8>, u64) {
        let mut readers = self.journal.feeds.lock();
        let own = readers.iter_mut().find(|reader| Arc::ptr_eq(&reader.bell, &self.bell));
        own.map(|own| (std::mem::take(&mut own.waiting), std::mem::take(&mut own.lost))).unwrap_or_default()
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let mut readers = self.journal.feeds.lock();
        readers.retain(|reader| !Arc::ptr_eq(&reader.bell, &self.bell));
        self.journal.feeds.recount(&readers);
    }
}
