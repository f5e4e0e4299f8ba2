//! Boils a journal down to what the timeline draws. `model.js` reads this form.

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use crate::journal::{self, Line};
use crate::model::Call;
use crate::report::terminal::printable;

const MOST_MARKS: usize = 50_000;

/// Times are in microseconds from the first record. Text is an index into `texts`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Timeline {
    origin: Option<Timestamp>,
    end: i64,
    texts: Vec<String>,
    /// Start, duration, lane, verb, resource, name, outcome, revision, rules.
    calls: Vec<[i64; 9]>,
    marks: Vec<Mark>,
    left_out: u64,
    lost: u64,
    unreadable: u64,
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

/// The last fifth of `most_calls` is kept for calls that met a fault or an error.
pub fn data(journal: &Path, most_calls: usize) -> Option<String> {
    let mut timeline = Timeline::default();
    timeline.index("");
    timeline.unreadable = journal::read(journal, &[], |line| timeline.add(&line, most_calls)).ok()?;
    timeline.origin.and_then(|_| serde_json::to_string(&timeline).ok())
}

/// Such as "kube: admin (kubectl)". Without a certificate, a client is known by its program and its address.
fn lane(line: &Line) -> String {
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

    fn add(&mut self, line: &Line, most_calls: usize) {
        let Some(time) = line.time else { return };
        let end = time.as_microsecond() - self.origin.get_or_insert(time).as_microsecond();
        let start = end - (line.duration_ms.clamp(0.0, 1e12) * 1e3) as i64;
        self.end = self.end.max(end);
        match &*line.kind {
            "call" => self.add_call(line, start, end, most_calls),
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

    /// Returns its index, if there was room. Steps are few, and have some of their own.
    fn mark(&mut self, kind: &'static str, lane: &str, start: i64, end: Option<i64>, text: &str) -> Option<usize> {
        let has_room =
            self.marks.len() < if matches!(kind, "fired" | "skipped" | "note") { MOST_MARKS / 2 } else { MOST_MARKS };
        if has_room {
            let (lane, text) = (self.index(lane), self.index(text));
            self.marks.push(Mark { kind, lane, start, end, text });
        }
        self.left_out += u64::from(!has_room);
        has_room.then(|| self.marks.len() - 1)
    }

    fn add_call(&mut self, line: &Line, start: i64, end: i64, most_calls: usize) {
        let is_plain = line.faults.is_empty() && (line.outcome == "OK" || line.outcome.starts_with('2'));
        if self.calls.len() >= if is_plain { most_calls * 4 / 5 } else { most_calls } {
            self.left_out += 1;
            return;
        }
        let Call { verb, object, method, keys, path, .. } = line.call();
        let joined = |parts: [Option<String>; 2]| parts.into_iter().flatten().collect::<Vec<_>>().join("/");
        let name = match (&object.resource, keys.first()) {
            (Some(_), _) => joined([object.namespace, object.name]),
            (None, Some(key)) => String::from_utf8_lossy(key).into(),
            (None, None) => path.unwrap_or_default(),
        };
        let rules = line.faults.iter().map(|fault| &*fault.rule).collect::<Vec<_>>().join(", ");
        let verb = verb.map(|verb| verb.to_string()).or(method).unwrap_or_default();
        let [lane, verb, resource, name, outcome, rules] =
            [&lane(line), &verb, &joined([object.resource, object.subresource]), &name, &line.outcome, &rules]
                .map(|text| self.index(text));
        self.calls.push([start, end - start, lane, verb, resource, name, outcome, line.revision, rules]);
    }
}
