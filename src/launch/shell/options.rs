//! The options of builtins and small programs. One that is not listed makes the whole command unknown.

use super::text::{is_known, is_spread};

#[derive(Default)]
pub struct Options {
    /// Each letter, with its value if it takes one.
    given: Vec<(char, String)>,
    pub operands: Vec<String>,
}

/// Letters as for getopt: a colon follows one that takes a value, and a leading `+` stops at the first operand. Then
/// come the long names, as in `"nf: lines=n force=f"`.
pub fn parse(spec: &str, words: &[String]) -> Option<Options> {
    let (letters, long_names) = spec.split_once(' ').unwrap_or((spec, ""));
    let takes_value =
        |letter: char| Some(letters.split_once(letter).filter(|_| !"+:".contains(letter))?.1.starts_with(':'));
    let mut options = Options::default();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        if word == "--" {
            break;
        } else if !word.starts_with('-') || word == "-" {
            options.operands.push(word.clone());
            if letters.starts_with('+') {
                break;
            }
        } else if let Some(long) = word.strip_prefix("--") {
            let (name, value) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
            let letter =
                long_names.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.chars().next())?;
            let value = if takes_value(letter)? {
                value.or_else(|| words.next().map(String::as_str))?
            } else {
                value.unwrap_or("")
            };
            options.given.push((letter, value.to_owned()));
        } else {
            let mut rest = word[1..].chars();
            while let Some(letter) = rest.next() {
                if takes_value(letter)? {
                    let value = if rest.as_str().is_empty() { words.next()? } else { rest.as_str() };
                    options.given.push((letter, value.to_owned()));
                    break;
                }
                options.given.push((letter, String::new()));
            }
        }
    }
    options.operands.extend(words.cloned());
    Some(options)
}

/// For a program that can do nothing with an unknown word.
pub fn parse_known(spec: &str, words: &[String]) -> Option<Options> {
    parse(spec, words).filter(|_| words.iter().all(|word| is_known(word)))
}

impl Options {
    pub fn has(&self, letter: char) -> bool {
        self.value(letter).is_some()
    }

    pub fn value(&self, letter: char) -> Option<&str> {
        self.values(letter).last()
    }

    pub fn values(&self, letter: char) -> impl Iterator<Item = &str> {
        self.given.iter().filter(move |(own, _)| *own == letter).map(|(_, value)| value.as_str())
    }

    pub fn only_operand(&self) -> Option<&str> {
        if let [only] = &self.operands[..] { Some(only.as_str()).filter(|only| !is_spread(only)) } else { None }
    }
}
