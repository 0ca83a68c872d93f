//! `read`, `mapfile` and `getopts`.

use crate::launch::shell::options::parse;
use crate::launch::shell::pattern::Written;
use crate::launch::shell::state::{Status, Stream};
use crate::launch::shell::step::Step;
use crate::launch::shell::syntax::Dialect;
use crate::launch::shell::text::{is_known, is_mark, is_spread, unknown};
use crate::launch::shell::variables::Value;

pub fn read(step: &mut Step, arguments: &[String]) -> Status {
    let spec = if step.state.process.dialect == Dialect::Dash { "+rp:" } else { "+rsep:a:d:u:t:n:N:" };
    let Some(options) = parse(spec, arguments) else { return step.complain() };
    let mut names: Vec<&str> = options.operands.iter().map(String::as_str).collect();
    if names.is_empty() && !options.has('a') {
        names.push("REPLY");
    }
    let stream = step.state.stream(options.value('u').and_then(|number| number.parse().ok()).unwrap_or(0));
    let delimiter = options.value('d').map_or('\n', |text| text.chars().next().unwrap_or('\0'));
    let separators = if options.operands.is_empty() && !options.has('a') { String::new() } else { step.separators() };
    let is_counted = options.has('n') || options.has('N');
    let line = take_line(step, stream, delimiter, options.has('r'), is_counted).filter(|_| is_known(&separators));
    let Some((line, is_whole)) = line else {
        names.iter().for_each(|name| step.set_unknown(name));
        options.value('a').into_iter().for_each(|name| _ = step.store(name, Value::Anything));
        return Status::Unknown;
    };
    let is_stored = match options.value('a') {
        Some(name) => step.store(name, Value::array(split(&line, &separators, usize::MAX))),
        None => {
            let mut fields = split(&line, &separators, names.len()).into_iter();
            names.iter().all(|name| step.set(name, &fields.next().unwrap_or_default()))
        }
    };
    if is_stored { is_whole.into() } else { Status::Failed }
}

/// The line, and whether its delimiter was there. `None` if that is not known, and then nothing after it is.
fn take_line(
    step: &mut Step,
    stream: Stream,
    delimiter: char,
    is_raw: bool,
    is_counted: bool,
) -> Option<(Vec<Written>, bool)> {
    let text = step.drain(stream.clone());
    let mut line = Vec::new();
    let mut rest = text.chars();
    let is_whole = loop {
        match rest.next() {
            None => break false,
            Some(next) if is_mark(next) || is_counted => {
                step.write(stream.clone(), &unknown().repeat(usize::from(matches!(stream, Stream::Pipe(_)))));
                return None;
            }
            Some(next) if next == delimiter => break true,
            Some('\\') if !is_raw => line.extend(rest.next().filter(|next| *next != '\n').map(|next| (next, true))),
            Some(next) => line.push((next, false)),
        }
    };
    step.write(stream, rest.as_str());
    Some((line, is_whole))
}

/// The last of `most` fields takes the rest of the line.
fn split(line: &[Written], separators: &str, most: usize) -> Vec<String> {
    let is_separator = |(character, is_escaped): &Written| !is_escaped && separators.contains(*character);
    let is_blank = |written: &Written| is_separator(written) && " \t\n".contains(written.0);
    let blanks = |rest: &[Written]| rest.iter().take_while(|it| is_blank(it)).count();
    let text = |part: &[Written]| part.iter().map(|(character, _)| character).collect::<String>();
    let mut rest = &line[blanks(line)..];
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let end = rest.iter().position(is_separator).unwrap_or(rest.len());
        let mut next = end + blanks(&rest[end..]);
        if rest.get(next).is_some_and(is_separator) {
            next += 1 + blanks(&rest[next + 1..]);
        }
        if fields.len() + 1 == most && next < rest.len() {
            fields.push(text(&rest[..rest.len() - rest.iter().rev().take_while(|it| is_blank(it)).count()]));
            break;
        }
        fields.push(text(&rest[..end]));
        rest = &rest[next..];
    }
    fields
}

pub fn mapfile(step: &mut Step, arguments: &[String]) -> Status {
    let Some(options) = parse("+td:", arguments) else {
        return step.taint("reads an array in a way that imglint does not follow");
    };
    let text = step.input();
    let delimiter = options.value('d').map_or('\n', |text| text.chars().next().unwrap_or('\0'));
    let keeps_delimiter = !options.has('t') && delimiter != '\0';
    let item = |line: &str| line.strip_suffix(delimiter).filter(|_| !keeps_delimiter).unwrap_or(line).to_owned();
    let value = if is_known(&text) { Value::array(text.split_inclusive(delimiter).map(item)) } else { Value::Anything };
    step.store(options.operands.first().map_or("MAPFILE", String::as_str), value).into()
}

pub fn getopts(step: &mut Step, arguments: &[String]) -> Status {
    let [letters, name, given @ ..] = arguments else { return step.complain() };
    let words = if given.is_empty() { step.state.process.arguments.clone() } else { given.to_vec() };
    let index = step.text_of("OPTIND").parse::<usize>().ok().filter(|index| *index > 0);
    let is_sure = |index: &usize| {
        words.iter().take(*index).all(|word| !is_spread(word)) && words.get(index - 1).is_none_or(|it| is_known(it))
    };
    let Some(mut index) = index.filter(|index| is_sure(index) && is_known(letters)) else {
        [name, "OPTARG", "OPTIND"].iter().for_each(|name| step.set_unknown(name));
        return Status::Unknown;
    };
    let word = words.get(index - 1).map_or("", String::as_str);
    let at = step.state.process.option_letter.max(1);
    let Some(letter) = word.chars().nth(at).filter(|_| word.starts_with('-') && word != "--") else {
        step.set("OPTIND", &(index + usize::from(word == "--")).to_string());
        step.set(name, "?");
        return Status::Code(1);
    };
    let rest: String = word.chars().skip(at + 1).collect();
    let takes_value = letters.split_once(letter).filter(|_| letter != ':').map(|(_, after)| after.starts_with(':'));
    let quietly = letters.starts_with(':').then(|| letter.to_string());
    let (found, value) = match takes_value {
        None => ('?', quietly),
        Some(false) => (letter, None),
        Some(true) if !rest.is_empty() => (letter, Some(rest.clone())),
        Some(true) if index < words.len() => {
            index += 1;
            (letter, Some(words[index - 1].clone()))
        }
        Some(true) => (if quietly.is_some() { ':' } else { '?' }, quietly),
    };
    let is_word_done = rest.is_empty() || takes_value == Some(true);
    step.set("OPTIND", &(index + usize::from(is_word_done)).to_string());
    step.state.process_mut().option_letter = if is_word_done { 0 } else { at + 1 };
    step.store("OPTARG", value.map_or(Value::Unset, Value::Text));
    step.set(name, &found.to_string());
    Status::OK
}
