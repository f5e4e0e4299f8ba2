//! Lines and tables for a terminal.

use super::Cell;
use super::experiment::Experiment;
use super::grid::{Grid, grids, label};
use crate::report::journal::{RuleResult, Verdict};

const MAX_LINE_LENGTH: usize = 400;
const MAX_GRID_WIDTH: usize = 100;

/// Names and keys come from clients, and must not reach the terminal as commands.
pub fn printable(text: &str) -> String {
    match text.char_indices().nth(MAX_LINE_LENGTH) {
        Some((end, _)) => escape_controls(&text[..end]) + "…",
        None => escape_controls(text),
    }
}

/// For commands and files, which are of no use to copy if a line is cut.
pub fn printable_in_full(text: &str) -> String {
    text.lines().map(escape_controls).collect::<Vec<_>>().join("\n")
}

fn escape_controls(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars() {
        match c {
            '\t' => shown.push(' '),
            '\u{fffe}' | '\u{ffff}' => shown.extend(c.escape_default()),
            _ if c.is_control() => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown
}

pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

pub fn fact_lines(experiment: &Experiment) -> String {
    experiment.facts().iter().map(|(label, fact)| printable(&format!("{label}: {fact}")) + "\n").collect()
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
            if lines != names && lines[0].len() + column[0].len() > MAX_GRID_WIDTH {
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

/// In columns, with the first row as their heading.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let columns: Vec<_> = (0..N).map(|column| padded(rows.iter().map(|row| printable(&row[column])))).collect();
    paragraph(&(0..rows.len()).map(|row| columns.iter().map(|column| &*column[row]).collect()).collect::<Vec<_>>())
}

fn paragraph(lines: &[String]) -> String {
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).chain(["\n"]).collect()
}

/// Text from files and programs, made safe and indented. The first line gets `lead` in place of the indent.
pub fn indented(lead: &str, text: &str) -> String {
    let indent = " ".repeat(lead.chars().count());
    let lines = text.lines().filter(|line| !line.trim().is_empty()).enumerate();
    lines
        .map(|(index, line)| format!("{}{}", if index == 0 { lead } else { &indent }, printable(line)))
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
