//! Progress reports for a whole stream. Each promises that every watch has been told all up to its revision.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::time::Instant;

/// Past this the oldest is dropped, as etcd itself may leave a progress request unanswered.
const MAX_HELD: usize = 1024;

pub struct Report {
    pub message: Bytes,
    pub revision: i64,
    pub arrived: Instant,
}

#[derive(Default)]
pub struct Progress {
    held: VecDeque<Report>,
}

impl Progress {
    pub fn hold(&mut self, report: Report) {
        if self.held.len() == MAX_HELD {
            self.held.pop_front();
        }
        self.held.push_back(Report { message: Bytes::copy_from_slice(&report.message), ..report });
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.held.front().map(|report| report.arrived)
    }

    pub fn take_oldest(&mut self) -> Option<Report> {
        self.held.pop_front()
    }

    /// A watch has been told of something that arrived then. An earlier report would now send it backwards.
    pub fn overtaken(&mut self, arrived: Instant) {
        self.held.retain(|report| report.arrived >= arrived);
    }

    /// No report that is held says anything about a watch which began after it.
    pub fn clear(&mut self) {
        self.held.clear();
    }
}
