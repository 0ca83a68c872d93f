//! Lists, pipelines and commands.

use std::rc::Rc;

use super::parser::{Parsed, Parser, SyntaxError};
use super::{Argument, Arm, ArmEnd, Assigned, Assignment, Command, Item, Kind, List, Pipeline, Word, is_name, literal};

const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
const DECLARING: [&str; 5] = ["export", "declare", "typeset", "local", "readonly"];

impl Parser<'_> {
    pub(super) fn list(&mut self, ends_with_line: bool) -> Parsed<List> {
        let mut list = Vec::new();
        loop {
            if !ends_with_line {
                self.skip_lines()?;
            }
            self.skip_blanks();
            if self.peek().is_none_or(|next| "\n);".contains(next)) || CLOSERS.iter().any(|it| self.is_at_keyword(it)) {
                return Ok(list);
            }
            let mut item = Item { first: self.pipeline()?, rest: Vec::new(), in_background: false };
            while self.rest.starts_with("&&") || self.rest.starts_with("||") {
                let is_and = self.take(2) == "&&";
                self.skip_lines()?;
                item.rest.push((is_and, self.pipeline()?));
            }
            item.in_background = self.eat("&");
            let ends_arm = self.rest.starts_with(";;") || self.rest.starts_with(";&");
            let goes_on = item.in_background || !ends_arm && self.eat(";") || self.rest.starts_with('\n');
            list.push(item);
            if !goes_on {
                return Ok(list);
            }
        }
    }

    fn body(&mut self) -> Parsed<List> {
        Some(self.list(false)?).filter(|list| !list.is_empty()).ok_or(SyntaxError::Malformed)
    }

    fn body_until(&mut self, keyword: &str) -> Parsed<List> {
        let body = self.body()?;
        self.expect_keyword(keyword)?;
        Ok(body)
    }

    fn pipeline(&mut self) -> Parsed<Pipeline> {
        let mut pipeline = Pipeline { is_negated: false, commands: Vec::new() };
        loop {
            if self.keyword("!") {
                pipeline.is_negated = !pipeline.is_negated;
            } else if self.dialect.is_bash() && self.keyword("time") {
                self.keyword("-p");
            } else {
                break;
            }
        }
        loop {
            let mut command = self.nested(Self::command)?;
            self.skip_blanks();
            let goes_on = !self.rest.starts_with("||") && self.eat("|");
            if goes_on && self.dialect.is_bash() && self.eat("&") {
                command.redirects.extend(self.inner("2>&1").redirect()?);
            }
            pipeline.commands.push(command);
            if !goes_on {
                return Ok(pipeline);
            }
            self.skip_lines()?;
        }
    }

    fn command(&mut self) -> Parsed<Command> {
        self.skip_blanks();
        let line = self.line;
        let Some(kind) = self.compound()? else { return self.simple() };
        let mut redirects = Vec::new();
        while let Some(redirect) = self.redirect()? {
            redirects.push(redirect);
        }
        Ok(Command { kind, redirects, line })
    }

    fn compound(&mut self) -> Parsed<Option<Kind>> {
        Ok(Some(if self.dialect.is_bash() && self.is_at_arithmetic("((") {
            self.take(2);
            Kind::Arithmetic(self.arithmetic()?)
        } else if self.eat("(") {
            let list = self.body()?;
            self.expect(")")?;
            Kind::Subshell(list)
        } else if self.keyword("{") {
            Kind::Group(self.body_until("}")?)
        } else if self.keyword("if") {
            self.conditional()?
        } else if self.is_at_keyword("while") || self.is_at_keyword("until") {
            let goes_on_when = self.take(5) == "while";
            Kind::While { goes_on_when, condition: self.body_until("do")?, body: self.body_until("done")? }
        } else if self.keyword("for") {
            self.for_loop()?
        } else if self.dialect.is_bash() && self.keyword("select") {
            self.for_loop().map(|_| Kind::Menu)?
        } else if self.keyword("case") {
            self.case()?
        } else if self.has_extensions() && self.keyword("[[") {
            Kind::Test(self.condition()?)
        } else if self.has_extensions() && self.keyword("function") {
            self.skip_blanks();
            let name = literal(&self.word()?).ok_or(SyntaxError::Malformed)?.to_owned();
            self.empty_parentheses();
            self.function(name)?
        } else {
            return Ok(None);
        }))
    }

    fn conditional(&mut self) -> Parsed<Kind> {
        let mut branches = vec![(self.body_until("then")?, self.body()?)];
        while self.keyword("elif") {
            branches.push((self.body_until("then")?, self.body()?));
        }
        let otherwise = if self.keyword("else") { self.body()? } else { Vec::new() };
        self.expect_keyword("fi")?;
        Ok(Kind::If { branches, otherwise })
    }

    fn for_loop(&mut self) -> Parsed<Kind> {
        self.skip_blanks();
        if self.dialect.is_bash() && self.eat("((") {
            let start = self.expression_until(";")?;
            self.expect(";")?;
            let condition = self.expression_until(";")?;
            self.expect(";")?;
            return Ok(Kind::Counted { start, condition, step: self.arithmetic()?, body: self.loop_body()? });
        }
        let name = literal(&self.word()?).filter(|name| is_name(name)).ok_or(SyntaxError::Malformed)?.to_owned();
        self.skip_lines()?;
        let mut words = self.keyword("in").then(Vec::new);
        self.skip_blanks();
        while let Some(words) = words.as_mut().filter(|_| self.is_at_word()) {
            words.push(self.word()?);
            self.skip_blanks();
        }
        Ok(Kind::For { name, words, body: self.loop_body()? })
    }

    fn loop_body(&mut self) -> Parsed<List> {
        self.skip_blanks();
        self.eat(";");
        self.skip_lines()?;
        if self.dialect.is_bash() && self.keyword("{") {
            return self.body_until("}");
        }
        self.expect_keyword("do")?;
        self.body_until("done")
    }

    fn case(&mut self) -> Parsed<Kind> {
        self.skip_blanks();
        let subject = self.word()?;
        self.skip_lines()?;
        self.expect_keyword("in")?;
        let mut arms = Vec::new();
        loop {
            self.skip_lines()?;
            if self.keyword("esac") {
                return Ok(Kind::Case { subject, arms });
            }
            let line = self.line;
            let mut patterns = Vec::new();
            self.eat("(");
            while patterns.is_empty() || self.eat("|") {
                self.skip_blanks();
                patterns.push(self.word()?);
                self.skip_blanks();
            }
            self.expect(")")?;
            let body = self.list(false)?;
            let end = if self.dialect.is_bash() && self.eat(";;&") {
                ArmEnd::TestNext
            } else if self.dialect.is_bash() && self.eat(";&") {
                ArmEnd::FallThrough
            } else if self.eat(";;") || self.is_at_keyword("esac") {
                ArmEnd::Done
            } else {
                return Err(SyntaxError::Malformed);
            };
            arms.push(Arm { patterns, body, end, line });
        }
    }

    fn empty_parentheses(&mut self) -> bool {
        self.skip_blanks();
        let inside = self.rest.strip_prefix('(').map(|rest| rest.trim_start_matches([' ', '\t']));
        let after = inside.and_then(|rest| rest.strip_prefix(')'));
        after.map(|after| self.take(self.rest.len() - after.len())).is_some()
    }

    fn function(&mut self, name: String) -> Parsed<Kind> {
        self.skip_lines()?;
        let start = self.rest;
        let body = Rc::new(self.nested(Self::command)?);
        Ok(Kind::Function { name, body, text: start[..start.len() - self.rest.len()].into() })
    }

    fn simple(&mut self) -> Parsed<Command> {
        let line = self.line;
        let mut assignments = Vec::new();
        let mut arguments: Vec<Argument> = Vec::new();
        let mut redirects = Vec::new();
        let mut declares = false;
        loop {
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
            } else if !self.is_at_word() {
                break;
            } else if let Some(assignment) = if arguments.is_empty() || declares { self.assignment()? } else { None } {
                if declares { arguments.push(Argument::Assignment(assignment)) } else { assignments.push(assignment) }
            } else {
                let word = self.word()?;
                if let Some(name) = literal(&word).filter(|_| arguments.is_empty()) {
                    if assignments.is_empty() && redirects.is_empty() && self.empty_parentheses() {
                        let is_allowed = self.has_extensions() || is_name(name);
                        let name = is_allowed.then(|| name.to_owned()).ok_or(SyntaxError::Malformed)?;
                        return Ok(Command { kind: self.function(name)?, redirects, line });
                    }
                    declares = DECLARING.contains(&name);
                }
                arguments.push(Argument::Word(word));
            }
        }
        if assignments.is_empty() && arguments.is_empty() && redirects.is_empty() {
            return Err(SyntaxError::Malformed);
        }
        Ok(Command { kind: Kind::Simple { assignments, arguments }, redirects, line })
    }

    fn assignment(&mut self) -> Parsed<Option<Assignment>> {
        let length = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(self.rest.len());
        let (name, after) = self.rest.split_at(length);
        let has_index = self.dialect.is_bash() && is_key(after);
        let appends = self.dialect.is_bash() && after.starts_with("+=");
        if !is_name(name) || !(has_index || appends || after.starts_with('=')) {
            return Ok(None);
        }
        self.take(length);
        let index = has_index.then(|| self.key()).transpose()?;
        let appends = self.eat("+");
        self.expect("=")?;
        let value = if self.dialect.is_bash() && self.eat("(") {
            Assigned::Array(self.items()?)
        } else {
            Assigned::Scalar(self.word_or_nothing()?)
        };
        Ok(Some(Assignment { name: name.to_owned(), index, appends, value }))
    }

    pub(super) fn key(&mut self) -> Parsed<Word> {
        self.expect("[")?;
        let key = self.expression_until("]")?;
        self.expect("]").map(|()| key)
    }

    fn items(&mut self) -> Parsed<Vec<(Option<Word>, Word)>> {
        let mut items = Vec::new();
        loop {
            self.skip_lines()?;
            if self.eat(")") {
                return Ok(items);
            } else if is_key(self.rest) {
                let key = self.key()?;
                self.expect("=")?;
                items.push((Some(key), self.word_or_nothing()?));
            } else {
                items.push((None, self.word()?));
            }
        }
    }
}

/// Whether the text starts with `[…]=` or `[…]+=`.
fn is_key(text: &str) -> bool {
    const LONGEST: usize = 256;
    let mut depth = 0;
    let closes = |byte: u8| {
        depth += i32::from(byte == b'[') - i32::from(byte == b']');
        depth <= 0
    };
    let end = text.bytes().take(LONGEST).take_while(|byte| *byte != b'\n').position(closes);
    text.starts_with('[')
        && end.is_some_and(|end| text[end + 1..].starts_with('=') || text[end + 1..].starts_with("+="))
}
