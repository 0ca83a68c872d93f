//! GitHub Actions' workflow commands, which become annotations.

use crate::base::text::printable;
use crate::report::Report;

pub fn github(report: &Report) -> String {
    let mut commands = String::new();
    for section in report.sections() {
        for finding in section.findings {
            let level = ["notice", "warning", "error"][finding.severity as usize];
            let at = finding.location.as_ref().map(|at| format!("file={},line={},", property(&at.file), at.line));
            let title = property(&format!("{} in {}", finding.rule, section.title()));
            let message = data(&finding.lines().join("\n"));
            commands += &format!("::{level} {}title={title}::{message}\n", at.unwrap_or_default());
        }
    }
    // GitHub shows ten notices for a step, so the findings come first.
    let mut notice = |title: &str, lines: &[String]| {
        commands += &format!("::notice title={}::{}\n", property(title), data(&lines.join("\n")))
    };
    for section in report.sections() {
        for entry in section.unjudged() {
            notice(&format!("not judged in {}", section.title()), &entry.lines("not judged"));
        }
    }
    report.skipped.iter().for_each(|entry| notice("skipped", &entry.lines("skipped")));
    for section in report.sections().iter().filter(|section| !section.scope().is_empty()) {
        notice(&format!("{}: {}", section.title(), section.tally().join(", ")), &section.scope());
    }
    for error in &report.errors {
        commands += &format!("::error title=not judged::{}\n", data(&error.one_line()));
    }
    commands
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(&printable(text)).replace(':', "%3A").replace(',', "%2C")
}
