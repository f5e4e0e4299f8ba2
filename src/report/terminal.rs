//! Lines and tables for a terminal.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use jiff::{SignedDuration, Timestamp};

use super::Cell;
use super::grid::{Grid, grids, label};
use crate::engine::PlanState;
use crate::journal::{Entry, Record, Render, RuleResult, Verdict};
use crate::model::{Call, Peer};

/// A client that redials a dead upstream would otherwise fill the screen with one note.
const NOTE_PAUSE: SignedDuration = SignedDuration::from_secs(10);
const RECENT_NOTES: usize = 32;
const LONGEST_LINE: usize = 400;
const WIDEST_GRID: usize = 100;

/// Names and keys come from clients, and must not reach the terminal as commands.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars().take(LONGEST_LINE) {
        match c {
            '\t' => shown.push(' '),
            '\u{fffe}' | '\u{ffff}' => shown.extend(c.escape_default()),
            _ if c.is_control() => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown.extend(text.chars().nth(LONGEST_LINE).map(|_| '…'));
    shown
}

pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

fn traffic_in_words(peer: &Peer, call: Option<&Call>) -> String {
    let caller = peer.client.as_deref().map(String::from).or(peer.source.map(|source| source.to_string()));
    match (call, caller) {
        (Some(call), Some(caller)) => format!("{} from {caller}", call.in_words()),
        (_, Some(caller)) => format!("connection from {caller} to {}", peer.listener),
        (_, None) => format!("listener {}", peer.listener),
    }
}

/// Shows plans and notes, and with `faults` one line for each fault.
pub fn live_log(faults: bool) -> Render {
    let recent = Mutex::new(VecDeque::<(String, Timestamp)>::new());
    Box::new(move |entry: &Entry, out: &mut Vec<u8>| {
        let line = match entry.record {
            Record::Plan { plan, state: PlanState::Active, seed } => {
                format!("plan    {plan} is active, with seed {seed}")
            }
            Record::Plan { plan, state, .. } => format!("plan    {plan} is {state}"),
            Record::Fault { rule, outcome, detail, peer, call, .. } if faults => {
                format!("{outcome:<7} {}/{}  {}: {detail}", rule.plan, rule.rule, traffic_in_words(peer, call))
            }
            Record::Note { message, peer, call } => {
                let mut recent = recent.lock().unwrap_or_else(PoisonError::into_inner);
                recent.retain(|(_, shown)| entry.time.duration_since(*shown) < NOTE_PAUSE);
                if recent.len() == RECENT_NOTES || recent.iter().any(|(shown, _)| shown == message) {
                    return;
                }
                recent.push_back((message.into(), entry.time));
                format!("note    {}: {message}", traffic_in_words(peer, call))
            }
            Record::Dropped { records } => format!("note    {records} lines were dropped"),
            _ => return,
        };
        out.extend(format!("{} {}\n", entry.time.strftime("%H:%M:%S%.3fZ"), printable(&line)).bytes());
    })
}

pub fn rule_table(rules: &[RuleResult]) -> String {
    let width = rules.iter().map(|rule| printable(&rule.name).len()).fold("RULE".len(), usize::max);
    let row = |rule: &RuleResult| {
        let remark = if rule.never_fired { "  never fired" } else { "" };
        format!(
            "{:<width$}  {:>7}  {:>7}  {:>7}{remark}\n",
            printable(&rule.name),
            rule.matched,
            rule.fired,
            rule.skipped
        )
    };
    format!("{:<width$}  MATCHED    FIRED  SKIPPED\n{}", "RULE", rules.iter().map(row).collect::<String>())
}

/// A table for each suite. Columns that do not fit go on in another one.
pub fn grid(cells: &[Cell]) -> String {
    let entry = |index: Option<usize>| match index.map(|index| cells[index].verdict) {
        Some(verdict) if verdict > Verdict::Passed => label(verdict).to_uppercase(),
        verdict => verdict.map(label).unwrap_or_default(),
    };
    let mut text = String::new();
    for Grid { suite, columns, rows } in grids(cells) {
        let names = padded([suite].into_iter().chain(rows.iter().map(|(name, _)| *name)).map(printable));
        let mut lines = names.clone();
        for (index, name) in columns.iter().enumerate() {
            let column = padded([printable(name)].into_iter().chain(rows.iter().map(|(_, row)| entry(row[index]))));
            if lines != names && lines[0].len() + column[0].len() > WIDEST_GRID {
                text += &paragraph(&std::mem::replace(&mut lines, names.clone()));
            }
            lines.iter_mut().zip(column).for_each(|(line, entry)| *line += &entry);
        }
        text += &paragraph(&lines);
    }
    text
}

fn padded(entries: impl Iterator<Item = String>) -> Vec<String> {
    let entries: Vec<String> = entries.collect();
    let width = entries.iter().map(|entry| entry.chars().count()).max().unwrap_or(0);
    entries.iter().map(|entry| format!("{entry:<width$}  ")).collect()
}

fn paragraph(lines: &[String]) -> String {
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).chain(["\n"]).collect()
}
