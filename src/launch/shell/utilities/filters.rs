//! Programs that work on lines of text. They sort as in the C locale.

use std::cmp::Ordering;

use super::{known_input, print_lines};
use crate::base::text::from_name;
use crate::launch::shell::disk::Sight;
use crate::launch::shell::escapes::{self, Escapes};
use crate::launch::shell::limits::REGEX_COST;
use crate::launch::shell::options::{parse, parse_known};
use crate::launch::shell::pattern::{Written, is_in_class};
use crate::launch::shell::posix_regex::PosixRegex;
use crate::launch::shell::state::Status;
use crate::launch::shell::step::Step;
use crate::launch::shell::text::{is_known, is_spread};

fn lines(text: &str) -> Vec<&str> {
    text.split_terminator('\n').collect()
}

pub fn cat(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse("", words).filter(|_| !words.iter().any(|word| is_spread(word)))?;
    let mut status = Status::OK;
    let input = ["-".to_owned()];
    for file in if options.operands.is_empty() { &input[..] } else { &options.operands } {
        let file = if file == "-" { "/dev/stdin" } else { file };
        if step.state.stream_at(file).is_none()
            && (!step.test_file("-e", file) || matches!(step.look(file), Sight::There(_)) && step.test_file("-d", file))
        {
            status = step.complain();
        } else if step.is_heard() {
            // Reading a banner or a licence could cost a second pass over its layer.
            match step.read(file) {
                Some(text) => step.print(&text),
                None => status = step.complain(),
            }
        }
    }
    Some(status)
}

pub fn tee(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse("ai append=a", words)?;
    let text = step.input();
    let mut status = Status::OK;
    for file in &options.operands {
        match step.open_to_write(file, options.has('a')) {
            Some(stream) => step.write(stream, &text),
            None => status = step.complain(),
        }
    }
    step.print(&text);
    Some(status)
}

pub fn grep(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("EFGqsvixwcohe:m: quiet=q silent=q invert-match=v", words)?;
    let (patterns, files) = match options.has('e') {
        true => (options.values('e').collect::<Vec<_>>().join("\n"), &options.operands[..]),
        false => options.operands.split_first().map(|(pattern, files)| (pattern.clone(), files))?,
    };
    if let [file] = files
        && step.state.stream_at(file).is_none()
        && (step.look(file) == Sight::Absent || !options.has('c') && step.test_file("-d", file))
    {
        step.complain();
        return Some(Status::Code(2));
    }
    let text = known_input(step, files).filter(|_| files.len() < 2 || options.has('h') || options.has('q'))?;
    let is_extended = options.has('E');
    let (before, after) = match (options.has('x'), options.has('w')) {
        (true, _) => ("^(", ")$"),
        (_, true) => (r"(^|\W)(", r")(\W|$)"),
        _ => ("", ""),
    };
    // In a basic expression, a backslash is what makes these special.
    let operators = |text: &str| -> Vec<Written> {
        let escaped = |c: char| (!is_extended && "(|)".contains(c)).then_some('\\').into_iter().chain([c]);
        text.chars().flat_map(escaped).map(|c| (c, false)).collect()
    };
    let regex = |pattern: &str| {
        let own = pattern.chars().map(|c| (c, options.has('F'))).collect();
        let written = [operators(before), own, operators(after)].concat();
        PosixRegex::new(&written, is_extended, options.has('i'))
    };
    let regexes: Vec<PosixRegex> =
        patterns.split('\n').map(|it| step.shell.affords(REGEX_COST).then(|| regex(it))?).collect::<Option<_>>()?;
    let most = options.value('m').map_or(Some(usize::MAX), |most| most.parse().ok())?;
    let is_wanted = |line: &&str| regexes.iter().any(|regex| regex.is_match(line)) != options.has('v');
    let found: Vec<&str> = lines(&text).into_iter().filter(is_wanted).take(most).collect();
    match &regexes[..] {
        _ if options.has('q') => None,
        _ if options.has('c') => print_lines(step, [found.len().to_string()]),
        _ if !options.has('o') => print_lines(step, &found),
        [regex] if !options.has('w') && !options.has('v') => {
            let matches: Vec<_> = found.iter().map(|line| regex.matches(line)).collect::<Option<_>>()?;
            print_lines(step, matches.iter().flatten().map(|found| &found[0]).filter(|part| !part.is_empty()))
        }
        _ => return None,
    };
    Some((!found.is_empty()).into())
}

