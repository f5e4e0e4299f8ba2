//! JUnit XML.

use quick_junit::{NonSuccessKind, Report, SerializeError, TestCase, TestCaseStatus, TestSuite};

use super::CaseResult;
use super::terminal::{printable, rule_table};
use crate::journal::Verdict;

pub fn render(results: &[CaseResult]) -> Result<String, SerializeError> {
    let mut report = Report::new("kubefault");
    for of_scenario in results.chunk_by(|a, b| a.scenario == b.scenario) {
        let mut suite = TestSuite::new(&of_scenario[0].scenario);
        suite.add_test_cases(of_scenario.iter().map(test_case));
        report.add_test_suite(suite);
    }
    report.to_string()
}

fn test_case(result: &CaseResult) -> TestCase {
    let mut status = match result.verdict {
        Verdict::Passed => TestCaseStatus::success(),
        Verdict::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Inconclusive | Verdict::CouldNotRun => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    let lines: Vec<String> = result.reason.lines().map(printable).collect();
    status
        .set_type(result.verdict.to_string())
        .set_message(lines.first().cloned().unwrap_or_default())
        .set_description(lines.join("\n"));
    let mut case = TestCase::new(&result.case, status);
    case.set_classname(&result.scenario).set_time(result.duration);
    if !result.rules.is_empty() {
        case.set_system_out(rule_table(result.rules.iter().map(|rule| (rule.name.clone(), rule))));
    }
    case
}
