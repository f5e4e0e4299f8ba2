//! What an exploration tells the terminal, once it has learnt and at its end.

use crate::cli::output::{print_message, print_result};
use crate::report::journal::Verdict;
use crate::report::shell_words;
use crate::report::terminal::{counted, indented, printable, table};
use crate::rules::model::Word;
use crate::runner::explore::{Kind, Preparation, SavedFinding, Summary, Trial, Workload};

const MAX_LISTED: usize = 12;

fn some_of(mut items: Vec<String>, most: usize) -> Vec<String> {
    let rest = items.split_off(items.len().min(most)).len();
    items.into_iter().chain((rest > 0).then(|| format!("and {rest} more"))).collect()
}

pub fn before_the_trials(preparation: &Preparation, wanted: usize) {
    let names =
        preparation.baseline.naming.patterns.iter().filter(|id| id.resource != "events" && id.resource != "leases");
    let fields = preparation
        .baseline
        .masked_paths()
        .map(|(id, paths)| format!("{id}: {}", some_of(paths.iter().cloned().collect(), 4).join(", ")));
    let masked = some_of(names.map(|id| format!("{id}: the name")).chain(fields).collect(), MAX_LISTED);
    if !masked.is_empty() {
        print_message(&format!(
            "these differ without faults too, and are not compared:\n{}",
            indented("  ", &masked.join("\n"))
        ));
    }
    let forbidden = some_of(preparation.forbidden_calls.iter().cloned().collect(), MAX_LISTED);
    if !forbidden.is_empty() {
        print_message(&format!(
            "these calls are forbidden without faults too, so what would follow them is not tried:\n{}",
            indented("  ", &forbidden.join("\n"))
        ));
    }
    if preparation.trials.iter().all(|trial| trial.kind() != Kind::Stale) {
        print_message(
            "there are no `stale` trials: they need a target that keeps running, writes, and reads with resourceVersion=0, which streaming lists do not",
        );
    }
    let share =
        if wanted == preparation.trials.len() { String::new() } else { format!(", {wanted} of them for this run") };
    print_message(&format!("{} derived{share}", counted(preparation.trials.len(), "trial")));
}

pub fn list(trials: &[Trial], workload: &Workload) {
    let row = |trial: &Trial| {
        let resource = Some(trial.objects().kind()).filter(|kind| !kind.is_empty()).unwrap_or("-".into());
        printable(&format!("{:<12} {resource:<24} {}", trial.kind(), trial.in_words(workload))).to_string()
    };
    trials.iter().for_each(|trial| print_result(&row(trial)));
}

fn of_finding(SavedFinding { finding, logs, file }: &SavedFinding, workload: &Workload) -> String {
    let also = (!finding.also.is_empty()).then(|| ("also", some_of(finding.also.clone(), 5).join("\n")));
    let size = match (finding.left_out.len(), finding.is_minimal) {
        (_, false) => Some("some may not be needed; a next run that shrinks tries to leave them out".into()),
        (0, true) => None,
        (count, true) => Some(format!("{} of the workload could be left out", counted(count, "step"))),
    };
    let parts = finding.account(workload).into_iter().chain(also).chain(size.map(|size| ("steps", size)));
    let parts = parts
        .chain([("logs", logs.display().to_string()), ("report", file.with_extension("md").display().to_string())]);
    let parts: Vec<String> = parts.map(|(label, text)| indented(&format!("  {label:<6} "), &text)).collect();
    format!(
        "{}\n{}\n  kubefault run {}\n",
        printable(&finding.title(workload)),
        parts.join("\n"),
        shell_words([&*file.to_string_lossy()])
    )
}

pub fn at_the_end(summary: &Summary) {
    let Summary { workload, cells, findings, doubts, unreached } = summary;
    let verdicts =
        [Verdict::Passed, Verdict::Failed, Verdict::Inconclusive, Verdict::NotApplicable, Verdict::CouldNotRun];
    let row = |kind: &Kind| {
        let of_kind =
            |verdict| cells.iter().filter(|cell| cell.place.column == kind.as_str() && cell.verdict == verdict).count();
        let [passed, failed, unclear, idle, unrun] = verdicts.map(|verdict| of_kind(verdict).to_string());
        let left = unreached.kinds.iter().filter(|other| *other == kind).count();
        [kind.to_string(), passed, failed, unclear, idle, unrun, left.to_string()]
    };
    let heading = ["KIND", "PASSED", "FAILED", "INCONCLUSIVE", "NOT APPLICABLE", "COULD NOT RUN", "NOT REACHED"]
        .map(String::from);
    let rows = Kind::ALL.iter().map(row).filter(|row| row[1..].iter().any(|count| count != "0"));
    print_result(&format!("\n{}", table(&[heading].into_iter().chain(rows).collect::<Vec<_>>()).trim_end()));
    if !doubts.is_empty() {
        let doubts =
            doubts.iter().map(|(trial, reason)| format!("{trial}: {}", reason.lines().next().unwrap_or_default()));
        print_result(&format!(
            "\nnot reported:\n{}",
            indented("  ", &some_of(doubts.collect(), MAX_LISTED).join("\n"))
        ));
    }
    if !unreached.findings.is_empty() {
        let files: Vec<String> = unreached.findings.iter().map(|file| file.display().to_string()).collect();
        print_result(&format!(
            "\nfound by an earlier run, and not tried again:\n{}",
            indented("  ", &files.join("\n"))
        ));
    }
    print_result("");
    findings.iter().for_each(|finding| print_result(&of_finding(finding, workload)));
    let has_more = unreached.kinds.len() > unreached.tried_earlier;
    let advice = if has_more { "; run the same command again to go on" } else { "" };
    print_result(&format!("{}{advice}", summary.in_short()));
}
