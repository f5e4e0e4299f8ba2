//! One HTML file that needs nothing else: the grid, and each cell's timeline.

mod experiment;
mod findings;
mod sample;
mod timeline;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest;

use super::finding::findings;
use super::grid::{Grid, grids, label};
use super::terminal::{counted, printable, printable_in_full, printable_lines};
use super::{Cell, overall, tally};
use crate::report::journal::{RuleResult, Verdict};

pub const STYLE: &str = include_str!("report.css");
/// The timeline, which the live page has too.
pub const TIMELINE_SCRIPT: &str =
    concat!(include_str!("model.js"), include_str!("chart.js"), include_str!("timeline.js"));
pub const TEMPLATE: &str = include_str!("timeline.html");
/// About 40 bytes each.
const MAX_CALLS: usize = 2_000_000;
const MAX_CALLS_PER_CELL: usize = 250_000;
const MAX_ROW_NAME_LENGTH: usize = 36;

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn text(raw: &str) -> String {
    escaped(&printable(raw))
}

fn code(raw: &str) -> String {
    escaped(&printable_in_full(raw))
}

fn code_block(raw: &str) -> String {
    format!("<pre>{}</pre>", code(raw))
}

fn block(raw: &str) -> String {
    format!("<pre>{}</pre>", escaped(&printable_lines(raw)))
}

/// Should any text ever get past the escaping, it still cannot run or load anything.
pub fn security_policy(script: &str) -> String {
    let hash = BASE64_STANDARD.encode(digest::digest(&digest::SHA256, script.as_bytes()));
    format!("default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{hash}'")
}

