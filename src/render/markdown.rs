//! Markdown, for a job's summary or a review comment.
//!
//! Whatever came from an image is set as code, where neither markup nor links nor @mentions take effect.

use super::section::NO_STACK;
use super::table::{Mood, Table};
use crate::base::text::{counted, printable};
use crate::report::Report;

pub fn markdown(report: &Report) -> String {
    let mut blocks = vec!["## imglint".to_owned()];
    blocks.extend([report.fleet_table(), report.fleet_gpu_table()].iter().flatten().map(table));
    for error in &report.errors {
        blocks.extend([format!("### {}: not judged", code(&error.reference)), fenced(&[error.one_line()])]);
    }
    for section in report.sections() {
        blocks.push(format!("### {}: {}", code(&section.name), section.tally().join(", ")));
        let about = [section.about.clone()].into_iter().chain(section.remarks());
        blocks.push(about.map(|line| code(&line)).collect::<Vec<_>>().join("\\\n"));
        for finding in section.findings {
            let at = finding.location.as_ref().map(|at| format!(" at {}", code(&format!("{}:{}", at.file, at.line))));
            blocks.push(format!("**{}** {}{}", finding.word(), code(&finding.rule), at.unwrap_or_default()));
            blocks.push(fenced(&finding.lines()));
        }
        blocks.extend(section.unjudged().iter().map(|entry| fenced(&entry.lines("not judged"))));
        blocks.extend(section.runs_on().map(|it| table(&it)));
        blocks.extend(section.table().map(|it| table(&it)).or(section.image.map(|_| NO_STACK.to_owned())));
    }
    if !report.skipped.is_empty() {
        blocks.push(format!("### {} skipped", counted(report.skipped.len(), "input")));
        blocks.extend(report.skipped.iter().map(|entry| fenced(&entry.lines("skipped"))));
    }
    blocks.join("\n\n") + "\n"
}

fn table(table: &Table) -> String {
    let row = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let cell =
        |(mood, text): &(Mood, String)| if *mood == Mood::Bad { format!("**{}**", code(text)) } else { code(text) };
    let head = [table.titles.iter().map(|title| code(title)).collect(), vec!["---".to_owned(); table.titles.len()]];
    let rows = head.into_iter().chain(table.rows.iter().map(|cells| cells.iter().map(cell).collect()));
    rows.map(row).collect::<Vec<_>>().join("\n")
}

/// Spelt out, a backtick cannot end the code. `<` goes too, for renderers that look for HTML first.
fn inert(text: &str) -> String {
    let tags = printable(text).replace('`', "\\u{60}");
    let mut parts = tags.split('<');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, rest| {
        let is_tag =
            rest.starts_with(|c: char| c.is_ascii_alphabetic() || "/!?".contains(c)) && !rest.starts_with("unknown>");
        text + if is_tag { "\\u{3c}" } else { "<" } + rest
    })
}

/// A bar would end a table's cell even inside code.
fn code(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("`{}`", inert(text).replace('|', "\\u{7c}")) }
}

fn fenced(lines: &[String]) -> String {
    format!("```text\n{}\n```", lines.iter().map(|line| inert(line)).collect::<Vec<_>>().join("\n"))
}
