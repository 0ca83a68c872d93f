//! One self-contained page. It has no script, and its policy lets it load nothing.

use anyhow::Result;
use askama::Template;

use super::runs_on::Grid;
use super::section::{NO_STACK, Section};
use super::table::Mood;
use crate::base::text::{UNKNOWN, printable};
use crate::report::Report;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
    sections: Vec<Section<'a>>,
    grid: Option<Grid<'a>>,
}

pub fn html(report: &Report) -> Result<String> {
    let page = Page { report, sections: report.sections(), grid: Grid::of(report) }.render()?;
    // The template has escaped markup. This makes control and reordering characters visible.
    Ok(page
        .lines()
        .filter(|line| !line.trim().is_empty())
        .map(|line| printable(&line.replace(UNKNOWN, "&lt;unknown&gt;")) + "\n")
        .collect())
}

fn class(mood: &Mood) -> &'static str {
    ["plain", "good", "bad"][*mood as usize]
}

/// The worst that a section has.
fn standing(section: &Section) -> &'static str {
    section
        .findings
        .first()
        .map_or(if section.is_partial || !section.unjudged.is_empty() { "unknown" } else { "good" }, |finding| {
            finding.word()
        })
}
