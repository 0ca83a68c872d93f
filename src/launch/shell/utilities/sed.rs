//! sed's `s`, `d` and `p`, each with at most one address.

use regex::Captures;

use super::known_input;
use crate::launch::shell::limits::REGEX_COST;
use crate::launch::shell::options::parse_known;
use crate::launch::shell::posix_regex::PosixRegex;
use crate::launch::shell::state::Status;
use crate::launch::shell::step::{Step, VALUE_LIMIT};

enum Address {
    All,
    Line(usize),
    Last,
    Matching(PosixRegex),
}

enum Action {
    Delete,
    Print,
    Replace { regex: PosixRegex, with: String, all: bool, prints: bool },
}

pub fn sed(step: &mut Step, words: &[String]) -> Option<Status> {
    // `-i` takes a suffix only if it is joined to it.
    (!words.iter().any(|word| word.starts_with("-i") && word != "-i")).then_some(())?;
    let options = parse_known("nErie: in-place=i expression=e regexp-extended=E quiet=n", words)?;
    let (script, files) = match options.has('e') {
        true => (options.values('e').collect::<Vec<_>>().join("\n"), &options.operands[..]),
        false => options.operands.split_first().map(|(script, files)| (script.clone(), files))?,
    };
    step.shell.affords(REGEX_COST * (1 + script.len() / 16)).then_some(())?;
    let commands = commands(&script, options.has('E') || options.has('r'))?;
    let text = known_input(step, files).filter(|_| files.len() < 2)?;
    let edited = edited(&text, &commands, !options.has('n'))?;
    let output = if options.has('i') { step.open_to_write(files.first()?, false)? } else { step.state.stream(1) };
    step.write(output, &edited);
    Some(Status::OK)
}

/// The text up to an unescaped delimiter, and what follows that.
fn delimited(text: &str, delimiter: char) -> Option<(String, &str)> {
    let mut part = String::new();
    let mut rest = text.chars();
    loop {
        match rest.next()? {
            next if next == delimiter => return Some((part, rest.as_str())),
            '\\' => match rest.next()? {
                // An escaped delimiter that is special in an expression has changed its meaning between releases.
                next if next == delimiter && "|&.*+?".contains(next) => return None,
                next if next == delimiter => part.push(next),
                next => part.extend(['\\', next]),
            },
            next => part.push(next),
        }
    }
}

fn commands(mut rest: &str, is_extended: bool) -> Option<Vec<(Address, Action)>> {
    let regex = |text: &str| PosixRegex::of(Some(text).filter(|text| !text.is_empty())?, is_extended, false);
    let mut commands = Vec::new();
    loop {
        rest = rest.trim_start_matches([' ', ';', '\n']);
        let digits = rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len());
        let (address, after) = match rest.chars().next() {
            None => return Some(commands),
            Some('/') => {
                delimited(&rest[1..], '/').and_then(|(text, after)| Some((Address::Matching(regex(&text)?), after)))?
            }
            Some('$') => (Address::Last, &rest[1..]),
            _ if digits > 0 => (Address::Line(rest[..digits].parse().ok()?), &rest[digits..]),
            _ => (Address::All, rest),
        };
        let mut letters = after.trim_start_matches(' ').chars();
        let action;
        (action, rest) = match letters.next()? {
            'd' => (Action::Delete, letters.as_str()),
            'p' => (Action::Print, letters.as_str()),
            's' => {
                let delimiter = letters.next()?;
                let (pattern, after) = delimited(letters.as_str(), delimiter)?;
                let (with, after) = delimited(after, delimiter)?;
                let (flags, after) = after.split_at(after.find(|flag| !"gp".contains(flag)).unwrap_or(after.len()));
                (
                    Action::Replace {
                        regex: regex(&pattern)?,
                        with,
                        all: flags.contains('g'),
                        prints: flags.contains('p'),
                    },
                    after,
                )
            }
            _ => return None,
        };
        rest.chars().next().is_none_or(|next| " ;\n".contains(next)).then_some(())?;
        commands.push((address, action));
    }
}

fn edited(text: &str, commands: &[(Address, Action)], prints_all: bool) -> Option<String> {
    let lines: Vec<&str> = text.split_terminator('\n').collect();
    let mut output = String::new();
    let mut last_printed = 0;
    'lines: for (at, line) in lines.iter().enumerate() {
        let mut line = (*line).to_owned();
        let mut print = |line: &str| {
            output.extend([line, "\n"]);
            last_printed = at + 1;
            (output.len() <= VALUE_LIMIT).then_some(())
        };
        for (address, action) in commands {
            let applies = match address {
                Address::All => true,
                Address::Line(number) => *number == at + 1,
                Address::Last => at + 1 == lines.len(),
                Address::Matching(regex) => regex.is_match(&line),
            };
            match action {
                _ if !applies => {}
                Action::Delete => continue 'lines,
                Action::Print => print(&line)?,
                Action::Replace { regex, with, all, prints } if regex.is_match(&line) => {
                    line = replaced(&line, &regex.matches(&line)?, with, *all)?;
                    if *prints {
                        print(&line)?;
                    }
                }
                Action::Replace { .. } => {}
            }
        }
        if prints_all {
            print(&line)?;
        }
    }
    // A last line without a line end is printed without one.
    if last_printed == lines.len() && !text.ends_with('\n') {
        output.pop();
    }
    Some(output)
}

fn replaced(line: &str, matches: &[Captures], with: &str, all: bool) -> Option<String> {
    let mut result = String::new();
    let mut position = 0;
    for found in &matches[..if all { matches.len() } else { 1 }] {
        result += &line[position..found.get_match().start()];
        position = found.get_match().end();
        let mut rest = with.chars();
        while let Some(next) = rest.next() {
            match (next, if next == '\\' { rest.next() } else { None }) {
                ('&', _) => result += &found[0],
                (_, Some(digit @ '0'..='9')) => {
                    result += found.get(digit as usize - '0' as usize).map_or("", |it| it.as_str())
                }
                (_, Some('n')) => result.push('\n'),
                (_, Some(letter)) if letter.is_ascii_alphabetic() => return None,
                (_, escaped) => result.push(escaped.unwrap_or(next)),
            }
        }
        (result.len() <= VALUE_LIMIT).then_some(())?;
    }
    Some(result + &line[position..])
}
