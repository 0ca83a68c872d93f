//! Small programs whose work can be told from their arguments and the image. With an option or an input that is not
//! known here, their output is unknown.

mod changes;
mod filters;
mod paths;
mod sed;
mod system;

pub use system::print_environment;

use super::builtins;
use super::state::Status;
use super::step::Step;
use super::syntax::Dialect;
use super::text::is_known;

/// `None` when it cannot be followed.
type Utility = fn(&mut Step, &[String]) -> Option<Status>;

const UTILITIES: &[(&str, Utility)] = &[
    ("true", |_, _| Some(Status::OK)),
    ("false", |_, _| Some(Status::Code(1))),
    ("echo", |step, words| Some(builtins::echo(step, words, Dialect::Bash))),
    ("printf", |step, words| Some(builtins::printf(step, words))),
    ("test", |step, words| Some(step.test(words))),
    ("sleep", system::sleep),
    ("uname", system::uname),
    ("arch", |step, _| system::uname(step, &["-m".into()])),
    ("id", system::id),
    ("whoami", |step, _| system::id(step, &["-un".into()])),
    ("printenv", system::printenv),
    ("which", system::which),
    ("seq", system::seq),
    ("mktemp", system::mktemp),
    ("dirname", paths::dirname),
    ("basename", paths::basename),
    ("readlink", paths::readlink),
    ("realpath", paths::realpath),
    ("ls", paths::ls),
    ("find", paths::find),
    ("cat", filters::cat),
    ("tee", filters::tee),
    ("grep", filters::grep),
    ("egrep", |step, words| filters::grep(step, &[&["-E".to_owned()], words].concat())),
    ("head", |step, words| filters::head_or_tail(step, words, true)),
    ("tail", |step, words| filters::head_or_tail(step, words, false)),
    ("sort", filters::sort),
    ("uniq", filters::uniq),
    ("cut", filters::cut),
    ("tr", filters::tr),
    ("paste", filters::paste),
    ("wc", filters::wc),
    ("awk", filters::awk),
    ("sed", sed::sed),
    ("mkdir", changes::mkdir),
    ("touch", changes::touch),
    ("ln", changes::ln),
    ("rm", changes::rm),
    ("cp", |step, words| changes::copy(step, words, false)),
    ("mv", |step, words| changes::copy(step, words, true)),
    ("chmod", changes::chmod),
    ("ldconfig", changes::ldconfig),
];

/// Those that may write the files that they are given.
const WRITERS: [&str; 8] = ["tee", "mkdir", "touch", "ln", "rm", "cp", "mv", "ldconfig"];

pub fn exists(name: &str) -> bool {
    UTILITIES.iter().any(|(known, _)| *known == name)
}

pub fn run(step: &mut Step, name: &str, arguments: &[String]) -> Status {
    let utility = UTILITIES.iter().find(|(known, _)| *known == name).map(|(_, utility)| utility);
    let has = |test: fn(&str) -> bool| arguments.iter().any(|word| test(word));
    let writes = WRITERS.contains(&name)
        || name == "sed" && has(|word| word.starts_with("-i") || word.starts_with("--in-place"))
        || name == "find" && has(|word| word.starts_with("-exec") || word == "-delete");
    match utility.and_then(|utility| utility(step, arguments)) {
        Some(status) => status,
        None if writes => changes::unfollowed(step, name, arguments),
        None => step.print_unknown(),
    }
}

fn print_lines<T: AsRef<str>>(step: &mut Step, lines: impl IntoIterator<Item = T>) -> Option<Status> {
    step.print(&lines.into_iter().map(|line| format!("{}\n", line.as_ref())).collect::<String>());
    Some(Status::OK)
}

/// The files one after another, or the input. `None` if any of it is not known, or is not there.
fn known_input(step: &mut Step, files: &[String]) -> Option<String> {
    let mut text = if files.is_empty() { step.input() } else { String::new() };
    for file in files {
        (text.is_empty() || text.ends_with('\n')).then_some(())?;
        text += &if file == "-" { step.input() } else { step.read(file)? };
    }
    (is_known(&text) && !text.contains('\0') && step.shell.affords(text.len() / 256)).then_some(text)
}
