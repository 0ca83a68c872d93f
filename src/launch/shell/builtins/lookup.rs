//! `command -v`, `type` and `compgen`.

use super::exists;
use crate::launch::shell::options::parse;
use crate::launch::shell::search::Program;
use crate::launch::shell::state::Status;
use crate::launch::shell::step::Step;
use crate::launch::shell::text::unknown;

/// What `type -t` and `command -v` print for a name.
fn describe(step: &mut Step, name: &str, only_files: bool) -> Option<(&'static str, String)> {
    if !only_files && step.state.process.functions.contains_key(name) {
        return Some(("function", name.to_owned()));
    } else if !only_files && exists(name, step.state.process.dialect) {
        return Some(("builtin", name.to_owned()));
    }
    match step.find_program(name) {
        Program::At(path) => Some(("file", path)),
        Program::Missing => None,
        Program::Unknown => step.decide_about("command", name).then(|| ("file", format!("/{}", unknown()))),
    }
}

fn print_each(step: &mut Step, names: &[String], only_files: bool, line: impl Fn(&str, String) -> String) -> Vec<bool> {
    let mut one = |name: &String| {
        let described = describe(step, name, only_files);
        described.map(|(kind, shown)| step.print(&line(kind, shown))).is_some()
    };
    names.iter().map(&mut one).collect()
}

pub fn command(step: &mut Step, names: &[String], is_short: bool) -> Status {
    let names = if step.state.is_bash() { names } else { &names[..names.len().min(1)] };
    let found = print_each(step, names, false, |_, shown| if is_short { shown } else { unknown() } + "\n");
    if found.contains(&true) { Status::OK } else { Status::Code(if step.state.is_bash() { 1 } else { 127 }) }
}

pub fn kind(step: &mut Step, arguments: &[String]) -> Status {
    let Some(options) = parse(if step.state.is_bash() { "+tpPaf" } else { "+" }, arguments) else {
        // dash takes an option for a name, and describes the others.
        if !step.state.is_bash() {
            step.print(&unknown());
        }
        return step.complain();
    };
    let line = |kind: &str, shown: String| match () {
        () if options.has('t') => format!("{kind}\n"),
        () if options.has('a') || !options.has('p') && !options.has('P') => unknown() + "\n",
        () => {
            if kind == "file" {
                shown + "\n"
            } else {
                String::new()
            }
        }
    };
    match print_each(step, &options.operands, options.has('P'), line).contains(&false) {
        true if !step.state.is_bash() => {
            step.print(&unknown());
            Status::Failed
        }
        true => Status::Code(1),
        false => Status::OK,
    }
}

pub fn compgen(step: &mut Step, arguments: &[String]) -> Status {
    let options = parse("+ev", arguments).filter(|options| options.has('e') || options.has('v'));
    // bash has many variables of its own that the model lacks, so only names with a given start can be listed.
    let Some((options, start)) =
        options.as_ref().and_then(|it| Some((it, it.only_operand().filter(|start| start.len() > 2)?)))
    else {
        step.print(&unknown());
        return Status::Unknown;
    };
    let names = step.names_starting(start, options.has('e'));
    names.iter().for_each(|name| step.print(&format!("{name}\n")));
    if names.iter().all(|name| name.starts_with(start)) { (!names.is_empty()).into() } else { Status::Unknown }
}