pub fn render(cells: &[Cell]) -> String {
    let script = [TIMELINE_SCRIPT, include_str!("report.js")].concat();
    let policy = security_policy(&script);
    let tally = text(&tally(cells));
    let verdict = overall(cells);
    let findings = findings(cells);
    let mut navigation: String = grids(cells).iter().map(|grid| table_or_list(grid, cells)).collect();
    let first = cells
        .iter()
        .position(|cell| cell.verdict == Verdict::Failed)
        .or(cells.iter().position(|cell| cell.verdict == verdict));
    let mut first = format!("cell-{}", first.unwrap_or(0));
    let mut sections: String =
        cells.iter().enumerate().map(|(index, cell)| section(index, cell, allowance(cell, cells))).collect();
    if !findings.is_empty() {
        let count = counted(findings.len(), "finding");
        navigation.insert_str(0, &format!(r##"<p><a class="verdict failed" href="#findings">{count}</a></p>"##));
        sections.insert_str(0, &findings::section(&findings, cells));
        first = "findings".into();
    }
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>kubefault: {tally}</title>
<style>{STYLE}</style>
</head>
<body data-first="{first}">
<header><h1>kubefault</h1><span class="verdict {verdict}">{tally}</span></header>
<nav aria-label="Cells">{navigation}</nav>
<main>{sections}</main>
{TEMPLATE}<script>{script}</script>
</body>
</html>
"#
    )
}

/// The cells that went wrong share one half of the room, and the others the rest.
fn allowance(cell: &Cell, cells: &[Cell]) -> usize {
    let alike = cells.iter().filter(|other| (other.verdict > Verdict::Passed) == (cell.verdict > Verdict::Passed));
    (MAX_CALLS / 2 / alike.count().max(1)).min(MAX_CALLS_PER_CELL)
}

/// An exploration's cells have long names and share few rows, and in a table most would lie behind a sideways scroll.
fn table_or_list(grid: &Grid, cells: &[Cell]) -> String {
    let mut indexes: Vec<usize> = grid.rows.iter().flat_map(|(_, row)| row).flatten().copied().collect();
    let is_sparse = grid.columns.len() >= 4 && 2 * indexes.len() <= grid.rows.len() * grid.columns.len();
    if !is_sparse && grid.rows.iter().all(|(name, _)| name.len() <= MAX_ROW_NAME_LENGTH) {
        return table(grid, cells);
    }
    indexes.sort_by_key(|index| (std::cmp::Reverse(cells[*index].verdict), &cells[*index].place.name));
    let row = |index: &usize| {
        let Cell { place, verdict, .. } = &cells[*index];
        let link = format!(r##"<a class="verdict {verdict}" href="#cell-{index}">{}</a>"##, label(*verdict));
        format!(r#"<tr><td>{link}</td><th scope="row">{}</th></tr>"#, text(&place.name))
    };
    let rows: String = indexes.iter().map(row).collect();
    format!(
        "<table class=\"list\"><thead><tr><th colspan=\"2\">{}</th></tr></thead><tbody>{rows}</tbody></table>\n",
        text(grid.suite)
    )
}

fn table(Grid { suite, columns, rows }: &Grid, cells: &[Cell]) -> String {
    let entry = |index: &Option<usize>| match index.map(|index| (index, cells[index].verdict)) {
        Some((index, verdict)) => {
            format!(r##"<td><a class="verdict {verdict}" href="#cell-{index}">{}</a></td>"##, label(verdict))
        }
        None => "<td></td>".into(),
    };
    let head: String = columns.iter().map(|name| format!(r#"<th scope="col">{}</th>"#, text(name))).collect();
    let row = |(name, row): &(&str, Vec<_>)| {
        format!(r#"<tr><th scope="row">{}</th>{}</tr>"#, text(name), row.iter().map(entry).collect::<String>())
    };
    format!(
        "<table><thead><tr><th>{}</th>{head}</tr></thead><tbody>{}</tbody></table>\n",
        text(suite),
        rows.iter().map(row).collect::<String>()
    )
}

fn rule_table(rules: &[RuleResult]) -> String {
    let row = |RuleResult { name, matched, fired, skipped, never_fired, does, breaks }: &RuleResult| {
        let remarks = [never_fired.then_some("never fired"), breaks.as_ref().map(|_| "only a buggy server could")];
        let remarks: String = remarks.into_iter().flatten().map(|remark| format!(" <em>{remark}</em>")).collect();
        let does = text(does.as_deref().unwrap_or_default());
        format!(
            "<tr><td>{}</td><td>{matched}</td><td>{fired}</td><td>{skipped}</td><td>{does}{remarks}</td></tr>",
            text(name)
        )
    };
    let head = "<tr><th>Rule</th><th>Matched</th><th>Fired</th><th>Skipped</th><th>Does</th></tr>";
    format!(
        r#"<div class="wide"><table class="rules"><thead>{head}</thead><tbody>{}</tbody></table></div>"#,
        rules.iter().map(row).collect::<String>()
    )
}

fn section(index: usize, cell: &Cell, max_calls: usize) -> String {
    let Cell { place, verdict, duration, .. } = cell;
    let heading = format!(
        r#"<h2>{} / {} <span class="verdict {verdict}">{}</span> <small>{:.1} s</small></h2>"#,
        text(&place.suite),
        text(&place.name),
        label(*verdict),
        duration.as_secs_f64()
    );
    let explanation = cell.explanation();
    let parts = [
        explanation.split_once('\n').map_or_else(
            || Some(format!("<p>{}</p>", text(&explanation))),
            |(first, rest)| Some(format!("<details open><summary>{}</summary>{}</details>", text(first), block(rest))),
        ),
        cell.rerun(None).map(|line| {
            format!(
                "<details><summary>Run it again: <code>{}</code></summary>{}</details>",
                code(&line),
                code_block(&cell.repro_text().unwrap_or_default())
            )
        }),
        cell.experiment.as_deref().map(experiment::summary),
        (!cell.rules.is_empty()).then(|| rule_table(&cell.rules)),
        // In JSON a `<` stands only inside strings, where it can be written as an escape.
        cell.journal
            .as_ref()
            .and_then(|journal| timeline::data(journal, max_calls))
            .map(|data| format!(r#"<script type="application/json">{}</script>"#, data.replace('<', "\\u003c"))),
    ];
    format!("<section id=\"cell-{index}\">{heading}{}</section>\n", parts.into_iter().flatten().collect::<String>())
}
