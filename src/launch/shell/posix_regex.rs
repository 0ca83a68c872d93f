//! POSIX regular expressions, for `=~`, grep and sed, on top of the `regex` crate.

use regex::{Captures, Regex, RegexBuilder};

use super::pattern::Written;
use super::text::is_mark;

const SIZE_LIMIT: usize = 256 << 10;
const AMBIGUOUS_TEXT_LIMIT: usize = 1024;

pub struct PosixRegex {
    regex: Regex,
    /// The same, anchored at both ends. It is there when POSIX's longest match may not be the crate's first.
    whole: Option<Regex>,
}

impl PosixRegex {
    /// `None` for what the crate lacks, such as a back-reference.
    pub fn new(written: &[Written], is_extended: bool, ignores_case: bool) -> Option<Self> {
        let text = translate(written, is_extended)?;
        let build = |text: &str| {
            let mut builder = RegexBuilder::new(text);
            builder.case_insensitive(ignores_case).dot_matches_new_line(true).size_limit(SIZE_LIMIT).build().ok()
        };
        let is_ambiguous = ["|", ")?", ")*", ")+", "){"].iter().any(|sign| text.contains(sign));
        let whole = if is_ambiguous { Some(build(&format!("^(?:{text})$"))?) } else { None };
        Some(Self { regex: build(&text)?, whole })
    }

    pub fn of(text: &str, is_extended: bool, ignores_case: bool) -> Option<Self> {
        Self::new(&text.chars().map(|c| (c, false)).collect::<Vec<_>>(), is_extended, ignores_case)
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    /// `None` when POSIX may find other matches.
    pub fn matches<'t>(&self, text: &'t str) -> Option<Vec<Captures<'t>>> {
        let is_longest = |found: &Captures| {
            let found = found.get_match();
            let mut longer = (found.end() + 1..=text.len()).filter_map(|end| text.get(found.start()..end));
            self.whole
                .as_ref()
                .is_none_or(|whole| text.len() <= AMBIGUOUS_TEXT_LIMIT && !longer.any(|longer| whole.is_match(longer)))
        };
        self.regex.captures_iter(text).map(|found| is_longest(&found).then_some(found)).collect()
    }
}

fn translate(mut rest: &[Written], is_extended: bool) -> Option<String> {
    const OPERATORS: &str = "(){}|+?";
    let mut text = String::new();
    let mut is_at_start = true;
    let mut follows_repeat = false;
    while let Some((&(mut character, is_quoted), mut after)) = rest.split_first() {
        let is_escaped = character == '\\' && !is_quoted;
        if is_escaped {
            (character, after) = after.split_first().map(|((next, _), after)| (*next, after))?;
        }
        let is_at_end = matches!(after, [] | [('\\', false), (')' | '|', _), ..]);
        let is_operator = match character {
            _ if is_mark(character) => return None,
            _ if is_quoted => false,
            _ if OPERATORS.contains(character) => is_escaped != is_extended,
            _ if is_escaped => false,
            '^' => is_extended || is_at_start,
            '$' => is_extended || is_at_end,
            '*' => is_extended || !is_at_start,
            _ => ".[".contains(character),
        };
        let is_repeat = is_operator && "*+?".contains(character);
        match character {
            // To the crate these would be flags, or a lazy repeat.
            _ if is_repeat && (follows_repeat || is_at_start) => return None,
            '[' if is_operator => after = bracket(after, &mut text)?,
            _ if is_operator => text.push(character),
            'w' | 'W' | 's' | 'S' | 'b' | 'B' | 'n' | 't' | '<' | '>' if is_escaped => text.extend(['\\', character]),
            _ if is_escaped && character.is_ascii_alphanumeric() => return None,
            _ => text += &regex::escape(character.encode_utf8(&mut [0; 4])),
        }
        is_at_start = is_operator && "(|^".contains(character);
        follows_repeat = is_repeat || is_operator && character == '}';
        rest = after;
    }
    Some(text)
}

/// Returns what follows it.
fn bracket<'a>(mut rest: &'a [Written], text: &mut String) -> Option<&'a [Written]> {
    text.push('[');
    if let [('^', _), after @ ..] = rest {
        text.push('^');
        rest = after;
    }
    let start = text.len();
    loop {
        let length = match rest {
            [(']', _), after @ ..] if text.len() > start => {
                text.push(']');
                return Some(after);
            }
            [('[', _), (':', _), ..] => {
                let length = rest.iter().position(|(c, _)| *c == ']')? + 1;
                text.extend(rest[..length].iter().map(|(c, _)| *c));
                length
            }
            // sed reads an escape here, and grep does not.
            [('\\', _), ('n' | 't', _), ..] | [('[', _), ('.' | '=', _), ..] | [] => return None,
            [('-', _), (next, _), ..] if text.len() > start && *next != ']' => {
                text.push('-');
                1
            }
            [(character, _), ..] => {
                (!is_mark(*character)).then_some(())?;
                *text += &regex::escape(character.encode_utf8(&mut [0; 4]));
                1
            }
        };
        rest = &rest[length..];
    }
}
