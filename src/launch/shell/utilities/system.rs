//! Programs that tell of the machine and the user.

use super::print_lines;
use crate::launch::shell::options::{parse, parse_known};
use crate::launch::shell::search::Program;
use crate::launch::shell::state::Status;
use crate::launch::shell::step::Step;
use crate::launch::shell::text::{is_known, unknown};
use crate::launch::shell::variables::Value;

const SEQUENCE_LIMIT: u64 = 2000;

pub fn sleep(step: &mut Step, _: &[String]) -> Option<Status> {
    // The node may change meanwhile.
    step.state.trail.facts = Default::default();
    Some(Status::OK)
}

pub fn uname(step: &mut Step, words: &[String]) -> Option<Status> {
    let machine = step.shell.mounted.view.machine.triplet.split('-').next()?;
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["-s"] => print_lines(step, ["Linux"]),
        ["-m" | "--machine"] => print_lines(step, [machine]),
        _ => print_lines(step, [unknown()]),
    }
}

pub fn id(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("ugn", words).filter(|options| options.operands.is_empty())?;
    let user = &step.state.process.user;
    let line = match (options.has('u'), options.has('g'), options.has('n')) {
        _ if user.is_stranger() => None,
        (true, false, false) => Some(user.uid.to_string()),
        (true, false, true) => user.name.clone(),
        (false, true, false) => user.groups.last().map(u32::to_string),
        _ => None,
    };
    print_lines(step, [line?])
}

pub fn printenv(step: &mut Step, names: &[String]) -> Option<Status> {
    let [name] = names else { return names.is_empty().then(|| print_environment(step, '\n')) };
    match step.value(name) {
        Value::Text(value) => print_lines(step, [value]),
        Value::Unset => Some(Status::Code(1)),
        _ => None,
    }
}

/// Real programs list them in no fixed order, and with a few of the runtime's own among them.
pub fn print_environment(step: &mut Step, end: char) -> Status {
    if step.is_heard() {
        for name in step.names_starting("", true) {
            let line = if is_known(&name) { format!("{name}={}", step.text_of(&name)) } else { unknown() };
            step.print(&format!("{line}{end}"));
        }
    }
    Status::OK
}

pub fn which(step: &mut Step, words: &[String]) -> Option<Status> {
    match step.find_program(parse("", words)?.only_operand()?) {
        Program::At(file) => print_lines(step, [file]),
        Program::Missing => Some(Status::Code(1)),
        Program::Unknown if step.decide_about("command", &words[0]) => print_lines(step, [format!("/{}", unknown())]),
        Program::Unknown => Some(Status::Code(1)),
    }
}

pub fn seq(step: &mut Step, words: &[String]) -> Option<Status> {
    let numbers: Vec<i32> = words.iter().map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let (first, by, last) = match numbers[..] {
        [last] => (1, 1, last),
        [first, last] => (first, 1, last),
        [first, by @ (1..), last] => (first, by, last),
        _ => return None,
    };
    (u64::from(first.abs_diff(last)) <= SEQUENCE_LIMIT).then_some(())?;
    print_lines(step, (first..=last).step_by(by as usize).map(|number| number.to_string()))
}

/// Its name is random, so any will do, as long as no verdict shows it.
pub fn mktemp(step: &mut Step, words: &[String]) -> Option<Status> {
    words.is_empty().then_some(())?;
    let file = format!("/tmp/tmp.{:010}", step.state.world.disk.written.len());
    step.open_to_write(&file, false)?;
    print_lines(step, [file])
}
