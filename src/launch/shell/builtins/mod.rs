//! The commands that a shell carries out itself.

mod declare;
mod folders;
mod lookup;
mod print;
mod read;
mod settings;

pub use print::{echo, printf};
pub use settings::option_named;

use super::Shell;
use super::assignment::Setting;
use super::options::parse;
use super::state::{Flow, State, States, Status};
use super::step::Step;
use super::syntax::Dialect;
use super::text::{SPREAD, is_known, unknown};
use crate::base::text::UNKNOWN;

/// In dash an error in one of these ends the shell, and an assignment before it lasts.
const SPECIAL: &str = ". : break continue eval exec exit export local readonly return set shift times trap unset";
const IN_ALL: &str = "[ alias bg cd command echo false fg getopts hash jobs kill printf pwd read test true type ulimit umask unalias wait";
const IN_ASH: &str = "source let";
const IN_BASH: &str = "source let bind builtin caller compgen complete declare dirs disown enable history logout mapfile \
    popd pushd readarray shopt typeset";

fn lists(list: &str, name: &str) -> bool {
    list.split(' ').any(|known| known == name)
}

pub fn is_special(name: &str) -> bool {
    lists(SPECIAL, name)
}

pub fn exists(name: &str, dialect: Dialect) -> bool {
    let own = match dialect {
        Dialect::Dash => "",
        Dialect::Ash => IN_ASH,
        Dialect::Bash | Dialect::BashAsSh => IN_BASH,
    };
    !name.is_empty() && [SPECIAL, IN_ALL, own].iter().any(|list| lists(list, name))
}

impl Shell<'_> {
    pub(super) fn builtin(&mut self, state: State, name: &str, arguments: &[String], settings: &[Setting]) -> States {
        match name {
            "." | "source" => match arguments.strip_prefix(&["--".to_owned()]).unwrap_or(arguments) {
                [file, rest @ ..] => self.source(state, file, rest),
                [] => vec![state.with_status(Status::Failed)],
            },
            "eval" => self.eval(state, arguments),
            "exec" => match parse(if state.is_bash() { "+cla:" } else { "+" }, arguments) {
                Some(options) if options.operands.is_empty() => vec![state.with_status(Status::OK)],
                Some(options) => {
                    let mut state = state;
                    if options.has('c') {
                        state.variables = Default::default();
                    }
                    let is_login = options.has('l') || options.value('a').is_some_and(|name| name.starts_with('-'));
                    self.exec(state, &options.operands, is_login)
                }
                None => self.step(state, |step| step.die()),
            },
            "builtin" => self.deeper(state, |shell, state| shell.call(state, arguments, settings, false)),
            "command" => match parse("+pvV", arguments) {
                Some(options) if options.has('v') || options.has('V') => {
                    self.step(state, |step| lookup::command(step, &options.operands, options.has('v')))
                }
                Some(options) => {
                    self.deeper(state, |shell, state| shell.call(state, &options.operands, settings, false))
                }
                None => vec![state.with_status(Status::Failed)],
            },
            _ => self.step(state, |step| plain(step, name, arguments, settings)),
        }
    }

    fn eval(&mut self, state: State, arguments: &[String]) -> States {
        let text =
            arguments.strip_prefix(&["--".to_owned()]).filter(|_| state.is_bash()).unwrap_or(arguments).join(" ");
        if !text.is_empty() && text.chars().all(|c| [SPREAD, UNKNOWN, ' '].contains(&c)) {
            return self.step(state, |step| step.taint("evaluates text that is not in the image"));
        }
        self.run_text(state, &text, self.context.line)
    }
}

