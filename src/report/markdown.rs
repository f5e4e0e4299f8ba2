//! The report for a CI job's summary page.

use super::experiment::{CheckHistory, Experiment};
use super::finding::{FindingReport, findings};
use super::grid::{Grid, grids, label};
use super::terminal::{self, printable, printable_in_full, printable_lines, rule_table};
use super::{Cell, tally};
use crate::report::journal::Verdict;

/// GitHub refuses a summary of more than 1 MiB.
const LONGEST: usize = 800 << 10;

/// As character references, which no dialect takes for markup.
pub fn text(raw: &str) -> String {
    let is_markup = |c: char| "\\`*_[]<>&|~#!$@:\"'".contains(c);
    printable(raw).chars().map(|c| if is_markup(c) { format!("&#{};", c as u32) } else { c.into() }).collect()
}

pub fn block(content: &str) -> String {
    fenced(&printable_lines(content))
}

/// With each line in full.
fn code_block(content: &str) -> String {
    fenced(&printable_in_full(content))
}

fn fenced(content: &str) -> String {
    let longest_run = content.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}text\n{content}\n{fence}\n\n")
}

fn table(Grid { suite, columns, rows }: &Grid, cells: &[Cell]) -> String {
    let line = |first: String, rest: Vec<String>| format!("| {first} | {} |\n", rest.join(" | "));
    let entry = |index: &Option<usize>| match index.map(|index| cells[index].verdict) {
        Some(verdict) if verdict > Verdict::Passed => format!("**{}**", label(verdict)),
        verdict => verdict.map(label).unwrap_or_default(),
    };
    let head = line(text(suite), columns.iter().map(|name| text(name)).collect());
    let body = rows.iter().map(|(name, row)| line(text(name), row.iter().map(entry).collect()));
    format!("{head}{}{}\n", line("---".into(), vec!["---".into(); columns.len()]), body.collect::<String>())
}

fn details(cell: &Cell) -> String {
    let heading = format!("### {} / {}: {}\n\n", text(&cell.place.suite), text(&cell.place.name), label(cell.verdict));
    let rules = (!cell.rules.is_empty()).then(|| block(&rule_table(&cell.rules)));
    let rerun = cell.rerun(None).map(|line| format!("Run it again:\n\n{}", code_block(&line)));
    let explanation = (!cell.reason.is_empty()).then(|| block(&cell.explanation()));
    [Some(heading), explanation, cell.experiment.as_deref().map(experiment), rules, rerun]
        .into_iter()
        .flatten()
        .collect()
}

fn experiment(experiment: &Experiment) -> String {
    let facts = block(&terminal::fact_lines(experiment));
    let abouts = experiment.checks.iter().map(|check| format!("\n{}: {}", check.name, check.about));
    let checks = format!(
        "{}{}\n{}",
        terminal::table(&experiment.check_table()),
        CheckHistory::LEGEND,
        String::from_iter(abouts)
    );
    let checks = if experiment.checks.is_empty() { String::new() } else { block(&checks) };
    let mut callers = Vec::from_iter(
        experiment.caller_table().iter().map(|row| format!("| {} |\n", row.each_ref().map(|it| text(it)).join(" | "))),
    );
    if !callers.is_empty() {
        callers.insert(1, "|---|---|---|---|---|\n".into());
    }
    let plans = experiment
        .plans
        .iter()
        .map(|plan| code_block(&format!("# Plan {}\n{}", printable(&plan.to_string()), plan.text)));
    format!("{facts}{checks}{}\n{}", callers.concat(), String::from_iter(plans))
}

fn finding(found: &FindingReport) -> String {
    let FindingReport { title, fault, seen, runs, .. } = found;
    let account = block(&format!("fault: {fault}\nseen: {seen}\nruns: {runs}\n{}", found.command()));
    format!("### Finding: {}\n\n{account}", text(title))
}

pub fn render(cells: &[Cell]) -> String {
    let mut page = format!("## kubefault: {}\n\n", tally(cells));
    let tables: Vec<String> = grids(cells).iter().map(|grid| table(grid, cells)).collect();
    let with_notes = cells.iter().filter(|cell| {
        cell.verdict <= Verdict::Passed && cell.experiment.is_some()
            || cell.verdict == Verdict::Passed && !cell.reason.is_empty()
    });
    let explained = cells.iter().filter(|cell| cell.verdict > Verdict::Passed).chain(with_notes);
    for part in findings(cells).iter().map(finding).chain(tables).chain(explained.map(details)) {
        if page.len() + part.len() > LONGEST {
            return page + "The rest is in report.html.\n";
        }
        page += &part;
    }
    page
}
