//! A finding as a text for the target's maintainers.

use super::derive::{Families, is_heartbeat};
use super::naming::Naming;
use super::recording::{RecordedCall, Recording};
use super::symptom::Symptom;
use super::{Finding, Workload};
use crate::lab::state::Id;
use crate::report::markdown::{block, text};
use crate::rules::model::Verb;

const WRITES_BEFORE: usize = 2;
const MAX_FAULTED: usize = 3;
const MAX_LATER: usize = 6;

/// The last writes before the fault, the calls that met it, and the writes after it that the symptom is about.
pub fn key_calls(run: &Recording, symptom: &Symptom, naming: &Naming) -> Vec<String> {
    let Some(first_firing) = run.firings.values().min() else { return Vec::new() };
    let families = Families::new(run, naming);
    let affected: Vec<&Id> = symptom.differences().map(|difference| &difference.family).collect();
    let is_notable = |recorded: &RecordedCall| {
        let family = families.series_of(recorded).map(|series| series.family).unwrap_or_default();
        recorded.writes() && !is_heartbeat(&family.resource)
    };
    let is_related = |recorded: &RecordedCall| {
        let is_affected = families.series_of(recorded).is_some_and(|series| affected.contains(&&series.family));
        affected.is_empty() || is_affected || recorded.call.verb == Some(Verb::Delete)
    };
    let (before, after) =
        run.calls.split_at(run.calls.partition_point(|it| it.began <= *first_firing && !it.is_faulted));
    let mut chosen: Vec<&RecordedCall> = before.iter().rev().filter(|it| is_notable(it)).take(WRITES_BEFORE).collect();
    chosen.extend(run.calls.iter().filter(|it| it.is_faulted).take(MAX_FAULTED));
    // The damage shows after the last fault has begun, which for a stale start is long after its marker.
    let last_firing = run.firings.values().max().unwrap_or(first_firing);
    let later = after.iter().filter(|it| it.began > *last_firing && !it.is_faulted && is_notable(it) && is_related(it));
    chosen.extend(later.take(MAX_LATER));
    chosen.sort_by_key(|recorded| recorded.began);
    chosen.dedup_by_key(|recorded| recorded.began);
    let line = |recorded: &RecordedCall| {
        let seconds = recorded.began.duration_since(*first_firing).as_secs_f64();
        let mark = if recorded.is_faulted { "  <- the fault" } else { "" };
        Some(format!("{seconds:+7.2}s  {}  {}{mark}", families.series_of(recorded)?.in_words(), recorded.outcome))
    };
    chosen.into_iter().filter_map(line).collect()
}

impl Finding {
    /// In Markdown. Like its scenario, it quotes no output.
    pub fn bug_report(&self, workload: &Workload) -> String {
        let target = &workload.target.name;
        let mut sections = vec![
            format!("# {}\n\n", text(&self.title(workload))),
            format!("## The fault\n\n{}", block(&self.trial.in_words(workload))),
            format!("A correct cluster can cause that. Runs that showed the bug: {}.\n\n", self.runs_in_words()),
        ];
        let seen = if self.symptom.quotes_output() { self.symptom.headline(workload) } else { self.symptom.details() };
        sections.push(format!("## What differed\n\n{}", block(&seen)));
        if !self.calls.is_empty() {
            let calls = block(&self.calls.join("\n"));
            sections.push(format!("## The calls of {} that matter\n\n{calls}", text(target)));
        }
        let versions = format!("{}\nkubefault {}", self.versions, env!("CARGO_PKG_VERSION"));
        let source = workload.scenario.source.iter().map(|source| format!("\n{target}: {source}"));
        sections.push(format!("## Versions\n\n{}", block(&[versions].into_iter().chain(source).collect::<String>())));
        sections.push(format!(
            "## To reproduce it\n\nThe scenario beside this file exits with 1 for as long as the bug is there, and with 0 under `--no-faults`.\n\n{}",
            block(&format!("kubefault run {}", self.file_name(workload)))
        ));
        sections.concat().trim_end().to_owned() + "\n"
    }
}
