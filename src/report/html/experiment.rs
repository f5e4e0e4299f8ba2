//! What a cell's section says of an experiment, above its timeline.

use super::{code_block, text};
use crate::report::experiment::{CheckHistory, Experiment};

const HEIGHT: f64 = 28.0;
const MIN_BAR: f64 = 4.0;

pub fn summary(experiment: &Experiment) -> String {
    let fact = |(label, fact): &(&str, String)| format!("<dt>{label}</dt><dd>{}</dd>", text(fact));
    let facts: String = experiment.facts().iter().map(fact).collect();
    let plans = experiment.plans.iter().map(|plan| match &*plan.text {
        "" => format!("<p>Plan {}</p>", text(&plan.to_string())),
        written => {
            format!("<details><summary>Plan {}</summary>{}</details>", text(&plan.to_string()), code_block(written))
        }
    });
    format!("<dl>{facts}</dl>{}{}{}", checks(experiment), callers(experiment), String::from_iter(plans))
}

fn row(tag: &str, cells: &[String]) -> String {
    format!("<tr>{}</tr>", String::from_iter(cells.iter().map(|cell| format!("<{tag}>{cell}</{tag}>"))))
}

fn table(class: &str, heading: &[String], rows: String) -> String {
    format!(
        r#"<div class="wide"><table class="{class}"><thead>{}</thead><tbody>{rows}</tbody></table></div>"#,
        row("th", heading)
    )
}

fn checks(experiment: &Experiment) -> String {
    let Some(heading) = experiment.check_table().into_iter().next() else { return String::new() };
    let one = |check: &CheckHistory| {
        let name = format!("{}<br><small>{}</small>", text(&check.name), text(&check.about));
        row("td", &[name, bars(check), text(&check.result()), check.recovery.to_string()])
    };
    let legend = r#"<p class="help">A bar is as high as its query's value, or else as the time that the check took. Red has failed, and purple was under faults.</p>"#;
    table("checks", &heading, experiment.checks.iter().map(one).collect()) + legend
}

fn bars(check: &CheckHistory) -> String {
    let samples = Vec::from_iter(check.intervals.iter().enumerate().filter_map(|(x, it)| Some((x, (*it)?))));
    let has_values = samples.iter().any(|(_, sample)| sample.value.is_some());
    let sizes = samples.iter().map(|(_, it)| if has_values { it.value.unwrap_or(0.0).abs() } else { it.duration_ms });
    let largest = sizes.clone().fold(f64::MIN_POSITIVE, f64::max);
    let ends = samples.iter().skip(1).map(|(x, _)| *x).chain([check.intervals.len()]);
    let bars = samples.iter().zip(sizes).zip(ends).map(|(((x, sample), size), end)| {
        let height = MIN_BAR + (HEIGHT - MIN_BAR) * (size / largest).clamp(0.0, 1.0);
        let class = if !sample.held { "failed" } else if sample.under_faults { "under-faults" } else { "held" };
        let (y, width) = (HEIGHT - height, (end - x) as f64 - 0.2);
        format!(r#"<rect class="{class}" x="{x}" y="{y:.1}" width="{width}" height="{height:.1}"><title>{sample}</title></rect>"#)
    });
    format!(
        r#"<svg viewBox="0 0 {} {HEIGHT}" preserveAspectRatio="none" role="img" aria-label="{}">{}</svg>"#,
        check.intervals.len(),
        text(&check.result()),
        String::from_iter(bars)
    )
}

fn callers(experiment: &Experiment) -> String {
    let rows = experiment.caller_table();
    let Some((heading, rows)) = rows.split_first() else { return String::new() };
    table("callers", heading, rows.iter().map(|cells| row("td", &cells.each_ref().map(|cell| text(cell)))).collect())
}
