//! What each caller saw before, during and after the faults.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use jiff::Timestamp;
use serde::Serialize;

use super::Recovery;
use super::plans::{Phase, Spans};
use crate::report::journal::Line;

/// Further ones count as one.
const MAX_CALLERS: usize = 2000;
const OTHERS: &str = "other callers";
const MAX_SHOWN: usize = 50;
const SIGNIFICANT_DIGITS: u8 = 2;
const MAX_MICROS: f64 = 3600e6;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Caller {
    pub name: String,
    /// How often a rule has fired on it. A fault on etcd also reaches callers of the apiserver that none has.
    pub faults: u64,
    pub before: Calls,
    pub during: Calls,
    pub after: Calls,
}

/// Watches and other streams have no latency.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Calls {
    pub calls: u64,
    pub errors: u64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
}

#[derive(Default)]
pub struct Callers {
    by_name: BTreeMap<String, Record>,
    has_faulted_calls: bool,
    has_plain_calls: bool,
}

#[derive(Default)]
struct Record {
    faults: u64,
    /// In the order of [`Phase`].
    phases: [Tally; 3],
    last_error: Option<Timestamp>,
    last_success: Option<Timestamp>,
}

#[derive(Default)]
struct Tally {
    calls: u64,
    errors: u64,
    micros: Option<Histogram<u32>>,
}

/// A 404 or a 409 is an answer like any other, and a stream ends when its caller likes, unless a fault was the cause.
fn is_error(line: &Line, is_stream: bool) -> bool {
    let was_altered = line.faults.iter().any(|named| !["delay", "stale", "bandwidth"].contains(&&*named.fault));
    match line.outcome.parse::<u16>() {
        Ok(status) => status == 429 || status >= 500 || (status >= 400 && was_altered),
        Err(_) if line.outcome == "OK" => false,
        Err(_) => was_altered || !(is_stream || line.outcome == "denied"),
    }
}

impl Callers {
    fn record_of(&mut self, line: &Line) -> &mut Record {
        let name = line.caller();
        let has_room = self.by_name.len() < MAX_CALLERS || self.by_name.contains_key(&name);
        self.by_name.entry(if has_room { name } else { OTHERS.into() }).or_default()
    }

    pub fn add_fault(&mut self, line: &Line) {
        if line.outcome == "fired" {
            self.record_of(line).faults += 1;
        }
    }

    pub fn add_call(&mut self, line: &Line, end: Timestamp, spans: &Spans) {
        self.has_plain_calls |= line.faults.is_empty();
        self.has_faulted_calls |= !line.faults.is_empty();
        let is_stream = line.call().is_long_running();
        let phase = spans.phase_of(if is_stream && line.faults.is_empty() { end } else { line.start() }, end);
        let record = self.record_of(line);
        let tally = &mut record.phases[phase as usize];
        tally.calls += 1;
        if is_error(line, is_stream) {
            tally.errors += 1;
            record.last_error = record.last_error.max(Some(end));
        } else {
            record.last_success = record.last_success.max(Some(end));
        }
        if !is_stream {
            tally.micros = tally.micros.take().or_else(|| Histogram::new(SIGNIFICANT_DIGITS).ok());
            let micros = (line.duration_ms * 1e3).clamp(0.0, MAX_MICROS) as u64;
            tally.micros.as_mut().and_then(|histogram| histogram.record(micros).ok());
        }
    }

    pub fn has_only_faults(&self) -> bool {
        self.has_faulted_calls && !self.has_plain_calls
    }

    /// It lasts until the last error of a caller that had none before.
    pub fn recovery(&self, spans: &Spans) -> Recovery {
        let records = || self.by_name.values();
        let has_later_calls = records().any(|record| record.phases[Phase::After as usize].calls > 0);
        let Some(lifted) = spans.end().filter(|_| has_later_calls) else { return Recovery::Unknown };
        let healthy = records().filter(|record| record.phases[Phase::Before as usize].errors == 0);
        let still_fails = |it: &Record| it.phases[Phase::After as usize].errors > 0 && it.last_error > it.last_success;
        if healthy.clone().any(still_fails) {
            return Recovery::NotRecovered;
        }
        Recovery::between(lifted, healthy.filter_map(|record| record.last_error).max().unwrap_or(lifted))
    }

    /// With how many are left out.
    pub fn into_most_affected(self) -> (Vec<Caller>, usize) {
        let caller = |(name, Record { faults, phases, .. })| {
            let [before, during, after] = phases.map(Tally::into_calls);
            Caller { name, faults, before, during, after }
        };
        let mut callers: Vec<Caller> = self.by_name.into_iter().map(caller).collect();
        callers.sort_by_key(|it| Reverse((it.faults > 0, it.during.errors, it.faults, it.during.calls)));
        let left_out = callers.len().saturating_sub(MAX_SHOWN);
        callers.truncate(MAX_SHOWN);
        (callers, left_out)
    }
}

impl Tally {
    fn into_calls(self) -> Calls {
        let at = |quantile| self.micros.as_ref().map(|micros| micros.value_at_quantile(quantile) as f64 / 1e3);
        Calls { calls: self.calls, errors: self.errors, p50_ms: at(0.5), p99_ms: at(0.99) }
    }
}
