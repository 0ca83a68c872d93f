//! `test`, `[` and `[[ ]]`.

use super::disk::Sight;
use super::limits::{REGEX_COST, with_stack};
use super::pattern::Style;
use super::posix_regex::PosixRegex;
use super::state::Status;
use super::step::Step;
use super::syntax::{Condition, Dialect, Word};
use super::text::{are_equal, is_empty, is_known, is_spread};
use super::variables::Value;
use crate::rootfs::{Kind, User};

const NUMERIC: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];
const OTHER_BINARY: [&str; 8] = ["=", "==", "!=", "<", ">", "-nt", "-ot", "-ef"];
const WORD_LIMIT: usize = 64;

/// Whether it holds. `None` is an error, such as a word where a number should be.
type Tested = Option<bool>;

fn is_binary(word: &str) -> bool {
    NUMERIC.contains(&word) || OTHER_BINARY.contains(&word)
}

fn is_unary(word: &str) -> bool {
    matches!(word.as_bytes(), [b'-', letter] if b"bcdefghknprstuvwxzGLOS".contains(letter))
}

impl Step<'_, '_> {
    pub fn test(&mut self, words: &[String]) -> Status {
        if words.len() > WORD_LIMIT || words.iter().any(|word| is_spread(word)) {
            return Status::Unknown;
        }
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        self.test_words(&words).map_or(Status::Code(2), Status::from)
    }

    /// Up to four words, their number says what they are.
    fn test_words(&mut self, words: &[&str]) -> Tested {
        match *words {
            [] => Some(false),
            [word] => self.unary("-n", word),
            [left, operator, right] if is_binary(operator) => self.binary(left, operator, right),
            [left, "-a", right] if self.state.is_bash() => Some(self.unary("-n", left)? & self.unary("-n", right)?),
            [left, "-o", right] if self.state.is_bash() => Some(self.unary("-n", left)? | self.unary("-n", right)?),
            ["!", ref rest @ ..] if rest.len() < 4 => self.test_words(rest).map(|holds| !holds),
            [operator, operand] if is_unary(operator) => self.unary(operator, operand),
            _ => {
                let mut rest = words;
                self.alternatives(&mut rest).filter(|_| rest.is_empty())
            }
        }
    }

    fn alternatives(&mut self, rest: &mut &[&str]) -> Tested {
        let mut any = false;
        let mut all = true;
        loop {
            all &= self.term(rest)?;
            match rest.first() {
                Some(&"-a") => {}
                Some(&"-o") => any |= std::mem::replace(&mut all, true),
                _ => return Some(any || all),
            }
            *rest = &rest[1..];
        }
    }

    fn term(&mut self, rest: &mut &[&str]) -> Tested {
        let (holds, length) = match **rest {
            ["!", _, ..] => {
                *rest = &rest[1..];
                (!self.term(rest)?, 0)
            }
            ["(", _, ..] => {
                *rest = &rest[1..];
                (self.alternatives(rest).filter(|_| rest.first() == Some(&")"))?, 1)
            }
            [left, operator, right, ..] if is_binary(operator) => (self.binary(left, operator, right)?, 3),
            [operator, operand, ..] if is_unary(operator) => (self.unary(operator, operand)?, 2),
            [word, ..] => (self.unary("-n", word)?, 1),
            [] => return None,
        };
        *rest = &rest[length..];
        Some(holds)
    }

    fn unary(&mut self, operator: &str, operand: &str) -> Tested {
        let answer = match operator {
            "-z" => is_empty(operand),
            "-n" => is_empty(operand).map(|is_empty| !is_empty),
            "-v" if !self.state.is_bash() => return None,
            "-v" => Some(self.value(operand))
                .filter(|value| *value != Value::Anything)
                .map(|value| value.scalar().is_some()),
            "-o" => Some(self.state.has_option(operand)),
            // A job has no terminal.
            "-t" => Some(false),
            _ => return Some(self.test_file(operator, operand)),
        };
        Some(self.decide(answer))
    }

