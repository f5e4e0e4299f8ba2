//! The one typed event stream: calls, faults, steps and verdicts. Writing to it never waits.

mod feed;
mod history;
mod read;
mod record;
mod rotate;
mod spool;

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use feed::Feeds;
pub use feed::{Feed, MAX_FEEDS};
use history::History;
use jiff::Timestamp;
pub use read::{Line, hits, read};
pub use record::{
    Envelope, FaultOutcome, NamedCheck, Record, RuleRef, RuleResult, START_NOTICE, UNNAMED_PROXY, Verdict,
};
pub use rotate::{Rotation, open};
use spool::Spool;

/// Appends an entry's line to a buffer, or leaves the buffer alone.
pub type Render = Box<dyn Fn(&Envelope, &mut Vec<u8>) + Send + Sync>;

struct Sink {
    render: Render,
    wants_traffic: bool,
    spool: Spool,
}

pub struct Journal {
    pub proxy: String,
    sinks: Vec<Arc<Sink>>,
    feeds: Feeds,
    history: History,
}

impl Journal {
    pub fn new(proxy: impl Into<String>) -> Self {
        Self { proxy: proxy.into(), sinks: Vec::new(), feeds: Feeds::default(), history: History::default() }
    }

    /// Adds an output in JSON Lines. Without `traffic` it leaves out calls and connections that no fault touched.
    pub fn with_json(self, output: impl Write + Send + 'static, traffic: bool) -> Self {
        self.with_sink(output, Box::new(as_json), traffic)
    }

    /// The outputs that were added before it are warned when it loses records.
    pub fn with_sink(mut self, output: impl Write + Send + 'static, render: Render, wants_traffic: bool) -> Self {
        let earlier = self.sinks.clone();
        let proxy = self.proxy.clone();
        let warn = move |records, cause: &str| {
            let record = Record::Notice { message: &loss_in_words(records, cause), warning: true };
            let entry = Envelope { v: 1, time: Timestamp::now(), proxy: &proxy, record };
            earlier.iter().for_each(|sink| sink.push(&entry));
        };
        self.sinks.push(Arc::new(Sink { render, wants_traffic, spool: Spool::start(output, Box::new(warn)) }));
        self
    }

    /// Keeps the last minutes in memory.
    pub fn with_history(self) -> Self {
        self.history.is_kept.store(true, Ordering::Relaxed);
        self
    }

    /// Whether the history takes in calls that no fault touched.
    pub fn remember_traffic(&self, remembers: bool) {
        self.history.keeps_traffic.store(remembers, Ordering::Relaxed);
    }

    pub fn history(&self) -> Vec<Bytes> {
        self.history.lines(Timestamp::now())
    }

    pub fn wants_traffic(&self) -> bool {
        self.sinks.iter().any(|sink| sink.wants_traffic) || self.feeds.want(true) || self.history.wants(true)
    }

    pub fn write(&self, record: Record) {
        let is_traffic = record.is_plain_traffic();
        let mut sinks = self.sinks.iter().filter(|sink| sink.wants_traffic || !is_traffic).peekable();
        let (is_followed, is_remembered) = (self.feeds.want(is_traffic), self.history.wants(is_traffic));
        if sinks.peek().is_none() && !is_followed && !is_remembered {
            return;
        }
        let entry = self.entry(record);
        if is_followed || is_remembered {
            let mut line = Vec::with_capacity(512);
            as_json(&entry, &mut line);
            if is_remembered {
                self.history.push(entry.time, &line, is_traffic);
            }
            self.feeds.push(&line, is_traffic);
        }
        for sink in sinks {
            self.report_losses(sink);
            sink.push(&entry);
        }
    }

    /// Takes in a line of another proxy's journal. All outputs have to be in JSON.
    pub fn relay(&self, line: &[u8]) {
        for sink in &self.sinks {
            self.report_losses(sink);
            sink.spool.push(line);
        }
    }

    pub fn notice(&self, message: &str) {
        self.write(Record::Notice { message, warning: false });
    }

    pub fn warn(&self, message: &str) {
        self.write(Record::Notice { message, warning: true });
    }

    /// How many records were lost by files and the log, and by live readers.
    pub fn losses(&self) -> (u64, u64) {
        (self.sinks.iter().map(|sink| sink.spool.total_lost()).sum(), self.feeds.lost())
    }

    /// A line for each output that has lost records.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let spools = self.sinks.iter().map(|sink| &sink.spool).filter(|spool| spool.total_lost() > 0);
        spools.map(|spool| loss_in_words(spool.total_lost(), &spool.cause_of_loss()))
    }

    fn entry<'a>(&'a self, record: Record<'a>) -> Envelope<'a> {
        Envelope { v: 1, time: Timestamp::now(), proxy: &self.proxy, record }
    }

    fn report_losses(&self, sink: &Sink) {
        if let Some(records) = sink.spool.take_losses() {
            sink.push(&self.entry(Record::Dropped { records }));
        }
    }

    /// Waits briefly for the outputs to catch up, and returns how many records were lost in all.
    pub fn flush(&self) -> u64 {
        let flush = |sink: &Arc<Sink>| {
            sink.spool.wait_until_written();
            self.report_losses(sink);
            sink.spool.wait_until_written();
            sink.spool.total_lost()
        };
        // The last first, since its losses are written to the others.
        self.sinks.iter().rev().map(flush).sum()
    }
}

fn loss_in_words(records: u64, cause: &str) -> String {
    format!("the journal has lost {records} records so far: {cause}")
}

fn as_json(entry: &Envelope, line: &mut Vec<u8>) {
    if serde_json::to_writer(&mut *line, entry).is_ok() {
        line.push(b'\n');
    }
}

impl Sink {
    fn push(&self, entry: &Envelope) {
        let mut line = Vec::with_capacity(512);
        (self.render)(entry, &mut line);
        self.spool.push(&line);
    }
}
