//! Quoting a log's lines as evidence.

use crate::log::{Group, Log};
use crate::policy::evidence::Evidence;

const SHOWN: usize = 5;

pub fn quoted(log: &Log, clues: Vec<Group>) -> Vec<Evidence> {
    clues.iter().take(SHOWN).map(|clue| Evidence::line(format!("{}: {}", log.who(&clue.ranks), clue.value))).collect()
}
