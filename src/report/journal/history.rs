//! The last minutes of the journal, for a live page that is opened in mid-experiment.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

const SPAN: SignedDuration = SignedDuration::from_mins(10);
/// Of each of the two rings, so that plain calls push out no fault.
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct History {
    pub is_kept: AtomicBool,
    /// Calls that no fault touched are kept only while a plan is active, since writing them out costs CPU.
    pub keeps_traffic: AtomicBool,
    traffic: Mutex<Ring>,
    others: Mutex<Ring>,
}

#[derive(Default)]
struct Ring {
    lines: VecDeque<(Timestamp, Bytes)>,
    bytes: usize,
}

impl Ring {
    fn trim(&mut self, now: Timestamp) {
        while let Some((_, line)) =
            self.lines.pop_front_if(|(time, _)| self.bytes > MAX_BYTES || now.duration_since(*time) > SPAN)
        {
            self.bytes -= line.len();
        }
    }
}

impl History {
    pub fn wants(&self, is_traffic: bool) -> bool {
        self.is_kept.load(Ordering::Relaxed) && (!is_traffic || self.keeps_traffic.load(Ordering::Relaxed))
    }

    pub fn push(&self, time: Timestamp, line: &[u8], is_traffic: bool) {
        let mut ring = if is_traffic { &self.traffic } else { &self.others }.lock();
        ring.bytes += line.len();
        ring.lines.push_back((time, Bytes::copy_from_slice(line)));
        ring.trim(time);
    }

    /// The oldest first.
    pub fn lines(&self, now: Timestamp) -> Vec<Bytes> {
        let mut lines = Vec::new();
        for ring in [&self.others, &self.traffic] {
            let mut ring = ring.lock();
            ring.trim(now);
            lines.extend(ring.lines.iter().cloned());
        }
        lines.sort_by_key(|(time, _)| *time);
        lines.into_iter().map(|(_, line)| line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traffic_pushes_out_only_traffic_and_age_pushes_out_all() {
        let history = History::default();
        let start = Timestamp::UNIX_EPOCH;
        history.push(start, b"fault", false);
        (0..20).for_each(|_| history.push(start + SignedDuration::from_mins(1), &[0; 1 << 20], true));
        let lengths =
            |minutes| Vec::from_iter(history.lines(start + SignedDuration::from_mins(minutes)).iter().map(Bytes::len));
        assert_eq!(lengths(2), [&[5], &[1 << 20; 8][..]].concat());
        assert_eq!([lengths(11).len(), lengths(12).len()], [8, 0]);
    }
}