    pub fn test_file(&mut self, operator: &str, file: &str) -> bool {
        let is_link_test = ["-L", "-h"].contains(&operator);
        let node = match if is_link_test { self.look_at_link(file) } else { self.look(file) } {
            _ if file == "/dev/null" => return ["-e", "-a", "-c", "-r", "-w"].contains(&operator),
            Sight::There(found) => found.node,
            Sight::Absent => return false,
            Sight::Unknown => return self.decide_about(operator, &self.state.absolute(file)),
        };
        let user = &self.state.process.user;
        let answer = match operator {
            "-e" | "-a" => Some(true),
            "-f" => Some(node.kind == Kind::File),
            "-d" => Some(node.kind == Kind::Folder),
            "-L" | "-h" => Some(matches!(node.kind, Kind::Symlink(_))),
            "-r" => Some(user.may(User::READ, node.owner)),
            "-w" => Some(user.may(User::WRITE, node.owner) && !self.shell.mounted.scenario.place.runtime.is_read_only),
            "-x" => {
                Some(user.may(User::SEARCH, node.owner) && (node.kind == Kind::Folder || node.owner.mode & 0o111 != 0))
            }
            // A file that the scripts wrote unknown text to, or that stands in for the host's, has no true size.
            "-s" if node.kind == Kind::File => Some(node.size > 0).filter(|_| node.inode != 0 && !file.contains(".so")),
            "-s" => Some(true),
            "-O" => Some(node.owner.uid == user.uid),
            "-b" | "-c" | "-p" | "-S" => (node.kind != Kind::Special).then_some(false),
            _ => None,
        };
        self.decide(answer)
    }

    fn binary(&mut self, left: &str, operator: &str, right: &str) -> Tested {
        let is_decidable = is_known(left) && is_known(right);
        let answer = match operator {
            "==" if self.state.process.dialect == Dialect::Dash => return None,
            "=" | "==" => are_equal(left, right),
            "!=" => are_equal(left, right).map(|is_equal| !is_equal),
            "<" => is_decidable.then(|| left < right),
            ">" => is_decidable.then(|| left > right),
            "-ef" => match (self.look(left), self.look(right)) {
                (Sight::There(a), Sight::There(b)) => {
                    Some(a.path == b.path || a.node.inode == b.node.inode && a.node.inode != 0)
                }
                (Sight::Absent, _) | (_, Sight::Absent) => Some(false),
                _ => None,
            },
            _ if is_decidable && NUMERIC.contains(&operator) => {
                Some(compare(left.trim().parse().ok()?, operator, right.trim().parse().ok()?))
            }
            _ => None,
        };
        Some(self.decide(answer))
    }

    pub fn condition(&mut self, condition: &Condition) -> bool {
        with_stack(|| match condition {
            Condition::Any(any) => any.iter().any(|inner| self.condition(inner)),
            Condition::All(all) => all.iter().all(|inner| self.condition(inner)),
            Condition::Not(inner) => !self.condition(inner),
            Condition::Unary(operator, word) => {
                let operand = self.text(word);
                self.unary(operator, &operand) == Some(true)
            }
            Condition::Binary(left, operator, right) => {
                let left = self.text(left);
                let answer = self.comparison(&left, operator, right);
                self.decide(answer)
            }
        })
    }

    fn comparison(&mut self, left: &str, operator: &str, right: &Word) -> Option<bool> {
        match operator {
            "=" | "==" | "!=" => {
                let style = Style { has_groups: self.state.is_bash(), ..self.state.pattern_style() };
                self.matches(left, right, style).map(|matches| matches == (operator != "!="))
            }
            "=~" => self.matches_regex(left, right),
            _ => {
                let right = self.text(right);
                if !NUMERIC.contains(&operator) || !self.state.is_bash() {
                    return Some(self.binary(left, operator, &right) == Some(true));
                }
                let Some((left, right)) = self.try_number(left).zip(self.try_number(&right)) else {
                    return Some(false);
                };
                Some(compare(left?, operator, right?))
            }
        }
    }

    fn matches_regex(&mut self, text: &str, word: &Word) -> Option<bool> {
        let written = self.written(word);
        let is_affordable = is_known(text) && self.shell.affords(REGEX_COST + written.len());
        let regex =
            is_affordable.then(|| PosixRegex::new(&written, true, self.state.has_option("nocasematch"))).flatten();
        let groups = regex.as_ref().and_then(|regex| regex.matches(text)).map(|matches| {
            let groups = matches.first().into_iter().flat_map(|first| first.iter());
            Value::array(groups.map(|group| group.map_or("", |it| it.as_str()).to_owned()))
        });
        self.store("BASH_REMATCH", groups.unwrap_or(Value::Anything));
        regex.map(|regex| regex.is_match(text))
    }
}

fn compare(left: i64, operator: &str, right: i64) -> bool {
    match operator {
        "-eq" => left == right,
        "-ne" => left != right,
        "-lt" => left < right,
        "-le" => left <= right,
        "-gt" => left > right,
        _ => left >= right,
    }
}
