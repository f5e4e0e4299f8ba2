//! The section with which the report of an exploration opens.

use super::{block, code, code_block, text};
use crate::report::terminal::counted;
use crate::report::{Cell, FindingReport};

pub fn section(findings: &[FindingReport], cells: &[Cell]) -> String {
    let articles: String = findings.iter().map(|finding| article(finding, cells)).collect();
    format!("<section id=\"findings\"><h2>{}</h2>{articles}</section>\n", counted(findings.len(), "finding"))
}

fn article(finding: &FindingReport, cells: &[Cell]) -> String {
    let link = |name: &String| match cells.iter().position(|cell| cell.place.name == *name) {
        Some(index) => format!(r##"<li><a href="#cell-{index}">{}</a></li>"##, text(name)),
        None => format!("<li>{}</li>", text(name)),
    };
    let parts = [
        ("Fault", text(&finding.fault)),
        ("Difference", block(&finding.seen)),
        ("Runs", text(&finding.runs)),
        ("Trials", format!("<ul>{}</ul>", finding.trials.iter().map(link).collect::<String>())),
        ("Command", format!("<code>{}</code>", code(&finding.command()))),
    ];
    let folded = [("The shortest scenario", &finding.scenario), ("A text for the maintainers", &finding.markdown)];
    format!(
        "<article><h3>{}</h3><dl>{}</dl>{}</article>",
        text(&finding.title),
        parts.map(|(label, part)| format!("<dt>{label}</dt><dd>{part}</dd>")).concat(),
        folded
            .map(|(label, part)| format!("<details><summary>{label}</summary>{}</details>", code_block(part)))
            .concat()
    )
}
