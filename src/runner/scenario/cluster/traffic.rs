//! Follows the journals of a cluster's proxies, into the case's own journal and into its checks of calls.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_all;
use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::control::admin_client::{AdminClient, AdminClientError, Events};
use crate::control::fleet::Fleet;
use crate::report::journal::{Journal, Line, Record, UNNAMED_PROXY};
use crate::report::terminal::printable;
use crate::rules::model::Subject;
use crate::rules::plan::Match;
use crate::runner::scenario::failure::StepFailure;
use crate::runner::scenario::{Case, Probe};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// For the records that are on their way at the end.
const LINGER: Duration = Duration::from_millis(500);
/// Past it, only what faults have touched is kept.
const MAX_PLAIN_BYTES: u64 = 2 << 30;
/// So that a busy cluster cannot keep the ttl from being renewed.
const LINES_PER_TURN: u64 = 64;

pub struct Traffic<'a> {
    fleet: Arc<Fleet>,
    journal: Arc<Journal>,
    /// By the proxy's address, until they are followed.
    streams: RefCell<HashMap<String, Stream>>,
    /// By step.
    tallies: HashMap<usize, (&'a Match, Cell<u64>)>,
    /// Why a count would be too low.
    gap: RefCell<Option<String>>,
    plain_bytes: Cell<u64>,
    left_out: Cell<u64>,
}

struct Stream {
    events: Events,
    /// By how much the proxy's clock is ahead of ours.
    skew: SignedDuration,
}

impl Stream {
    async fn open(proxy: &AdminClient) -> Result<Self, AdminClientError> {
        let asked = Timestamp::now();
        let status = proxy.ask(Method::GET, "/v1/status", Bytes::new()).await?;
        let answered = Timestamp::now();
        // A time between the two shows no skew.
        let theirs = Timestamp::deserialize(&status["time"]).unwrap_or(answered);
        Ok(Self { events: proxy.events(false).await?, skew: theirs.duration_since(theirs.max(asked).min(answered)) })
    }
}

impl<'a> Traffic<'a> {
    pub async fn open(fleet: Arc<Fleet>, case: &'a Case, journal: Arc<Journal>) -> Result<Self, StepFailure> {
        let streams = RefCell::new(HashMap::new());
        let open = async |proxy: &AdminClient| {
            let stream = Stream::open(proxy).await?;
            streams.borrow_mut().insert(proxy.address.clone(), stream);
            Ok(Value::Null)
        };
        fleet.each(open).await.require_all("there are no events from").map_err(StepFailure::could_not_run)?;
        let tallies = case.all_steps().filter_map(|step| match &step.action.check()?.probe {
            Probe::Calls(matcher) => Some((step.number, (&**matcher, Cell::new(0)))),
            _ => None,
        });
        Ok(Self {
            fleet,
            journal,
            streams,
            tallies: tallies.collect(),
            gap: RefCell::default(),
            plain_bytes: Cell::new(0),
            left_out: Cell::new(0),
        })
    }

    pub fn calls(&self, step: usize) -> Result<u64, StepFailure> {
        match &*self.gap.borrow() {
            Some(cause) => Err(StepFailure::could_not_run(format!("the calls cannot be counted: {cause}"))),
            None => Ok(self.tallies.get(&step).map_or(0, |(_, count)| count.get())),
        }
    }

    pub fn count_anew(&self, step: usize) {
        self.tallies.get(&step).inspect(|(_, count)| count.set(0));
    }

    pub async fn follow_during<T>(&self, work: impl Future<Output = T>) -> T {
        let lingering = async {
            let done = work.await;
            tokio::time::sleep(LINGER).await;
            done
        };
        let done = tokio::select! {
            done = lingering => done,
            (never, ..) = select_all(self.fleet.proxies.iter().map(|proxy| Box::pin(self.follow(proxy)))) => match never {},
        };
        if let records @ 1.. = self.left_out.get() {
            self.journal.write(Record::Dropped { records });
        }
        done
    }

    async fn follow(&self, proxy: &AdminClient) -> Infallible {
        let mut opened = self.streams.borrow_mut().remove(&proxy.address);
        loop {
            if let Some(stream) = opened {
                let Err(error) = self.read(stream, &proxy.address).await;
                let cause = printable(&format!("the events of {} were cut off: {error}", proxy.address));
                self.journal.warn(&cause);
                self.journal.write(Record::Dropped { records: 0 });
                self.gap.replace(Some(cause));
            }
            tokio::time::sleep(RETRY_PAUSE).await;
            opened = Stream::open(proxy).await.ok();
        }
    }

    async fn read(&self, Stream { mut events, skew }: Stream, address: &str) -> Result<Infallible, AdminClientError> {
        loop {
            for _ in 0..LINES_PER_TURN {
                self.take_in(&events.next().await?, address, skew);
            }
            tokio::task::yield_now().await;
        }
    }

    fn take_in(&self, bytes: &[u8], address: &str, skew: SignedDuration) {
        let Ok(mut record @ Value::Object(_)) = serde_json::from_slice(bytes) else { return };
        let Ok(line) = Line::deserialize(&record) else { return };
        self.count(&line);
        if line.kind == "dropped" {
            self.gap.replace(Some(format!("the events of {address} came faster than they could be read")));
        }
        let is_plain = match &*line.kind {
            "call" => line.faults.is_empty(),
            "watch" | "connection" => true,
            "plan" | "window" | "fault" | "note" | "notice" | "dropped" => false,
            _ => return,
        };
        self.plain_bytes.update(|sum| sum + if is_plain { bytes.len() as u64 } else { 0 });
        if is_plain && self.plain_bytes.get() > MAX_PLAIN_BYTES {
            return self.left_out.update(|count| count + 1);
        }
        record["time"] = json!(line.time.and_then(|time| time.checked_sub(skew).ok()));
        if line.proxy == UNNAMED_PROXY {
            record["proxy"] = address.into();
        }
        self.journal.relay(format!("{record}\n").as_bytes());
    }

    /// A watch counts as it starts, and any other call as it ends.
    fn count(&self, line: &Line) {
        let Some(peer) = line.peer().filter(|_| !self.tallies.is_empty()) else { return };
        let call = line.call();
        if line.kind == "watch" || (line.kind == "call" && !call.is_watch()) {
            let subject = Subject { peer: &peer, call: Some(&call), headers: None };
            let matching = self.tallies.values().filter(|(matcher, _)| matcher.matches(&subject));
            matching.for_each(|(_, count)| count.update(|count| count + 1));
        }
    }
}