/// Those that run no other command.
fn plain(step: &mut Step, name: &str, arguments: &[String], settings: &[Setting]) -> Status {
    match name {
        ":" | "true" | "hash" | "disown" | "complete" | "bind" | "history" => Status::OK,
        "false" => Status::Code(1),
        "test" => step.test(arguments),
        "[" => match arguments.split_last() {
            Some((last, words)) if last == "]" => step.test(words),
            Some((last, _)) if !is_known(last) => Status::Unknown,
            _ => Status::Code(2),
        },
        "exit" | "logout" | "return" => leave(step, name, arguments),
        "break" | "continue" => leave_loop(step, name, arguments),
        "export" | "declare" | "typeset" | "local" | "readonly" => declare::declare(step, name, arguments, settings),
        "unset" => declare::unset(step, arguments),
        "let" => {
            let last = arguments.iter().map(|expression| step.try_number(expression)).reduce(|a, b| a.and(b)).flatten();
            last.map_or(Status::Code(1), |number| number.map_or(Status::Unknown, |number| (number != 0).into()))
        }
        "echo" => {
            let dialect = step.state.process.dialect;
            echo(step, arguments, dialect)
        }
        "printf" => printf(step, arguments),
        "read" => read::read(step, arguments),
        "mapfile" | "readarray" => read::mapfile(step, arguments),
        "getopts" => read::getopts(step, arguments),
        "set" => settings::set(step, arguments),
        "shopt" => settings::shopt(step, arguments),
        "shift" => settings::shift(step, arguments),
        "alias" | "unalias" => settings::alias(step, name == "alias", arguments),
        "trap" => trap(step, arguments),
        "cd" => folders::cd(step, arguments),
        "pwd" => folders::pwd(step, arguments.iter().any(|word| word == "-P")),
        "pushd" | "popd" => folders::push_or_pop(step, name == "pushd", arguments),
        "type" => lookup::kind(step, arguments),
        "compgen" => lookup::compgen(step, arguments),
        "enable" => step.taint("changes the shell's builtins"),
        "wait" if arguments.is_empty() => Status::OK,
        "umask" if !arguments.is_empty() => Status::OK,
        _ => {
            step.print(&unknown());
            Status::Unknown
        }
    }
}

fn leave(step: &mut Step, name: &str, arguments: &[String]) -> Status {
    let status = match arguments.first() {
        None => step.state.status,
        Some(code) if !is_known(code) => Status::Unknown,
        // Outside bash, anything but a plain number is a fatal error.
        Some(code) if !step.state.is_bash() && code.trim().parse::<u32>().is_err() => {
            return step.leave(Flow::Exit, Status::Code(2));
        }
        Some(code) => code.trim().parse::<i64>().map_or(Status::Failed, |code| Status::Code(code as u8)),
    };
    match name {
        "return" if step.shell.context.can_return => step.leave(Flow::Return, status),
        "return" if step.state.is_bash() && !step.state.has_option("posix") => step.complain(),
        _ => step.leave(Flow::Exit, status),
    }
}

fn leave_loop(step: &mut Step, name: &str, arguments: &[String]) -> Status {
    let asked = match arguments.first() {
        Some(count) if !is_known(count) => 1 + step.choose(step.shell.context.loops),
        count => count.and_then(|count| count.parse().ok()).unwrap_or(1),
    };
    match asked.min(step.shell.context.loops) {
        0 => Status::OK,
        loops => step.leave(if name == "break" { Flow::Break(loops) } else { Flow::Continue(loops) }, Status::OK),
    }
}

/// No signal is supposed to come before the job starts. The other traps run between commands, or may start the job.
fn trap(step: &mut Step, arguments: &[String]) -> Status {
    let action = arguments.first().map_or("", String::as_str);
    let is_set_for = |events: &[&str]| {
        action.len() > 1 && arguments[1..].iter().any(|it| events.contains(&it.to_uppercase().as_str()))
    };
    if step.state.process.dialect == Dialect::Dash && is_set_for(&["ERR", "DEBUG", "RETURN"]) {
        return step.complain();
    }
    let goes_on_after_errors = is_set_for(&["ERR"]) && !step.state.has_option("errexit");
    let changes_variables = ["=", "unset ", "source ", ". "].iter().any(|sign| action.contains(sign));
    if is_set_for(&["DEBUG", "RETURN"])
        || goes_on_after_errors && changes_variables
        || is_set_for(&["EXIT", "0"]) && action.contains("exec ")
    {
        let doubt = step.shell.doubt("sets a trap, which imglint does not follow");
        step.shell.gave_up.get_or_insert(doubt);
    } else if is_set_for(&["EXIT", "0"]) {
        step.print(&unknown());
    }
    Status::OK
}