pub fn head_or_tail(step: &mut Step, words: &[String], is_head: bool) -> Option<Status> {
    let spelled_out = |word: &String| match word.strip_prefix('-') {
        Some(count) if count.parse::<usize>().is_ok() => format!("-n{count}"),
        _ => word.clone(),
    };
    let words: Vec<String> =
        words.iter().enumerate().map(|(at, word)| if at == 0 { spelled_out(word) } else { word.clone() }).collect();
    let options = parse_known("n: lines=n", &words).filter(|options| options.operands.len() < 2)?;
    let count = options.value('n').unwrap_or("10");
    let number: usize = count.parse().ok()?;
    // Its first lines may be known where later ones are not.
    let text =
        if is_head && options.operands.is_empty() { step.input() } else { known_input(step, &options.operands)? };
    let all: Vec<&str> = text.split_inclusive('\n').collect();
    let kept = match (is_head, count.starts_with('+')) {
        (true, _) => &all[..number.min(all.len())],
        (false, true) => &all[number.saturating_sub(1).min(all.len())..],
        (false, false) => &all[all.len().saturating_sub(number)..],
    };
    step.print(&Some(kept.concat()).filter(|text| is_known(text))?);
    Some(Status::OK)
}

pub fn sort(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("urnV version-sort=V", words)?;
    let text = known_input(step, &options.operands)?;
    let mut all = lines(&text);
    let letters = |line: &str| line.replace(|c: char| c.is_ascii_digit() || c == '.', "");
    let is_plain = |line: &&str| match options.has('n') {
        true => line.parse::<i64>().is_ok_and(|number| number.to_string() == *line),
        // Letters have rules of their own in a version, so they must be the same in all.
        false => !options.has('V') || letters(line) == letters(all[0]),
    };
    all.iter().all(is_plain).then_some(())?;
    all.sort_by(|a, b| match () {
        () if options.has('n') => a.parse::<i64>().ok().cmp(&b.parse().ok()),
        () if options.has('V') => version_order(a, b),
        () => a.cmp(b),
    });
    if options.has('u') {
        all.dedup();
    }
    if options.has('r') {
        all.reverse();
    }
    print_lines(step, all)
}

/// Runs of digits compare as numbers. Between them, the end comes first, then a dot.
fn version_order(a: &str, b: &str) -> Ordering {
    let parts = |line: &str| -> Vec<(Option<u64>, String)> {
        let runs = line.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(from_name);
        runs.map(|run| run.parse().map_or((None, run.clone()), |number| (Some(number), String::new()))).collect()
    };
    parts(a).cmp(&parts(b)).then_with(|| a.cmp(b))
}

pub fn uniq(step: &mut Step, words: &[String]) -> Option<Status> {
    let text = known_input(step, &[]).filter(|_| words.is_empty())?;
    let mut all = lines(&text);
    all.dedup();
    print_lines(step, all)
}

pub fn cut(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("d:f:c: delimiter=d fields=f", words)?;
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let bound =
            |text: &str, open: usize| if text.is_empty() { Some(open) } else { text.parse().ok().filter(|it| *it > 0) };
        Some(bound(first, 1)?..=bound(last, usize::MAX)?)
    };
    let ranges: Vec<_> = options.value('f').xor(options.value('c'))?.split(',').map(range).collect::<Option<_>>()?;
    let is_kept = |at: usize| ranges.iter().any(|range| range.contains(&(at + 1)));
    let delimiter = Some(options.value('d').unwrap_or("\t")).filter(|delimiter| delimiter.len() == 1)?;
    let text = known_input(step, &options.operands).filter(|text| text.is_ascii() || options.has('f'))?;
    let cut = |line: &str| match options.has('c') {
        true => line.chars().enumerate().filter(|(at, _)| is_kept(*at)).map(|(_, c)| c).collect(),
        false if !line.contains(delimiter) => line.to_owned(),
        false => line
            .split(delimiter)
            .enumerate()
            .filter(|(at, _)| is_kept(*at))
            .map(|(_, it)| it)
            .collect::<Vec<_>>()
            .join(delimiter),
    };
    print_lines(step, lines(&text).into_iter().map(cut))
}

