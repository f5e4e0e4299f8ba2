//! Boils a journal down to what the timeline draws. `model.js` reads this form.

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use super::sample::Sample;
use crate::report::journal::{self, Line};
use crate::report::terminal::printable;
use crate::rules::model::Call;

const MAX_MARKS: usize = 50_000;
/// Of those, for firings and notes. Steps and windows are few, and have the rest.
const MAX_TICKS: usize = MAX_MARKS / 2;
/// No record of a call, a fault or a note is shorter.
const MIN_RECORD_BYTES: u64 = 40;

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
    /// Losses of an unknown number of records.
    gaps: u64,
    unreadable: u64,
    #[serde(skip)]
    call_sample: Sample,
    #[serde(skip)]
    tick_sample: Sample,
    #[serde(skip)]
    indices: HashMap<String, i64>,
    #[serde(skip)]
    open_windows: HashMap<[String; 3], usize>,
    /// Rules of one name in several plans each need a lane.
    #[serde(skip)]
    has_several_plans: bool,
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
    let mut first_plan = None;
    let compare = |line: Line| timeline.has_several_plans |= *first_plan.get_or_insert(line.plan.clone()) != line.plan;
    journal::read(journal, &["window"], compare).ok()?;
    timeline.index("");
    timeline.unreadable = journal::read(journal, &[], |line| timeline.add(&line, max_calls)).ok()?;
    timeline.origin.and_then(|_| serde_json::to_string(&timeline).ok())
}

/// Records with the same outcome and rules are thinned out alike.
fn kind_of(line: &Line) -> String {
    let rules = line.faults.iter().map(|fault| &*fault.rule);
    [&*line.outcome, &line.rule].into_iter().chain(rules).collect::<Vec<_>>().join(" ")
}

fn window_of(line: &Line) -> [String; 3] {
    [&line.proxy, &line.plan, &line.rule].map(String::clone)
}

impl Timeline {
    fn rule_name(&self, plan: &str, rule: &str) -> String {
        if self.has_several_plans { format!("{plan}/{rule}") } else { rule.into() }
    }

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
            "notice" if line.is_start_of_proxy() && end > 0 => {
                self.open_windows.drain().for_each(|(_, index)| self.marks[index].end = Some(previous_end));
                self.mark("gap", "", previous_end, Some(end), "no record until the proxy was started again");
            }
            "window" if line.open => {
                let lane = self.rule_name(&line.plan, &line.rule);
                let index = self.mark("window", &lane, end, None, "the window is open");
                self.open_windows.extend(index.map(|index| (window_of(line), index)));
            }
            "window" => {
                let open = self.open_windows.remove(&window_of(line));
                open.into_iter().for_each(|index| self.marks[index].end = Some(end));
            }
            "fault" => {
                let kind = if line.outcome == "skipped" { "skipped" } else { "fired" };
                let words = format!(
                    "{} on {} from {}: {}",
                    line.outcome,
                    line.call().in_words_or_connection(),
                    line.caller(),
                    line.detail
                );
                self.mark(kind, &self.rule_name(&line.plan, &line.rule), end, Some(end), &words);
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
            "check" if !line.held => drop(self.mark("failed", "", start, Some(end), &format!("{} fails", line.check))),
            "dropped" if line.records == 0 => self.gaps += 1,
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
        let rules = Vec::from_iter(line.faults.iter().map(|fault| self.rule_name(&fault.plan, &fault.rule))).join(", ");
        let verb = verb.map(|verb| verb.to_string()).or(method).or(review.map(|it| it.to_string())).unwrap_or_default();
        let [lane, verb, resource, name, outcome, rules] =
            [&line.caller(), &verb, &joined([object.resource, object.subresource]), &name, &line.outcome, &rules]
                .map(|text| self.index(text));
        let from_snapshot = line.from_snapshot.into();
        self.calls.push([start, end - start, lane, verb, resource, name, outcome, line.revision, rules, from_snapshot]);
    }
}
