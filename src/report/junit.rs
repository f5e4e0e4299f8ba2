//! JUnit XML.

use quick_junit::{NonSuccessKind, Report, SerializeError, TestCase, TestCaseStatus, TestSuite};

use super::Cell;
use super::terminal::{printable, printable_in_full, printable_lines, rule_table};
use crate::report::journal::Verdict;

pub fn render(cells: &[Cell]) -> Result<String, SerializeError> {
    let mut report = Report::new("kubefault");
    for of_suite in cells.chunk_by(|a, b| a.place.suite == b.place.suite) {
        let mut suite = TestSuite::new(printable(&of_suite[0].place.suite));
        suite.add_test_cases(of_suite.iter().map(test_case));
        report.add_test_suite(suite);
    }
    report.to_string()
}

fn test_case(cell: &Cell) -> TestCase {
    let mut status = match cell.verdict {
        Verdict::Passed => TestCaseStatus::success(),
        Verdict::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Inconclusive | Verdict::CouldNotRun => TestCaseStatus::non_success(NonSuccessKind::Error),
        Verdict::NotApplicable | Verdict::Recorded => TestCaseStatus::skipped(),
    };
    let rerun = cell.rerun(None).map(|line| format!("\nrun it again: {line}")).unwrap_or_default();
    let description = printable_lines(&cell.explanation()) + &printable_in_full(&rerun);
    status
        .set_type(cell.verdict.to_string())
        .set_message(description.lines().next().unwrap_or_default())
        .set_description(&description);
    let mut case = TestCase::new(printable(&cell.place.name), status);
    case.set_classname(printable(&cell.place.suite)).set_time(cell.duration);
    if !cell.rules.is_empty() {
        case.set_system_out(rule_table(&cell.rules));
    }
    case
}