fn characters(set: &str) -> Option<Vec<char>> {
    if let Some(class) = set.strip_prefix("[:").and_then(|rest| rest.strip_suffix(":]")).filter(|it| !it.contains(':'))
    {
        return Some(('\0'..'\x7f').filter(|c| is_in_class(class, *c)).collect());
    }
    (set.is_ascii() && !["[:", "[=", "*", "\\-"].iter().any(|sign| set.contains(sign))).then_some(())?;
    let written: Vec<char> = escapes::read(set, Escapes::Quoted).0.chars().collect();
    let mut all = Vec::new();
    let mut rest = &written[..];
    while let Some((first, after)) = rest.split_first() {
        let (last, after) = if let ['-', last, after @ ..] = after { (last, after) } else { (first, after) };
        all.extend(Some(*first..=*last).filter(|range| !range.is_empty())?);
        rest = after;
    }
    Some(all)
}

pub fn tr(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("+ds", words)?;
    let sets: Vec<Vec<char>> = options.operands.iter().map(|set| characters(set)).collect::<Option<_>>()?;
    let text = Some(step.input()).filter(|text| is_known(text))?;
    let mut result: Vec<char> = match (&sets[..], options.has('d')) {
        ([deleted], true) if !options.has('s') => text.chars().filter(|c| !deleted.contains(c)).collect(),
        ([_], false) if options.has('s') => text.chars().collect(),
        ([from, to], false) if !to.is_empty() => text
            .chars()
            .map(|c| from.iter().rposition(|it| *it == c).map_or(c, |at| to[at.min(to.len() - 1)]))
            .collect(),
        _ => return None,
    };
    result.dedup_by(|a, b| a == b && options.has('s') && sets.last().is_some_and(|set| set.contains(a)));
    step.print(&result.into_iter().collect::<String>());
    Some(Status::OK)
}

pub fn paste(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("sd:", words).filter(|options| options.has('s') && options.operands.len() < 2)?;
    let delimiter = Some(options.value('d').unwrap_or("\t")).filter(|it| it.len() == 1 && *it != "\\")?;
    let text = known_input(step, &options.operands)?;
    print_lines(step, [lines(&text).join(delimiter)])
}

pub fn wc(step: &mut Step, words: &[String]) -> Option<Status> {
    let text = known_input(step, &[])?;
    let count = match words {
        [flag] if flag == "-l" => text.matches('\n').count(),
        [flag] if flag == "-w" => text.split_ascii_whitespace().count(),
        _ => return None,
    };
    print_lines(step, [count.to_string()])
}

/// Only `{print $N}`.
pub fn awk(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("+F:", words)?;
    let (program, files) = options.operands.split_first()?;
    let program = program.replace(' ', "");
    let field = program.strip_prefix("{print$")?.strip_suffix('}')?.trim_end_matches(';');
    let number = if field == "NF" { None } else { Some(field.parse::<usize>().ok()?.checked_sub(1)?) };
    let separator = options.value('F').filter(|separator| *separator != " ");
    separator.is_none_or(|separator| separator.len() == 1 && !"t\\".contains(separator)).then_some(())?;
    let text = known_input(step, files)?;
    let pick = |line: &str| {
        let fields: Vec<&str> = separator.map_or_else(
            || line.split([' ', '\t']).filter(|it| !it.is_empty()).collect(),
            |it| line.split(it).collect(),
        );
        number
            .map_or(fields.last(), |number| fields.get(number))
            .copied()
            .unwrap_or(if fields.is_empty() && number.is_none() { line } else { "" })
            .to_owned()
    };
    print_lines(step, lines(&text).into_iter().map(pick))
}
