//! JUnit XML: a suite for each thing judged, and a case for each finding.

use std::collections::HashMap;

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::section::Section;
use crate::base::doubt::Unjudged;
use crate::base::text::printable;
use crate::policy::Threshold;
use crate::report::Report;

/// A case fails when its finding fails the run, so that the test report and the exit code agree.
pub fn junit(report: &Report, threshold: Threshold) -> Result<String> {
    let mut whole = quick_junit::Report::new("imglint");
    whole.add_test_suites(report.sections().iter().map(|section| suite(section, threshold)));
    if !report.skipped.is_empty() {
        let mut suite = TestSuite::new("inputs");
        add_gaps(&mut suite, "skipped", &Vec::from_iter(&report.skipped), threshold);
        whole.add_test_suite(suite);
    }
    for error in &report.errors {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
        status.set_message(error.one_line());
        let name = printable(&error.reference);
        let mut case = TestCase::new("can be read", status);
        case.set_classname(&name);
        let mut suite = TestSuite::new(name);
        suite.add_test_case(case);
        whole.add_test_suite(suite);
    }
    Ok(whole.to_string()?)
}

fn suite(section: &Section, threshold: Threshold) -> TestSuite {
    let mut suite = TestSuite::new(section.title());
    let mut seen = HashMap::<&str, usize>::new();
    let live = section.findings.iter().map(|finding| (finding, false));
    for (finding, is_aside) in live.chain(section.waived.iter().chain(section.baselined).map(|finding| (finding, true)))
    {
        let mut status = match () {
            () if !is_aside && finding.fails(threshold) => TestCaseStatus::non_success(NonSuccessKind::Failure),
            () if is_aside || finding.unknown => TestCaseStatus::skipped(),
            () => TestCaseStatus::success(),
        };
        let lines = finding.lines();
        status.set_type(finding.word()).set_message(&lines[0]).set_description(lines.join("\n"));
        // GitLab drops all but the first of the cases that share a name.
        let name = match *seen.entry(&finding.rule).and_modify(|count| *count += 1).or_insert(1) {
            1 => finding.rule.clone(),
            count => format!("{} ({count})", finding.rule),
        };
        let passes = matches!(status, TestCaseStatus::Success { .. });
        let mut case = TestCase::new(name, status);
        case.set_classname(section.title());
        if passes {
            case.set_system_out(format!("{}: {}", finding.word(), lines.join("\n")));
        }
        suite.add_test_case(case);
    }
    add_gaps(&mut suite, "not judged", &section.unjudged(), threshold);
    if !section.scope().is_empty() {
        suite.set_system_out(section.scope().join("\n"));
    }
    if section.findings.is_empty() && section.unjudged().is_empty() && !section.is_partial {
        let mut case = TestCase::new("no findings", TestCaseStatus::success());
        case.set_classname(section.title());
        suite.add_test_case(case);
    }
    suite
}

fn add_gaps(suite: &mut TestSuite, heading: &str, entries: &[&Unjudged], threshold: Threshold) {
    for (at, entry) in entries.iter().enumerate() {
        let mut status = if threshold.counts_unknown {
            TestCaseStatus::non_success(NonSuccessKind::Failure)
        } else {
            TestCaseStatus::skipped()
        };
        let lines = entry.lines(heading);
        status.set_type(heading).set_message(&lines[0]).set_description(lines.join("\n"));
        let mut case = TestCase::new(format!("{heading} ({})", at + 1), status);
        case.set_classname(suite.name.as_str());
        suite.add_test_case(case);
    }
}
