//! Text of which parts are not known.

use crate::base::text::UNKNOWN;

/// Unknown text that was not quoted. A field that holds it stands for any number of fields.
pub const SPREAD: char = '\u{f8fe}';
/// The command that the user will give the container. It is spread too, and running it starts the job.
pub const USERS_COMMAND: char = '\u{f8fd}';

pub fn is_mark(character: char) -> bool {
    [UNKNOWN, SPREAD, USERS_COMMAND].contains(&character)
}

pub fn is_known(text: &str) -> bool {
    !text.contains(is_mark)
}

pub fn is_spread(field: &str) -> bool {
    field.contains([SPREAD, USERS_COMMAND])
}

pub fn unknown() -> String {
    UNKNOWN.into()
}

/// As one value, whatever number of fields it stood for.
pub fn flat(text: &str) -> String {
    text.replace(SPREAD, UNKNOWN.encode_utf8(&mut [0; 4]))
}

/// With no mark but the one that the rest of imglint knows.
pub fn outside(text: &str) -> String {
    text.replace(is_mark, UNKNOWN.encode_utf8(&mut [0; 4]))
}

/// `None` when only its unknown parts could tell.
pub fn is_empty(text: &str) -> Option<bool> {
    (text.is_empty() || !text.chars().all(is_mark)).then_some(text.is_empty())
}

fn known_start(text: &str) -> &str {
    text.split(is_mark).next().unwrap_or_default()
}

fn known_end(text: &str) -> &str {
    text.rsplit(is_mark).next().unwrap_or_default()
}

pub fn are_equal(a: &str, b: &str) -> Option<bool> {
    if is_known(a) && is_known(b) {
        return Some(a == b);
    }
    let fits = |one: &str, other: &str| {
        let is_long_enough = !is_known(other) || one.chars().filter(|c| !is_mark(*c)).count() <= other.chars().count();
        let starts = known_start(one).bytes().zip(known_start(other).bytes()).all(|(a, b)| a == b);
        let ends = known_end(one).bytes().rev().zip(known_end(other).bytes().rev()).all(|(a, b)| a == b);
        is_long_enough && starts && ends
    };
    (!fits(a, b) || !fits(b, a)).then_some(false)
}

/// A text that stands for both: what they start and end with, and an unknown part between.
pub fn covering(a: &str, b: &str) -> String {
    if a == b {
        return a.to_owned();
    }
    let alike = |(a, b): (char, char)| (a == b).then_some(a.len_utf8());
    let start: usize = known_start(a).chars().zip(known_start(b).chars()).map_while(alike).sum();
    let ends = known_end(&a[start..]).chars().rev().zip(known_end(&b[start..]).chars().rev());
    let end: usize = ends.map_while(alike).sum();
    format!("{}{UNKNOWN}{}", &a[..start], &a[a.len() - end..])
}
