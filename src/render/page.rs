//! Text for a terminal. Everything passes through `printable`, so that nothing from an image can act on it.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};

use crate::base::text::printable;
use crate::policy::{Evidence, Severity};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

pub fn style_of(severity: Severity) -> Style {
    [AnsiColor::Cyan, AnsiColor::Yellow, AnsiColor::Red][severity as usize].on_default().bold()
}

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn spans(&mut self, spans: &[(Style, &str)]) {
        for (style, text) in spans.iter().filter(|(_, text)| !text.is_empty()) {
            let _ = write!(self.0, "{style}{}{style:#}", printable(text));
        }
        self.0.push('\n');
    }

    pub fn line(&mut self, text: &str) {
        self.spans(&[(PLAIN, text)]);
    }

    /// A blank line, unless there is one or the page is empty.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// `error[rule]: message`
    pub fn heading(&mut self, indent: &str, severity: Severity, word: &str, rule: &str, message: &str) {
        self.spans(&[
            (PLAIN, indent),
            (style_of(severity), &format!("{word}[{rule}]")),
            (BOLD, &format!(": {message}")),
        ]);
    }

    pub fn evidence(&mut self, evidence: &[Evidence]) {
        for lines in evidence.chunk_by(|a, b| a.label.is_some() && b.label.is_some()) {
            let rows: Vec<_> = lines
                .iter()
                .filter_map(|line| Some(vec![(DIM, line.label.clone()?), (PLAIN, line.text.clone())]))
                .collect();
            if rows.is_empty() { self.line(&format!("  {}", lines[0].text)) } else { self.table("    ", &rows) }
        }
    }

    pub fn table(&mut self, indent: &str, rows: &[Vec<(Style, String)>]) {
        let width = |cell: &(Style, String)| printable(&cell.1).chars().count();
        let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
        let widths: Vec<usize> = (0..columns)
            .map(|column| rows.iter().filter_map(|row| row.get(column)).map(width).max().unwrap_or(0))
            .collect();
        for row in rows {
            let last = row.iter().rposition(|cell| !cell.1.is_empty()).unwrap_or(0);
            let padding: Vec<String> = row
                .iter()
                .enumerate()
                .map(|(at, cell)| " ".repeat(if at < last { widths[at] - width(cell) + 2 } else { 0 }))
                .collect();
            let cells = row
                .iter()
                .zip(&padding)
                .flat_map(|((style, text), padding)| [(*style, text.as_str()), (PLAIN, padding)]);
            self.spans(&[(PLAIN, indent)].into_iter().chain(cells).collect::<Vec<_>>());
        }
    }

    pub fn finish(self) -> String {
        self.0
    }
}
