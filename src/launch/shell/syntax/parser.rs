//! The cursor that the other parts of the parser share.

use std::cell::OnceCell;
use std::rc::Rc;

use super::{Dialect, List, Word};
use crate::launch::shell::limits::with_stack;

pub const NESTING_LIMIT: usize = 100;
const METACHARACTERS: &str = " \t\n;&|<>()";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyntaxError {
    /// The shell would refuse it too, as far as we know.
    Malformed,
    TooDeep,
}

pub(super) type Parsed<T> = Result<T, SyntaxError>;

pub(super) struct PendingDocument {
    pub delimiter: String,
    pub is_quoted: bool,
    pub strips_tabs: bool,
    pub text: Rc<OnceCell<Word>>,
}

pub struct Parser<'a> {
    pub(super) rest: &'a str,
    pub line: usize,
    pub(super) dialect: Dialect,
    pub(super) documents: Vec<PendingDocument>,
    /// The last line has a pattern such as `@(a|b)` where bash takes one only with `extglob`.
    pub needs_extglob: bool,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, first_line: usize, dialect: Dialect) -> Self {
        Self { rest: text, line: first_line, dialect, documents: Vec::new(), needs_extglob: false, depth: 0 }
    }

    /// The commands up to the end of a line. `None` at the end of the text.
    pub fn next_line(&mut self) -> Parsed<Option<List>> {
        self.needs_extglob = false;
        self.skip_lines()?;
        if self.rest.is_empty() {
            return Ok(None);
        }
        let list = self.list(true)?;
        if list.is_empty() || !self.rest.is_empty() && !self.newline()? {
            return Err(SyntaxError::Malformed);
        }
        Ok(Some(list))
    }

    /// For text that was cut out of this one.
    pub(super) fn inner<'b>(&self, text: &'b str) -> Parser<'b> {
        Parser { depth: self.depth, ..Parser::new(text, self.line, self.dialect) }
    }

    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= NESTING_LIMIT {
            return Err(SyntaxError::TooDeep);
        }
        self.depth += 1;
        let parsed = with_stack(|| parse(self));
        self.depth -= 1;
        parsed
    }

    pub(super) fn has_extensions(&self) -> bool {
        self.dialect != Dialect::Dash
    }

    pub(super) fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub(super) fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.line += taken.matches('\n').count();
        taken
    }

    pub(super) fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()))
    }

    pub(super) fn next_char(&mut self) -> Parsed<char> {
        let next = self.peek().ok_or(SyntaxError::Malformed)?;
        self.take(next.len_utf8());
        Ok(next)
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
        let is_there = self.rest.starts_with(text);
        if is_there {
            self.take(text.len());
        }
        is_there
    }

    pub(super) fn expect(&mut self, text: &str) -> Parsed<()> {
        self.eat(text).then_some(()).ok_or(SyntaxError::Malformed)
    }

    /// Blanks, continued lines and a comment.
    pub(super) fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest.starts_with('#') {
            self.take_while(|c| c != '\n');
        }
    }

    /// Takes a line's end, and the here-documents that follow it.
    pub(super) fn newline(&mut self) -> Parsed<bool> {
        if !self.eat("\n") {
            return Ok(false);
        }
        self.read_documents()?;
        Ok(true)
    }

    pub(super) fn skip_lines(&mut self) -> Parsed<()> {
        self.skip_blanks();
        while self.newline()? {
            self.skip_blanks();
        }
        Ok(())
    }

    pub(super) fn ends_word(character: char) -> bool {
        METACHARACTERS.contains(character)
    }

    pub(super) fn is_at_word(&self) -> bool {
        let is_process = self.dialect.is_bash() && (self.rest.starts_with("<(") || self.rest.starts_with(">("));
        is_process || self.peek().is_some_and(|next| !Self::ends_word(next))
    }

    pub(super) fn is_at_keyword(&self, keyword: &str) -> bool {
        self.rest.strip_prefix(keyword).is_some_and(|rest| rest.chars().next().is_none_or(Self::ends_word))
    }

    pub(super) fn keyword(&mut self, keyword: &str) -> bool {
        self.skip_blanks();
        self.is_at_keyword(keyword) && self.eat(keyword)
    }

    pub(super) fn expect_keyword(&mut self, keyword: &str) -> Parsed<()> {
        self.keyword(keyword).then_some(()).ok_or(SyntaxError::Malformed)
    }
}
