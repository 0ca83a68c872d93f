//! `$((…))`. A number that is not known is `None`.

use super::limits::with_stack;
use super::step::Step;
use super::syntax::{Part, Word};
use super::text::{is_known, is_mark, unknown};
use super::variables::Value;

const DEPTH_LIMIT: usize = 64;
/// Loosest first. Of two that start alike, the longer is tried first.
const LEVELS: [&[&str]; 11] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<=", ">=", "<", ">"],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
    &["**"],
];
const ASSIGNING: [&str; 11] = ["<<=", ">>=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "="];

type Number = Option<i64>;

/// The expression is malformed, or divides by zero.
struct Refused;

struct Calculation<'c, 's, 'a> {
    step: &'c mut Step<'s, 'a>,
    rest: &'c str,
    depth: usize,
    /// Off in the arm of `&&`, `||` or `?:` that is not taken.
    is_live: bool,
}

impl Step<'_, '_> {
    pub fn calculated(&mut self, word: &Word) -> Number {
        let text = self.text(&vec![Part::DoubleQuoted(word.clone())]);
        self.number(&text)
    }

    pub fn number(&mut self, text: &str) -> Number {
        self.try_number(text).unwrap_or_else(|| {
            self.abandon();
            None
        })
    }

    /// `None` for an error, which does not end a line when it is in `((…))` or `let`.
    pub fn try_number(&mut self, text: &str) -> Option<Number> {
        calculate(self, text, 0).ok()
    }
}

fn calculate(step: &mut Step, text: &str, depth: usize) -> Result<Number, Refused> {
    if text.trim().is_empty() || !step.shell.spend(1 + text.len() / 32) {
        return Ok(Some(0).filter(|_| text.trim().is_empty()));
    }
    let mut calculation = Calculation { step, rest: text, depth, is_live: true };
    match calculation.sequence() {
        Ok(number) if calculation.rest.trim().is_empty() => Ok(number),
        _ if !is_known(text) => Ok(None),
        _ => Err(Refused),
    }
}

