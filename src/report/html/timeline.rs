//! Boils a journal down to what the timeline draws. `model.js` reads this form.

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use super::sample::Sample;
use crate::report::journal::{self, Line};
use crate::report::terminal::printable;
use crate::rules::model::{Call, Link, Word};

const MAX_MARKS: usize = 50_000;
/// Of those, for firings and notes. Steps and windows are few, and have the rest.
const MAX_TICKS: usize = MAX_MARKS / 2;
/// No record of a call, a fault or a note is shorter.
const MIN_RECORD_BYTES: u64 = 40;
/// The first notice of a proxy. Its journal may go on from that of one which was killed.
const STARTED: &str = "the proxy has started";

/// Times are in microseconds from the first record. Text is an index into `texts`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Timeline {
    origin: Option<Timestamp>,
    end: i64,
    texts: Vec<String>,
    /// Start, duration, lane, verb, resource, name, outcome, revision, rules, and 1 if it named its snapshot.
    calls: Vec<[i64; 10]>,
    marks: Vec<Mark>,
    calls_left_out: u64,
    marks_left_out: u64,
    lost: u64,
    unreadable: u64,
    #[serde(skip)]
    call_sample: Sample,
    #[serde(skip)]
    tick_sample: Sample,
    #[serde(skip)]
    indices: HashMap<String, i64>,
    #[serde(skip)]
    open_windows: HashMap<(String, String), usize>,
}

#[derive(Serialize)]
struct Mark {
    kind: &'static str,
    lane: i64,
    start: i64,
    /// `None` for a window that never closed.
    end: Option<i64>,
    text: i64,
}

pub fn data(journal: &Path, max_calls: usize) -> Option<String> {
    let mut timeline = Timeline::default();
    if journal.metadata().ok()?.len() / MIN_RECORD_BYTES > max_calls.min(MAX_TICKS) as u64 {
        let count = |line: Line| match &*line.kind {
            "call" => timeline.call_sample.count(kind_of(&line)),
            _ => timeline.tick_sample.count(kind_of(&line)),
        };
        journal::read(journal, &["call", "fault", "note"], count).ok()?;
        timeline.call_sample.fit_into(max_calls);
        timeline.tick_sample.fit_into(MAX_TICKS);
    }
    timeline.index("");
    timeline.unreadable = journal::read(journal, &[], |line| timeline.add(&line, max_calls)).ok()?;
    timeline.origin.and_then(|_| serde_json::to_string(&timeline).ok())
}

/// Records with the same outcome and rules are thinned out alike.
fn kind_of(line: &Line) -> String {
    let rules = line.faults.iter().map(|fault| &*fault.rule);
    [&*line.outcome, &line.rule].into_iter().chain(rules).collect::<Vec<_>>().join(" ")
}

/// Such as "kube: admin (kubectl)". Without a certificate, a client is known by its program and its address.
fn lane(line: &Line) -> String {
    match Link::parse(&line.link) {
        Some(Link::Peer) if !line.from.is_empty() => format!("peer: {} to {}", line.from, line.to),
        // The client is always an apiserver.
        Some(Link::Webhook | Link::Aggregated) => format!("{}: {}", line.link, line.upstream),
        Some(Link::Etcd | Link::Kube | Link::Peer | Link::Tcp) | None => lane_of_client(line),
    }
}

fn lane_of_client(line: &Line) -> String {
    let program =
        line.user_agent.split(['/', ' ']).next().filter(|program| !program.is_empty() && *program != "grpc-go");
    let host = line.source.rsplit_once(':').map_or("", |(host, _)| host);
    match (&*line.client, program) {
        ("", Some(program)) => format!("{}: {program} ({host})", line.link),
        ("", None) => format!("{}: {host}", line.link),
        (client, Some(program)) => format!("{}: {program} ({client})", line.link),
        (client, None) => format!("{}: {client}", line.link),
    }
}

impl Timeline {
    fn index(&mut self, text: &str) -> i64 {
        if let Some(index) = self.indices.get(text) {
            return *index;
        }
        self.indices.insert(text.into(), self.texts.len() as i64);
        self.texts.push(printable(text));
        self.texts.len() as i64 - 1
    }

