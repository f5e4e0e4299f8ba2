//! The plans of a journal, and the times at which their faults could act.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::widened;
use crate::report::journal::Line;
use crate::rules::plan::MAX_JOURNALED_BYTES;

/// Later ones count as part of the last.
const MAX_RUNS: usize = 200;
const MAX_PROXIES: usize = 256;

/// One loading of a plan, on one proxy or on several.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanRun {
    pub name: String,
    pub by: String,
    pub text: String,
    pub dry_run: bool,
    pub proxies: BTreeSet<String>,
    pub loaded: Timestamp,
    pub lifted: Option<Timestamp>,
    pub state: String,
    pub reason: String,
    /// From its first window to the end of its last.
    #[serde(skip)]
    span: Option<(Timestamp, Timestamp)>,
    /// By proxy.
    #[serde(skip)]
    open_windows: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Plans {
    pub runs: Vec<PlanRun>,
}

/// When faults could act, in order. One that never ended reaches to the end of time.
pub struct Spans(Vec<(Timestamp, Timestamp)>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Before,
    During,
    After,
}

impl Plans {
    pub fn add(&mut self, line: &Line) {
        let Some(time) = line.time else { return };
        if line.kind == "notice" {
            // The windows of a proxy that was killed have no closing record.
            for run in self.runs.iter_mut().filter(|_| line.is_start_of_proxy()) {
                run.open_windows.remove(&line.proxy);
            }
            return;
        }
        let run = self.run_of(line, time);
        let has_room = run.proxies.len() < MAX_PROXIES || run.proxies.contains(&line.proxy);
        run.proxies.extend(has_room.then(|| line.proxy.clone()));
        match &*line.kind {
            "plan" if line.state == "active" => {}
            "plan" => {
                run.lifted = Some(time);
                // That one proxy has aborted it says more than that the others then deleted it.
                if run.state.is_empty() || line.state == "aborted" {
                    (run.state, run.reason) = (line.state.clone(), line.reason.clone());
                }
            }
            "fault" if line.outcome == "would-fire" => run.dry_run = true,
            "fault" => run.reach(time),
            _ => {
                run.reach(time);
                if has_room {
                    let open = run.open_windows.entry(line.proxy.clone()).or_default();
                    *open = if line.open { *open + 1 } else { open.saturating_sub(1) };
                }
            }
        }
    }

    /// A journal can begin while a plan is in force, and then has no record of its loading.
    fn run_of(&mut self, line: &Line, time: Timestamp) -> &mut PlanRun {
        let is_loading = line.kind == "plan" && line.state == "active";
        let joins = |run: &PlanRun| run.lifted.is_none() && !run.proxies.contains(&line.proxy);
        let last = self.runs.iter().rposition(|run| run.name == line.plan);
        let known = last.filter(|index| !is_loading || joins(&self.runs[*index]));
        if known.is_none() && self.runs.len() < MAX_RUNS {
            let text = if line.text.len() <= MAX_JOURNALED_BYTES { line.text.clone() } else { String::new() };
            let (name, by) = (line.plan.clone(), line.by.clone());
            self.runs.push(PlanRun { name, by, text, dry_run: line.dry_run, loaded: time, ..PlanRun::default() });
        }
        let index = known.unwrap_or(self.runs.len() - 1);
        &mut self.runs[index]
    }

    pub fn spans(&self) -> Spans {
        let span = |run: &PlanRun| {
            let (start, end) = run.span.filter(|_| !run.dry_run)?;
            let is_open = run.open_windows.values().any(|open| *open > 0);
            // The plan has also gone from a proxy that was lost, since its ttl was not renewed.
            Some((start, if is_open { run.lifted.unwrap_or(Timestamp::MAX) } else { end }))
        };
        let mut spans: Vec<_> = self.runs.iter().filter_map(span).collect();
        spans.sort();
        Spans(spans)
    }
}

impl PlanRun {
    fn reach(&mut self, time: Timestamp) {
        self.span = Some(widened(self.span, time));
    }
}

impl Spans {
    pub fn phase_of(&self, start: Timestamp, end: Timestamp) -> Phase {
        if self.0.first().is_none_or(|(first, _)| end < *first) {
            Phase::Before
        } else if self.0.iter().any(|(from, to)| start <= *to && end >= *from) {
            Phase::During
        } else {
            Phase::After
        }
    }

    /// When the last fault was lifted.
    pub fn end(&self) -> Option<Timestamp> {
        self.0.iter().map(|(_, end)| *end).max().filter(|end| *end != Timestamp::MAX)
    }
}
