//! The memory that faults hold in all: calls that wait, events that are kept back, and slowed bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::rules::model::units::show_size;

#[derive(Clone)]
pub struct MemoryBudget {
    total: Arc<AtomicUsize>,
    limit: usize,
}

/// One holder's part. Dropping it gives that back.
pub struct Reservation {
    held_memory: MemoryBudget,
    bytes: usize,
}

impl MemoryBudget {
    const DEFAULT_LIMIT: u64 = 512 << 20;

    pub fn new(limit: Option<u64>) -> Self {
        Self { total: Arc::default(), limit: limit.unwrap_or(Self::DEFAULT_LIMIT).try_into().unwrap_or(usize::MAX) }
    }

    pub fn share(&self) -> Reservation {
        Reservation { held_memory: self.clone(), bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.total.load(Ordering::Relaxed)
    }

    pub fn limit_in_words(&self) -> String {
        format!("faults hold {} in all, which is the limit", show_size(self.limit as u64))
    }
}

impl Reservation {
    /// Counts the bytes in any case, and says whether all shares together are still within the limit.
    pub fn resize(&mut self, bytes: usize) -> bool {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        self.held_memory.total.fetch_add(change, Ordering::Relaxed).wrapping_add(change) <= self.held_memory.limit
    }

    /// Counts the bytes only if they fit, so that a refusal takes no room from others even for a moment.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        let MemoryBudget { total, limit } = &self.held_memory;
        let resized = |total: usize| (total - self.bytes).checked_add(bytes).filter(|total| total <= limit);
        let fits = total.fetch_update(Ordering::Relaxed, Ordering::Relaxed, resized).is_ok();
        if fits {
            self.bytes = bytes;
        }
        fits
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        if bytes < self.bytes {
            self.resize(bytes);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