impl<'c> Calculation<'c, '_, '_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn sequence(&mut self) -> Result<Number, Refused> {
        let mut last = self.deeper(Self::assignment)?;
        while self.eat(",") {
            last = self.deeper(Self::assignment)?;
        }
        Ok(last)
    }

    fn deeper(&mut self, work: impl FnOnce(&mut Self) -> Result<Number, Refused>) -> Result<Number, Refused> {
        if self.depth > DEPTH_LIMIT {
            self.step.taint("calculates deeper than the limit");
            self.rest = "";
            return Ok(None);
        }
        self.depth += 1;
        let result = with_stack(|| work(self));
        self.depth -= 1;
        result
    }

    fn only_if(
        &mut self,
        is_taken: bool,
        work: impl FnOnce(&mut Self) -> Result<Number, Refused>,
    ) -> Result<Number, Refused> {
        let was_live = self.is_live;
        self.is_live &= is_taken;
        let result = self.deeper(work);
        self.is_live = was_live;
        result
    }

    fn token(&mut self) -> &'c str {
        self.rest = self.rest.trim_start();
        let is_inside = |c: char| c.is_ascii_alphanumeric() || "_#".contains(c) || is_mark(c);
        let (token, rest) = self.rest.split_at(self.rest.find(|c| !is_inside(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        token
    }

    fn assignment(&mut self) -> Result<Number, Refused> {
        let start = self.rest;
        let name = self.token();
        let is_comparison = self.rest.trim_start().starts_with("==");
        if let Some(operator) = ASSIGNING.into_iter().find(|it| !name.is_empty() && !is_comparison && self.eat(it)) {
            let mut number = self.deeper(Self::assignment)?;
            if operator != "=" {
                let old = self.variable(name)?;
                number = self.apply(operator.trim_end_matches('='), old, number)?;
            }
            self.assign(name, number);
            return Ok(number);
        }
        self.rest = start;
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let holds = self.holds(condition);
        let first = self.only_if(holds, Self::sequence)?;
        self.eat(":").then_some(()).ok_or(Refused)?;
        let second = self.only_if(!holds, Self::assignment)?;
        Ok(if holds { first } else { second })
    }

    fn holds(&mut self, number: Number) -> bool {
        self.is_live && self.step.decide(number.map(|number| number != 0))
    }

    fn operator(&mut self, level: usize) -> Option<&'static str> {
        let rest = self.rest.trim_start();
        let all = LEVELS.iter().flat_map(|operators| operators.iter());
        let longest = all.filter(|operator| rest.starts_with(**operator)).max_by_key(|operator| operator.len())?;
        (LEVELS[level].contains(longest) && self.eat(longest)).then_some(longest)
    }

    fn binary(&mut self, level: usize) -> Result<Number, Refused> {
        if level == LEVELS.len() {
            return self.unary();
        }
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = self.operator(level) {
            left = match operator {
                "&&" | "||" => {
                    let is_settled = self.holds(left) == (operator == "||");
                    let right = self.only_if(!is_settled, |it| it.binary(level + 1))?;
                    if is_settled { Some((operator == "||").into()) } else { right.map(|right| (right != 0).into()) }
                }
                "**" if !self.step.state.is_bash() => return Err(Refused),
                _ => {
                    let right =
                        if operator == "**" { self.deeper(|it| it.binary(level))? } else { self.binary(level + 1)? };
                    self.apply(operator, left, right)?
                }
            };
        }
        Ok(left)
    }

    fn apply(&self, operator: &str, left: Number, right: Number) -> Result<Number, Refused> {
        let Some((a, b)) = left.zip(right).filter(|_| self.is_live) else { return Ok(None) };
        Ok(Some(match operator {
            "/" | "%" if b == 0 => return Err(Refused),
            "+" => a.wrapping_add(b),
            "-" => a.wrapping_sub(b),
            "*" => a.wrapping_mul(b),
            "/" => a.wrapping_div(b),
            "%" => a.wrapping_rem(b),
            "**" => a.wrapping_pow(b.try_into().map_err(|_| Refused)?),
            "<<" => a.wrapping_shl(b as u32),
            ">>" => a.wrapping_shr(b as u32),
            "&" => a & b,
            "|" => a | b,
            "^" => a ^ b,
            "==" => (a == b).into(),
            "!=" => (a != b).into(),
            "<=" => (a <= b).into(),
            ">=" => (a >= b).into(),
            "<" => (a < b).into(),
            _ => (a > b).into(),
        }))
    }

    /// `++` or `--`, which only bash has.
    fn increment(&mut self) -> Option<i64> {
        let is_bash = self.step.state.is_bash();
        [("++", 1), ("--", -1)].into_iter().find(|(token, _)| is_bash && self.eat(token)).map(|(_, by)| by)
    }

    fn unary(&mut self) -> Result<Number, Refused> {
        let start = self.rest;
        if let Some(by) = self.increment() {
            let name = self.token();
            if name.starts_with(|c: char| !c.is_ascii_digit()) {
                let number = self.variable(name)?.map(|old| old.wrapping_add(by));
                self.assign(name, number);
                return Ok(number);
            }
            self.rest = start;
        }
        if let Some(sign) = ["!", "~", "-", "+"].into_iter().find(|sign| self.eat(sign)) {
            return Ok(self.deeper(Self::unary)?.map(|number| match sign {
                "!" => (number == 0).into(),
                "~" => !number,
                "-" => number.wrapping_neg(),
                _ => number,
            }));
        } else if self.eat("(") {
            let inner = self.sequence()?;
            return self.eat(")").then_some(inner).ok_or(Refused);
        }
        self.operand()
    }

    fn operand(&mut self) -> Result<Number, Refused> {
        let token = self.token();
        if !is_known(token) {
            return Ok(None);
        } else if token.starts_with(|c: char| c.is_ascii_digit()) || token.is_empty() {
            return literal(token, self.step.state.is_bash()).map(Some).ok_or(Refused);
        } else if self.step.state.is_bash() && self.eat("[") {
            return self.item(token);
        }
        let number = self.variable(token)?;
        if let Some(by) = self.increment() {
            self.assign(token, number.map(|old| old.wrapping_add(by)));
        }
        Ok(number)
    }

    fn item(&mut self, array: &str) -> Result<Number, Refused> {
        let index = self.sequence()?;
        self.eat("]").then_some(()).ok_or(Refused)?;
        let is_comparison = self.rest.trim_start().starts_with("==");
        if self.increment().is_some() || !is_comparison && ASSIGNING.iter().any(|operator| self.eat(operator)) {
            self.rest = "";
            self.step.store(array, Value::Anything);
        }
        match (self.step.value(array), index) {
            (Value::Array(items), Some(index @ 0..)) => self.of_text(items.get(&index).map_or("", String::as_str)),
            _ => Ok(None),
        }
    }

    fn variable(&mut self, name: &str) -> Result<Number, Refused> {
        if !self.is_live {
            return Ok(None);
        } else if self.step.state.is_bash()
            && self.step.state.has_option("nounset")
            && self.step.value(name) == Value::Unset
        {
            self.step.die();
        }
        let text = self.step.text_of(name);
        self.of_text(&text)
    }

    /// bash takes a variable's text for an expression. dash wants a number.
    fn of_text(&mut self, text: &str) -> Result<Number, Refused> {
        let digits = text.trim().trim_start_matches(['-', '+']);
        if !self.step.state.is_bash() && is_known(text) && !text.is_empty() && literal(digits, false).is_none() {
            return Err(Refused);
        }
        calculate(self.step, text, self.depth + 1)
    }

    fn assign(&mut self, name: &str, number: Number) {
        if self.is_live {
            self.step.set(name, &number.map_or_else(unknown, |number| number.to_string()));
        }
    }
}

fn literal(token: &str, has_bases: bool) -> Option<i64> {
    let (digits, radix) = match token.split_once('#') {
        Some((base, digits)) => (digits, base.parse().ok().filter(|base| has_bases && (2..=36).contains(base))?),
        None => match token.strip_prefix("0x").or(token.strip_prefix("0X")) {
            Some(digits) => (digits, 16),
            None => (token, if token.starts_with('0') { 8 } else { 10 }),
        },
    };
    u64::from_str_radix(digits, radix).ok().map(|number| number as i64)
}