    fn add(&mut self, line: &Line, max_calls: usize) {
        // A trial's verdict comes after its repeats, which have journals of their own.
        let Some(time) = line.time.filter(|_| line.kind != "verdict") else { return };
        let end = time.as_microsecond() - self.origin.get_or_insert(time).as_microsecond();
        let start = end - (line.duration_ms.clamp(0.0, 1e12) * 1e3) as i64;
        let previous_end = self.end;
        self.end = self.end.max(end);
        match &*line.kind {
            "call" if self.call_sample.keeps(kind_of(line)) && self.calls.len() < max_calls => {
                self.add_call(line, start, end)
            }
            "call" => self.calls_left_out += 1,
            "fault" | "note" if !self.tick_sample.keeps(kind_of(line)) => self.marks_left_out += 1,
            "notice" if line.message == STARTED && end > 0 => {
                self.open_windows.drain().for_each(|(_, index)| self.marks[index].end = Some(previous_end));
                self.mark("gap", "", previous_end, Some(end), "no record until the proxy was started again");
            }
            "window" if line.open => {
                let index = self.mark("window", &line.rule, end, None, "the window is open");
                self.open_windows.extend(index.map(|index| ((line.plan.clone(), line.rule.clone()), index)));
            }
            "window" => {
                let open = self.open_windows.remove(&(line.plan.clone(), line.rule.clone()));
                open.into_iter().for_each(|index| self.marks[index].end = Some(end));
            }
            "fault" => {
                let kind = if line.outcome == "skipped" { "skipped" } else { "fired" };
                let words = format!(
                    "{} on {} from {}: {}",
                    line.outcome,
                    Some(line.call().in_words()).filter(|words| !words.is_empty()).as_deref().unwrap_or("a connection"),
                    lane(line),
                    line.detail
                );
                self.mark(kind, &line.rule, end, Some(end), &words);
            }
            "note" | "notice" => drop(self.mark("note", "", end, Some(end), &line.message)),
            "step" => {
                let (kind, result) = match (line.action == "symptom", line.held) {
                    (true, true) => ("symptom", " seen"),
                    (true, false) => ("step", " absent"),
                    (false, true) => ("step", ""),
                    (false, false) => ("failed", " failed"),
                };
                let words = format!("{}. {}{result} {}", line.step, line.action, line.names.join(", "));
                self.mark(kind, "", start, Some(end), words.trim_end());
            }
            "dropped" => self.lost = self.lost.saturating_add(line.records),
            _ => {}
        }
    }

    /// Returns its index, if there was room.
    fn mark(&mut self, kind: &'static str, lane: &str, start: i64, end: Option<i64>, text: &str) -> Option<usize> {
        let has_room = self.marks.len() < MAX_MARKS;
        if has_room {
            let lane = self.index(lane);
            let text = self.index(text);
            self.marks.push(Mark { kind, lane, start, end, text });
        }
        self.marks_left_out += u64::from(!has_room);
        has_room.then(|| self.marks.len() - 1)
    }

    fn add_call(&mut self, line: &Line, start: i64, end: i64) {
        let Call { verb, object, method, keys, path, review, .. } = line.call();
        let joined = |parts: [Option<String>; 2]| parts.into_iter().flatten().collect::<Vec<_>>().join("/");
        let name = match (&object.resource, keys.first()) {
            (Some(_), _) => joined([object.namespace, object.name]),
            (None, Some(key)) => String::from_utf8_lossy(key).into(),
            (None, None) => path.unwrap_or_default(),
        };
        let rules = line.faults.iter().map(|fault| &*fault.rule).collect::<Vec<_>>().join(", ");
        let verb = verb.map(|verb| verb.to_string()).or(method).or(review.map(|it| it.to_string())).unwrap_or_default();
        let [lane, verb, resource, name, outcome, rules] =
            [&lane(line), &verb, &joined([object.resource, object.subresource]), &name, &line.outcome, &rules]
                .map(|text| self.index(text));
        let from_snapshot = line.from_snapshot.into();
        self.calls.push([start, end - start, lane, verb, resource, name, outcome, line.revision, rules, from_snapshot]);
    }
}
