//! `$name`, and all that may stand in `${…}`.

use super::parser::{Parsed, Parser, SyntaxError};
use super::{Index, Operation, Parameter, Part, Word};

const SPECIAL: &str = "@*#?-$!";

impl<'a> Parser<'a> {
    pub(super) fn plain_parameter(&mut self) -> Option<Parameter> {
        let name = if self.peek()?.is_ascii_digit() { self.take(1) } else { self.name()? };
        Some(Parameter { name: name.to_owned(), index: None, is_indirect: false, operation: Operation::Value })
    }

    fn name(&mut self) -> Option<&'a str> {
        Some(match self.peek()? {
            first if SPECIAL.contains(first) => self.take(1),
            first if first.is_ascii_digit() => self.take_while(|c| c.is_ascii_digit()),
            first if first.is_ascii_alphabetic() || first == '_' => {
                self.take_while(|c| c.is_ascii_alphanumeric() || c == '_')
            }
            _ => return None,
        })
    }

    /// After its `${`.
    pub(super) fn braced_parameter(&mut self, in_quotes: bool) -> Parsed<Parameter> {
        let starts_name = |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphanumeric() || "_@*#".contains(c));
        let is_length = self.rest.strip_prefix('#').is_some_and(starts_name) && self.eat("#");
        let is_indirect =
            self.dialect.is_bash() && self.rest.strip_prefix('!').is_some_and(starts_name) && self.eat("!");
        let name = self.name().unwrap_or_default().to_owned();
        let index = match self.dialect.is_bash() && self.rest.starts_with('[') {
            true if self.eat("[@]") => Some(Index::All { joined: false }),
            true if self.eat("[*]") => Some(Index::All { joined: true }),
            true => Some(Index::One(self.key()?)),
            false => None,
        };
        let operation = match (self.operation(in_quotes)?, is_length) {
            _ if name.is_empty() => Operation::Malformed,
            (Operation::Value, true) => Operation::Length,
            (_, true) => Operation::Malformed,
            (Operation::Value, _) if is_indirect && matches!(index, Some(Index::All { .. })) => Operation::Keys,
            (Operation::Names, _) if !is_indirect => Operation::Malformed,
            (operation, _) => operation,
        };
        self.expect("}")?;
        let is_indirect = is_indirect && !matches!(operation, Operation::Keys | Operation::Names);
        Ok(Parameter { name, index, is_indirect, operation })
    }

    fn operation(&mut self, in_quotes: bool) -> Parsed<Operation> {
        let has_colon = self.rest.starts_with(':');
        let sign = self.rest[usize::from(has_colon)..].chars().next().ok_or(SyntaxError::Malformed)?;
        if "-=?+".contains(sign) {
            self.take(1 + usize::from(has_colon));
            return Ok(Operation::Default { sign, has_colon, word: self.operand("}", in_quotes)? });
        }
        Ok(match self.peek().unwrap_or_default() {
            '}' => Operation::Value,
            '#' | '%' => {
                let sign = self.take(1);
                Operation::Trim { from_end: sign == "%", longest: self.eat(sign), pattern: self.operand("}", false)? }
            }
            '/' if self.has_extensions() => self.replacement()?,
            ':' if self.has_extensions() => {
                self.take(1);
                let offset = self.expression_until(":}")?;
                Operation::Slice { offset, length: self.eat(":").then(|| self.expression_until("}")).transpose()? }
            }
            '^' | ',' if self.dialect.is_bash() => {
                let sign = self.take(1);
                let case = Operation::Case { upper: sign == "^", all: self.eat(sign) };
                if self.operand("}", false)?.is_empty() { case } else { Operation::Unfollowed }
            }
            '@' | '*' if self.dialect.is_bash() => match self.take_while(|c| c != '}') {
                "@" | "*" => Operation::Names,
                "@Q" => Operation::Quote,
                "@U" => Operation::Case { upper: true, all: true },
                "@L" => Operation::Case { upper: false, all: true },
                _ => Operation::Unfollowed,
            },
            _ => self.operand("}", in_quotes).map(|_| Operation::Malformed)?,
        })
    }

    fn replacement(&mut self) -> Parsed<Operation> {
        self.take(1);
        let anchor = self.rest.starts_with(['/', '#', '%']).then(|| self.next_char()).transpose()?;
        // After `//`, a slash is the pattern's own.
        let mut pattern = Word::from_iter((anchor == Some('/') && self.eat("/")).then(|| Part::Bare("/".into())));
        pattern.extend(self.operand("/}", false)?);
        let with = if self.eat("/") { self.operand("}", false)? } else { Word::new() };
        Ok(Operation::Replace { anchor, pattern, with })
    }

    fn operand(&mut self, ends: &str, in_quotes: bool) -> Parsed<Word> {
        let mut word = Word::new();
        while !self.peek().is_some_and(|next| ends.contains(next)) {
            if self.eat("\\}") {
                word.push(Part::Quoted("}".into()));
            } else {
                self.piece(&mut word, in_quotes)?;
            }
        }
        Ok(word)
    }
}
