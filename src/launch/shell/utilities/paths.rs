//! Programs that work on names, and that look for files.

use super::print_lines;
use crate::base::path;
use crate::launch::shell::disk::Sight;
use crate::launch::shell::options::{parse, parse_known};
use crate::launch::shell::pattern::Pattern;
use crate::launch::shell::state::Status;
use crate::launch::shell::step::Step;
use crate::launch::shell::text::{is_known, unknown};
use crate::rootfs::Kind;

/// `find` goes through at most this many entries.
const WALK_LIMIT: usize = 20_000;

fn without_slashes(name: &str) -> &str {
    Some(name.trim_end_matches('/')).filter(|rest| !rest.is_empty()).unwrap_or(if name.is_empty() { "" } else { "/" })
}

pub fn dirname(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse("", words)?;
    let name = without_slashes(options.only_operand()?);
    is_known(path::file_name(name)).then_some(())?;
    print_lines(step, [without_slashes(path::parent(name))])
}

pub fn basename(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("+", words)?;
    let (name, suffix) = match &options.operands[..] {
        [name] => (name, ""),
        [name, suffix] => (name, suffix.as_str()),
        _ => return None,
    };
    let last = if without_slashes(name) == "/" { "/" } else { path::file_name(without_slashes(name)) };
    print_lines(step, [last.strip_suffix(suffix).filter(|rest| !rest.is_empty()).unwrap_or(last)])
}

pub fn readlink(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("fem canonicalize=f", words)?;
    if options.has('f') || options.has('e') || options.has('m') {
        return print_real(step, options.only_operand()?, options.has('e'));
    }
    match step.look_at_link(options.only_operand()?) {
        Sight::There(ref found) if let Kind::Symlink(target) = &found.node.kind => print_lines(step, [target]),
        // A stand-in for the host's library is a file, where the real one is a link.
        Sight::There(found) if step.shell.mounted.is_host_path(&found.path) => None,
        Sight::Unknown => None,
        _ => Some(Status::Code(1)),
    }
}

pub fn realpath(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("emP", words)?;
    print_real(step, options.only_operand()?, options.has('e'))
}

fn print_real(step: &mut Step, file: &str, must_exist: bool) -> Option<Status> {
    match step.look(file) {
        Sight::There(found) if !step.shell.mounted.is_host_path(&found.path) => print_lines(step, [found.path]),
        Sight::Absent if must_exist => Some(step.complain()),
        Sight::Absent
            if step.look_at_link(file) == Sight::Absent
                && step.test_file("-d", path::parent(without_slashes(file))) =>
        {
            let real = step.destination(without_slashes(file))?;
            print_lines(step, [real])
        }
        _ => None,
    }
}

pub fn ls(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("1dAl", words).filter(|options| !options.operands.is_empty())?;
    let mut found = Vec::new();
    for file in &options.operands {
        if step.test_file("-e", file) || step.test_file("-L", file) {
            found.push(file.clone());
        }
    }
    let status = if found.len() == options.operands.len() { Status::OK } else { step.complain() };
    let has_folder = !options.has('d')
        && found.iter().any(|file| match step.look(file) {
            Sight::There(it) => it.node.kind == Kind::Folder,
            sight => sight != Sight::Absent,
        });
    found.sort();
    let lines = match &options.operands[..] {
        _ if options.has('l') && !found.is_empty() || !step.is_heard() => None,
        [folder] if has_folder => step
            .list(folder)
            .map(|names| names.into_iter().filter(|it| options.has('A') || !it.starts_with('.')).collect()),
        _ => Some(found).filter(|_| !has_folder),
    };
    print_lines(step, lines.unwrap_or_else(|| vec![unknown()]));
    Some(status)
}

#[derive(Default)]
struct Search {
    names: Vec<Pattern>,
    paths: Vec<Pattern>,
    kind: Option<String>,
    least_depth: usize,
    most_depth: Option<usize>,
    stops_at_first: bool,
}

/// The real one lists a folder in no fixed order, so of several files the order is not known.
pub fn find(step: &mut Step, words: &[String]) -> Option<Status> {
    let (start, tests) = words.split_first().filter(|_| words.iter().all(|word| is_known(word)))?;
    let search = search_of(tests).filter(|_| !start.starts_with('-'))?;
    if step.look_at_link(start) == Sight::Absent {
        return Some(step.complain());
    }
    let mut found = Vec::new();
    let mut pending = vec![(start.clone(), 0)];
    for _ in 0..WALK_LIMIT {
        let Some((file, depth)) = pending.pop() else {
            found.sort();
            let first = if found.is_empty() { 0 } else { step.choose(found.len()) };
            found.rotate_left(first);
            let others = found.len().saturating_sub(1) * usize::from(!search.stops_at_first);
            let rest =
                if others > 1 { vec![unknown(); others] } else { found.iter().skip(1).take(others).cloned().collect() };
            return print_lines(step, found.first().cloned().into_iter().chain(rest));
        };
        let Sight::There(entry) = step.look_at_link(&file) else { return None };
        let kind = match entry.node.kind {
            Kind::Folder => "d",
            Kind::File => "f",
            Kind::Symlink(_) => "l",
            _ => "",
        };
        let all_match =
            |patterns: &[Pattern], text: &str| patterns.iter().all(|pattern| pattern.matches(text) == Some(true));
        let fits = all_match(&search.names, path::file_name(without_slashes(&file))) && all_match(&search.paths, &file);
        if fits && depth >= search.least_depth && search.kind.as_ref().is_none_or(|wanted| wanted == kind) {
            found.push(file.clone());
            (found.len() <= 4).then_some(())?;
        }
        if kind == "d" && search.most_depth.is_none_or(|most| depth < most) {
            pending.extend(step.list(&file)?.iter().map(|name| (path::join(&file, name), depth + 1)));
        }
    }
    None
}

fn search_of(tests: &[String]) -> Option<Search> {
    let mut search = Search::default();
    let mut words = tests.iter();
    while let Some(test) = words.next() {
        match test.as_str() {
            "-name" => search.names.push(Pattern::of(words.next()?)),
            "-path" => search.paths.push(Pattern::of(words.next()?)),
            "-type" => search.kind = Some(words.next().filter(|kind| kind.len() == 1)?.clone()),
            "-mindepth" => search.least_depth = words.next()?.parse().ok()?,
            "-maxdepth" => search.most_depth = Some(words.next()?.parse().ok()?),
            "-print" => {
                search.stops_at_first = words.as_slice() == ["-quit"];
                return (search.stops_at_first || words.len() == 0).then_some(search);
            }
            _ => return None,
        }
    }
    Some(search)
}
