//! What stands inside `[[ ]]`.

use super::parser::{Parsed, Parser, SyntaxError};
use super::{Condition, literal};

impl Parser<'_> {
    pub(super) fn condition(&mut self) -> Parsed<Condition> {
        let before = self.needs_extglob;
        let condition = self.alternatives()?;
        self.needs_extglob = before;
        self.expect_keyword("]]").map(|()| condition)
    }

    fn alternatives(&mut self) -> Parsed<Condition> {
        let mut any = Vec::new();
        while any.is_empty() || self.eat("||") {
            let mut all = Vec::new();
            while all.is_empty() || self.eat("&&") {
                all.push(self.nested(Self::primary)?);
                self.skip_lines()?;
            }
            any.push(Condition::All(all));
        }
        Ok(Condition::Any(any))
    }

    fn is_at_operand(&mut self) -> bool {
        self.skip_blanks();
        self.is_at_word() && !self.is_at_keyword("]]")
    }

    fn primary(&mut self) -> Parsed<Condition> {
        self.skip_lines()?;
        if self.keyword("!") {
            return Ok(Condition::Not(Box::new(self.nested(Self::primary)?)));
        } else if self.eat("(") {
            let inner = self.alternatives()?;
            return self.expect(")").map(|()| inner);
        }
        let left = self.word()?;
        let is_unary = |flag: &&str| matches!(flag.as_bytes(), [b'-', letter] if letter.is_ascii_alphabetic());
        if let Some(flag) = literal(&left).filter(is_unary).filter(|_| self.is_at_operand()) {
            return Ok(Condition::Unary(flag.to_owned(), self.word()?));
        }
        let operator = if self.is_at_operand() {
            literal(&self.word()?).ok_or(SyntaxError::Malformed)?.to_owned()
        } else if self.rest.starts_with(['<', '>']) {
            self.take(1).to_owned()
        } else {
            return Ok(Condition::Unary("-n".into(), left));
        };
        self.skip_blanks();
        let right = if operator == "=~" { self.regular_expression()? } else { self.word()? };
        Ok(Condition::Binary(left, operator, right))
    }
}
