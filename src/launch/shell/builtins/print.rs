//! `echo` and `printf`.

use crate::launch::shell::escapes::{self, Escapes, backslashed};
use crate::launch::shell::state::Status;
use crate::launch::shell::step::{Step, VALUE_LIMIT};
use crate::launch::shell::syntax::Dialect;
use crate::launch::shell::text::{is_known, is_spread, unknown};

const WIDTH_LIMIT: usize = 4096;

pub fn echo(step: &mut Step, arguments: &[String], dialect: Dialect) -> Status {
    let is_flag = |word: &&String| {
        word.len() > 1 && word.strip_prefix('-').is_some_and(|it| it.chars().all(|c| "neE".contains(c)))
    };
    let count = match dialect {
        Dialect::Dash => usize::from(arguments.first().is_some_and(|word| word == "-n")),
        _ => arguments.iter().take_while(is_flag).count(),
    };
    let flags = arguments[..count].concat();
    let text = arguments[count..].join(" ");
    let (text, is_cut) = match dialect {
        Dialect::Dash => escapes::read(&text, Escapes::DashEcho),
        _ if flags.rfind('e') > flags.rfind('E') => escapes::read(&text, Escapes::Echo),
        _ => (text, false),
    };
    step.print(&(text + if is_cut || flags.contains('n') { "" } else { "\n" }));
    Status::OK
}

pub fn printf(step: &mut Step, arguments: &[String]) -> Status {
    let (variable, arguments) = match arguments {
        [flag, name, rest @ ..] if flag == "-v" && step.state.is_bash() => (Some(name), rest),
        _ => (None, arguments),
    };
    let text = match arguments.strip_prefix(&["--".to_owned()]) {
        None if arguments.first().is_none_or(|format| format.len() > 1 && format.starts_with('-')) => {
            return step.complain();
        }
        rest => rest
            .unwrap_or(arguments)
            .split_first()
            .and_then(|(format, values)| formatted(format, values, step.state.is_bash())),
    };
    let status = match arguments {
        _ if text.is_some() => Status::OK,
        [format, value, ..]
            if format.starts_with("%d") && value.starts_with(|c: char| c.is_alphabetic() || c == '/') =>
        {
            Status::Failed
        }
        _ => Status::Unknown,
    };
    let text = text.unwrap_or_else(unknown);
    match variable {
        Some(name) => _ = step.set(name, &text),
        None => step.print(&text),
    }
    status
}

/// The format is used again while values are left.
fn formatted(format: &str, values: &[String], is_bash: bool) -> Option<String> {
    (is_known(format) && !values.iter().any(|value| is_spread(value))).then_some(())?;
    let mut text = String::new();
    let mut values = values.iter();
    loop {
        let left = values.len();
        let mut rest = format;
        while let Some((before, after)) = rest.split_once('%') {
            (is_bash || !before.contains("\\x")).then_some(())?;
            text += &escapes::read(before, Escapes::Quoted).0;
            let (modifiers, after) = after.split_at(after.find(|c: char| !c.is_ascii_digit() && !"-.".contains(c))?);
            let letter = after.chars().next().filter(char::is_ascii)?;
            text += &match letter {
                '%' => "%".to_owned(),
                'q' if !is_bash => return None,
                _ => converted(letter, modifiers, values.next().map_or("", String::as_str))?,
            };
            rest = &after[1..];
            (text.len() <= VALUE_LIMIT).then_some(())?;
        }
        (is_bash || !rest.contains("\\x")).then_some(())?;
        text += &escapes::read(rest, Escapes::Quoted).0;
        if values.len() == 0 || values.len() == left {
            return Some(text);
        }
    }
}

fn converted(letter: char, modifiers: &str, value: &str) -> Option<String> {
    let (width, precision) =
        modifiers.split_once('.').map_or((modifiers, None), |(width, precision)| (width, Some(precision)));
    let is_decimal = |digits: &str| digits.len() < 2 || !digits.starts_with('0');
    let text = match (letter, precision) {
        _ if !is_known(value) => {
            return Some(if letter == 's' && modifiers.is_empty() { value.to_owned() } else { unknown() });
        }
        ('s', None) => value.to_owned(),
        ('s', Some(precision)) => value.get(..value.len().min(precision.parse().unwrap_or(0)))?.to_owned(),
        ('b', None) => {
            Some(escapes::read(value, Escapes::Echo)).filter(|(_, is_cut)| !is_cut && !value.contains("\\x"))?.0
        }
        ('q', None) => Some(backslashed(value)).filter(|_| !value.contains(char::is_control))?,
        ('d' | 'i', None) if value.is_empty() => "0".to_owned(),
        ('d' | 'i', None) if is_decimal(value.trim_start_matches('-')) => value.parse::<i64>().ok()?.to_string(),
        _ => return None,
    };
    let length = if width.is_empty() {
        0
    } else {
        width.trim_start_matches('-').parse().ok().filter(|it| *it <= WIDTH_LIMIT)?
    };
    (length == 0 || text.is_ascii()).then_some(())?;
    Some(match width.chars().next() {
        Some('-') => format!("{text:<length$}"),
        Some('0') => format!("{:0length$}", text.parse::<i64>().ok().filter(|_| letter != 's')?),
        _ => format!("{text:>length$}"),
    })
}
