//! Words: quotes, and the expansions that start with `$` or a backquote.

use std::rc::Rc;

use super::parser::{Parsed, Parser, SyntaxError};
use super::{Dialect, List, Part, Word};
use crate::base::text::UNKNOWN;
use crate::launch::shell::escapes::{self, Escapes};

fn push(word: &mut Word, character: char) {
    match word.last_mut() {
        Some(Part::Bare(text)) => text.push(character),
        _ => word.push(Part::Bare(character.into())),
    }
}

impl Parser<'_> {
    pub(super) fn word(&mut self) -> Parsed<Word> {
        Some(self.word_or_nothing()?).filter(|word| !word.is_empty()).ok_or(SyntaxError::Malformed)
    }

    pub(super) fn word_or_nothing(&mut self) -> Parsed<Word> {
        self.bare_word(false)
    }

    /// After `=~`, parentheses and bars belong to the word.
    pub(super) fn regular_expression(&mut self) -> Parsed<Word> {
        self.bare_word(true)
    }

    fn bare_word(&mut self, is_regex: bool) -> Parsed<Word> {
        let mut word = Word::new();
        let mut groups = 0;
        while let Some(next) = self.peek() {
            let follows_sign =
                matches!(word.last(), Some(Part::Bare(text)) if text.ends_with(['?', '*', '+', '@', '!']));
            if next == '(' && (groups > 0 || is_regex || follows_sign && self.dialect.is_bash()) {
                groups += 1;
                self.needs_extglob = true;
            } else if next == ')' && groups > 0 {
                groups -= 1;
            } else if groups == 0 && "<>".contains(next) && self.is_at_word() {
                self.take(2);
                word.push(Part::Process { list: self.commands_in_parentheses()?, is_input: next == '<' });
                continue;
            } else if groups == 0 && Self::ends_word(next) && !(is_regex && next == '|') {
                break;
            }
            self.piece(&mut word, false)?;
        }
        Ok(word)
    }

    /// One character, or all that it opens. Inside double quotes, a single quote is a character like any other.
    pub(super) fn piece(&mut self, word: &mut Word, in_quotes: bool) -> Parsed<()> {
        match self.next_char()? {
            '\\' if self.eat("\n") => {}
            '\\' if self.peek().is_some_and(|next| !in_quotes || "$`\"\\".contains(next)) => {
                word.push(Part::Quoted(self.next_char()?.into()))
            }
            '\'' if !in_quotes => {
                word.push(Part::Quoted(self.take_while(|c| c != '\'').to_owned()));
                self.expect("'")?;
            }
            '"' => word.push(self.nested(Self::double_quoted)?),
            '`' => word.push(self.nested(|parser| parser.backquoted(in_quotes))?),
            '$' => match self.nested(|parser| parser.dollar(in_quotes))? {
                Some(part) => word.push(part),
                None => push(word, '$'),
            },
            other => push(word, other),
        }
        Ok(())
    }

    fn double_quoted(&mut self) -> Parsed<Part> {
        let mut inner = Word::new();
        while !self.eat("\"") {
            self.piece(&mut inner, true)?;
        }
        Ok(Part::DoubleQuoted(inner))
    }

    /// All of the text as one word in which only `$` and backquotes are special, as in a here-document.
    pub fn whole_text(&mut self) -> Parsed<Word> {
        let mut inner = Word::new();
        while !self.rest.is_empty() {
            if self.rest.starts_with('"') || self.rest.starts_with("\\\"") {
                push(&mut inner, self.next_char()?);
            } else {
                self.piece(&mut inner, true)?;
            }
        }
        Ok(vec![Part::DoubleQuoted(inner)])
    }

    fn backquoted(&mut self, in_quotes: bool) -> Parsed<Part> {
        let mut text = String::new();
        while !self.eat("`") {
            let next = self.next_char()?;
            let is_escape = next == '\\' && self.peek().is_some_and(|it| "$`\\".contains(it) || in_quotes && it == '"');
            text.push(if is_escape { self.next_char()? } else { next });
        }
        let mut inner = self.inner(&text);
        match inner.list(false) {
            Ok(list) if inner.rest.is_empty() => Ok(Part::Command(Rc::new(list))),
            Err(SyntaxError::TooDeep) => Err(SyntaxError::TooDeep),
            // bash parses it only when it gets there.
            _ => Ok(Part::Bare(UNKNOWN.into())),
        }
    }

    fn dollar(&mut self, in_quotes: bool) -> Parsed<Option<Part>> {
        Ok(Some(if self.is_at_arithmetic("((") {
            self.take(2);
            Part::Arithmetic(self.arithmetic()?)
        } else if self.eat("(") {
            Part::Command(self.commands_in_parentheses()?)
        } else if self.eat("{") {
            Part::Parameter(Rc::new(self.braced_parameter(in_quotes)?))
        } else if self.dialect.is_bash() && self.rest.starts_with('[') {
            Part::Arithmetic(self.key()?)
        } else if !in_quotes && self.dialect != Dialect::Dash && self.eat("'") {
            let mut text = String::new();
            while !self.eat("'") {
                let next = self.next_char()?;
                text.push(next);
                text.extend(if next == '\\' { Some(self.next_char()?) } else { None });
            }
            Part::Quoted(escapes::read(&text, Escapes::Quoted).0)
        } else if !in_quotes && self.dialect.is_bash() && self.eat("\"") {
            self.double_quoted()?
        } else {
            return Ok(self.plain_parameter().map(|parameter| Part::Parameter(Rc::new(parameter))));
        }))
    }

    fn commands_in_parentheses(&mut self) -> Parsed<Rc<List>> {
        let waiting = std::mem::take(&mut self.documents);
        let list = self.list(false)?;
        self.documents.splice(..0, waiting);
        self.expect(")").map(|()| Rc::new(list))
    }

    /// Two parentheses may also open two subshells. They open arithmetic if they close together.
    pub(super) fn is_at_arithmetic(&self, opener: &str) -> bool {
        let Some(inside) = self.rest.strip_prefix(opener) else { return false };
        let mut depth = 1;
        let end = inside.bytes().position(|byte| {
            depth += i64::from(byte == b'(') - i64::from(byte == b')');
            depth == 0
        });
        end.is_none_or(|end| inside[end + 1..].starts_with(')'))
    }

    pub(super) fn arithmetic(&mut self) -> Parsed<Word> {
        let word = self.expression_until(")")?;
        self.expect("))").map(|()| word)
    }

    /// Up to one of `ends` that stands outside all brackets.
    pub(super) fn expression_until(&mut self, ends: &str) -> Parsed<Word> {
        let mut word = Word::new();
        let mut depth = 0;
        loop {
            let next = self.peek().ok_or(SyntaxError::Malformed)?;
            if depth <= 0 && ends.contains(next) {
                return Ok(word);
            }
            depth += i64::from("([".contains(next)) - i64::from(")]".contains(next));
            self.piece(&mut word, false)?;
        }
    }
}
