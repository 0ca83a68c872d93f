//! brush's parser, kept within bounds: it recurses and backtracks, and the scripts are untrusted.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use brush_parser::word::{self, WordPieceWithSource};
use brush_parser::{Parser, ParserOptions, ast};

const SIZE_LIMIT: usize = 256 << 10;
/// A bound on how deep a script can nest, without parsing it.
const OPENER_LIMIT: usize = 4000;
/// Text with no more openers than this is safe to parse on the caller's stack.
const FEW_OPENERS: usize = 6;
const STACK_SIZE: usize = 128 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(3);

fn options() -> ParserOptions {
    ParserOptions { enable_extended_globbing: true, tilde_expansion_after_colon: true, ..ParserOptions::default() }
}

/// `lines_before` shifts the line numbers, for text that stands inside another script.
pub fn program(text: &str, lines_before: usize) -> Result<ast::Program, &'static str> {
    bounded(format!("{}{text}\n", "\n".repeat(lines_before)), |text| {
        Parser::new(text.as_bytes(), &options()).parse_program().ok()
    })
}

pub fn word(text: &str) -> Option<Vec<WordPieceWithSource>> {
    bounded(text.to_owned(), |text| word::parse(text, &options()).ok()).ok()
}

pub fn test(words: &[String]) -> Option<ast::TestExpr> {
    (words.len() <= 24 && words.iter().filter(|word| *word == "(").count() <= FEW_OPENERS)
        .then(|| brush_parser::test_command::parse(words).ok())?
}

/// A regular expression for a whole string that the shell pattern matches.
pub fn pattern(text: &str) -> Option<regex::Regex> {
    let translated =
        bounded(text.to_owned(), |text| brush_parser::pattern::pattern_to_regex_str(text, true).ok()).ok()?;
    regex::Regex::new(&format!("(?s)^(?:{translated})$")).ok()
}

fn bounded<T: Send + 'static>(text: String, parse: fn(&str) -> Option<T>) -> Result<T, &'static str> {
    const UNREADABLE: &str = "the script does not parse";
    let keywords = || {
        text.split(|c: char| !c.is_ascii_alphabetic())
            .filter(|word| ["if", "case", "do", "while", "until", "coproc", "function"].contains(word))
            .count()
    };
    let openers = text.matches(['(', '{', '`', '!']).count()
        + text.matches("&&").count()
        + text.matches("||").count()
        + keywords();
    if text.len() > SIZE_LIMIT || openers > OPENER_LIMIT {
        return Err("the script is over the limit of 256 KiB or 4000 nested parts");
    } else if openers <= FEW_OPENERS {
        return std::panic::catch_unwind(|| parse(&text)).ok().flatten().ok_or(UNREADABLE);
    }
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().stack_size(STACK_SIZE).spawn(move || sender.send(parse(&text))).map_err(|_| UNREADABLE)?;
    receiver.recv_timeout(TIME_LIMIT).ok().flatten().ok_or(UNREADABLE)
}
