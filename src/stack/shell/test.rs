//! `test`, `[` and `[[`. `None` is an answer that the image cannot give.

use brush_parser::ast::{BinaryPredicate, ExtendedTestExpr, TestExpr, UnaryPredicate};

use super::state::State;
use super::{DEPTH_LIMIT, Shell, parse};
use crate::base::text::UNKNOWN;
use crate::rootfs::Kind;

pub fn either(a: Option<bool>, b: Option<bool>) -> Option<bool> {
    if a == Some(true) || b == Some(true) { Some(true) } else { a.and(b) }
}

fn not(answer: Option<bool>) -> Option<bool> {
    answer.map(|holds| !holds)
}

fn both(a: Option<bool>, b: Option<bool>) -> Option<bool> {
    not(either(not(a), not(b)))
}

fn is_filled(text: &str) -> Option<bool> {
    if text.chars().any(|c| c != UNKNOWN) { Some(true) } else { text.is_empty().then_some(false) }
}

impl Shell<'_> {
    pub(super) fn test(&self, state: &State, words: &[String]) -> Option<bool> {
        self.plain_test(state, &parse::test(words)?)
    }

    fn plain_test(&self, state: &State, test: &TestExpr) -> Option<bool> {
        match test {
            TestExpr::False => Some(false),
            TestExpr::Literal(text) => is_filled(text),
            TestExpr::And(a, b) => both(self.plain_test(state, a), self.plain_test(state, b)),
            TestExpr::Or(a, b) => either(self.plain_test(state, a), self.plain_test(state, b)),
            TestExpr::Not(inner) => not(self.plain_test(state, inner)),
            TestExpr::Parenthesized(inner) => self.plain_test(state, inner),
            TestExpr::UnaryTest(predicate, operand) => self.unary(state, predicate, operand),
            TestExpr::BinaryTest(predicate, a, b) => binary(predicate, a, b),
        }
    }

    pub(super) fn extended_test(&mut self, state: &mut State, test: &ExtendedTestExpr, depth: usize) -> Option<bool> {
        let mut inner = |test| if depth < DEPTH_LIMIT { self.extended_test(state, test, depth + 1) } else { None };
        match test {
            ExtendedTestExpr::And(a, b) => both(inner(a), inner(b)),
            ExtendedTestExpr::Or(a, b) => either(inner(a), inner(b)),
            ExtendedTestExpr::Not(test) => not(inner(test)),
            ExtendedTestExpr::Parenthesized(test) => inner(test),
            ExtendedTestExpr::UnaryTest(predicate, operand) => {
                let operand = self.text(state, &operand.value);
                self.unary(state, predicate, &operand)
            }
            ExtendedTestExpr::BinaryTest(predicate, a, b) => {
                let a = self.text(state, &a.value);
                match predicate {
                    BinaryPredicate::StringExactlyMatchesPattern => self.matches(state, &a, &b.value),
                    BinaryPredicate::StringDoesNotExactlyMatchPattern => not(self.matches(state, &a, &b.value)),
                    _ => binary(predicate, &a, &self.text(state, &b.value)),
                }
            }
        }
    }

    fn unary(&self, state: &State, predicate: &UnaryPredicate, operand: &str) -> Option<bool> {
        use UnaryPredicate::*;
        let (files, file) = (self.site.files(), state.absolute(operand));
        match predicate {
            StringHasZeroLength => return not(is_filled(operand)),
            StringHasNonZeroLength => return is_filled(operand),
            ShellVariableIsSetAndAssigned => {
                return state.get(operand).map_or(Some(false), |value| (value != UNKNOWN.to_string()).then_some(true));
            }
            FdIsOpenTerminal => return Some(false),
            _ if file.contains(UNKNOWN) || self.site.is_host_path(&file) && !files.exists(&file) => return None,
            _ => {}
        }
        let Ok(found) = (if matches!(predicate, FileExistsAndIsSymlink) {
            files.resolve_link(&file)
        } else {
            files.resolve(&file)
        }) else {
            return Some(false);
        };
        match predicate {
            FileExists => Some(true),
            FileExistsAndIsDir => Some(found.node.kind == Kind::Folder),
            FileExistsAndIsRegularFile => Some(found.node.kind == Kind::File),
            FileExistsAndIsSymlink => Some(matches!(found.node.kind, Kind::Symlink(_))),
            FileExistsAndIsReadable => Some(files.open(&file).is_ok()),
            FileExistsAndIsExecutable => Some(found.node.owner.mode & 0o111 != 0),
            FileExistsAndIsNotZeroLength => Some(found.node.size > 0),
            _ => None,
        }
    }
}

fn binary(predicate: &BinaryPredicate, a: &str, b: &str) -> Option<bool> {
    use BinaryPredicate::*;
    if a.contains(UNKNOWN) || b.contains(UNKNOWN) {
        return None;
    }
    let order = || Some(a.trim().parse::<i64>().ok()?.cmp(&b.trim().parse().ok()?));
    Some(match predicate {
        StringExactlyMatchesString | StringExactlyMatchesPattern => a == b,
        StringDoesNotExactlyMatchString | StringDoesNotExactlyMatchPattern => a != b,
        StringContainsSubstring => a.contains(b),
        StringMatchesRegex => regex::Regex::new(b).ok()?.is_match(a),
        ArithmeticEqualTo => order()?.is_eq(),
        ArithmeticNotEqualTo => order()?.is_ne(),
        ArithmeticLessThan => order()?.is_lt(),
        ArithmeticLessThanOrEqualTo => order()?.is_le(),
        ArithmeticGreaterThan => order()?.is_gt(),
        ArithmeticGreaterThanOrEqualTo => order()?.is_ge(),
        _ => return None,
    })
}
