//! Redirections and here-documents.

use std::rc::Rc;

use super::parser::{Parsed, Parser, PendingDocument};
use super::{Part, Redirect, Target, is_name};

impl Parser<'_> {
    pub(super) fn redirect(&mut self) -> Parsed<Option<Redirect>> {
        self.skip_blanks();
        let after_number = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let after_name = self.rest.strip_prefix('{').filter(|_| self.dialect.is_bash()).and_then(|rest| {
            let after = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
            after.strip_prefix('}').filter(|_| is_name(&rest[..rest.len() - after.len()]))
        });
        let after = after_name.unwrap_or(after_number);
        let with_errors = self.has_extensions() && self.rest.starts_with("&>");
        let is_process = self.dialect.is_bash() && (after.starts_with("<(") || after.starts_with(">("));
        if !with_errors && (is_process || !after.starts_with(['<', '>'])) {
            return Ok(None);
        }
        let number = self.take(if with_errors { 1 } else { self.rest.len() - after.len() }).parse().ok();
        let descriptor = number.or(Some(u32::from(self.rest.starts_with('>')))).filter(|_| after_name.is_none());
        let operators = ["<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">"];
        let operators = &operators[usize::from(!self.dialect.is_bash())..];
        let operator = operators.iter().copied().find(|operator| self.eat(operator)).unwrap_or_default();
        self.skip_blanks();
        let start = self.rest;
        let word = self.word()?;
        let target = match operator {
            "<<<" => Target::HereString(word),
            "<<" | "<<-" => self.document(&start[..start.len() - self.rest.len()], operator == "<<-"),
            "<&" | ">&" => Target::Duplicate(word),
            "<" | "<>" => Target::Read(word),
            _ => Target::Write { file: word, appends: operator == ">>", with_errors },
        };
        Ok(Some(Redirect { descriptor, target }))
    }

    fn document(&mut self, written: &str, strips_tabs: bool) -> Target {
        let delimiter = written.replace(['\'', '"', '\\'], "");
        let text = Rc::default();
        let is_quoted = delimiter != written;
        self.documents.push(PendingDocument { delimiter, is_quoted, strips_tabs, text: Rc::clone(&text) });
        Target::HereDocument(text)
    }

    pub(super) fn read_documents(&mut self) -> Parsed<()> {
        for document in std::mem::take(&mut self.documents) {
            let mut text = String::new();
            while !self.rest.is_empty() {
                let line = self.take_while(|c| c != '\n');
                let line = if document.strips_tabs { line.trim_start_matches('\t') } else { line };
                self.eat("\n");
                if line == document.delimiter {
                    break;
                }
                text.extend([line, "\n"]);
            }
            let word = if document.is_quoted { vec![Part::Quoted(text)] } else { self.inner(&text).whole_text()? };
            document.text.get_or_init(|| word);
        }
        Ok(())
    }
}
