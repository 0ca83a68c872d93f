//! Running text as commands: a script, a sourced file, or what `eval` and `-c` are given.

use std::rc::Rc;

use super::Shell;
use super::disk::Sight;
use super::state::{Flow, State, States, Status};
use super::step::Step;
use super::syntax::{Dialect, NESTING_LIMIT, Parser, SyntaxError};
use super::text::{flat, is_known, unknown};
use crate::base::doubt::Doubt;
use crate::base::path;
use crate::launch::programs::PROGRAMS;
use crate::rootfs::Kind;

impl Shell<'_> {
    pub(super) fn run_text(&mut self, state: State, text: &str, first_line: usize) -> States {
        self.deeper(state, |shell, state| {
            shell.spend(text.len() / 256);
            let mut parser = Parser::new(text, first_line, state.process.dialect);
            let mut states = vec![state];
            let mut has_run = false;
            while states.iter().any(State::is_running) {
                let list = match parser.next_line() {
                    Ok(Some(list)) => list,
                    Ok(None) if has_run => break,
                    Ok(None) => return states.into_iter().map(|state| state.with_status(Status::OK)).collect(),
                    Err(error) => {
                        shell.context.line = parser.line;
                        return shell.each(states, |shell, state| shell.step(state, |step| step.refuse_text(error)));
                    }
                };
                if parser.needs_extglob {
                    states = shell.each(states, |shell, state| match state.has_option("extglob") {
                        true => vec![state],
                        false => shell.step(state, |step| step.refuse_text(SyntaxError::Malformed)),
                    });
                }
                has_run = true;
                shell.lines_read += 1;
                shell.context.line_count = shell.lines_read;
                states =
                    shell.list(states, &list).into_iter().map(|state| state.resumed_after(Flow::Abandon)).collect();
            }
            states
        })
    }

    /// As `.` does. Without arguments of its own, the file has the caller's.
    pub(super) fn source(&mut self, state: State, file: &str, arguments: &[String]) -> States {
        let has_own = !arguments.is_empty() && state.process.dialect != Dialect::Dash;
        let mut done = Vec::new();
        for (mut state, (file, text)) in self.forking(state, |step| step.sourced(&flat(file))) {
            let outer_arguments =
                has_own.then(|| std::mem::replace(&mut state.process_mut().arguments, arguments.to_vec()));
            let mut ways = match text {
                Some(Ok(text)) => self.run_file(state, &file, &text, true),
                Some(Err(unseen)) => self.step(state, |step| step.taint_by("sources", &unseen)),
                None if state.is_bash() && !state.has_option("posix") => vec![state.with_status(Status::Code(1))],
                None => self.step(state, |step| step.die()),
            };
            for (way, outer) in ways.iter_mut().zip(outer_arguments.iter().cycle()) {
                way.process_mut().arguments.clone_from(outer);
            }
            done.extend(ways);
        }
        done
    }

    /// A start-up file, which need not be there.
    pub(super) fn source_if_there(&mut self, states: States, file: &str) -> States {
        self.each(states, |shell, state| {
            let ways = shell.forking(state, |step| step.look(file) != Sight::Absent);
            let run = |(way, is_there): (State, bool)| {
                if is_there { shell.source(way.clone(), &way.absolute(file), &[]) } else { vec![way] }
            };
            ways.into_iter().flat_map(run).collect()
        })
    }

    pub(super) fn run_file(&mut self, state: State, file: &str, text: &str, is_sourced: bool) -> States {
        let outer = self.context.clone();
        self.context.enter(if is_sourced { "source" } else { "main" }, Rc::from(file));
        self.context.can_return = is_sourced;
        self.context.line = 1;
        let ways = self.run_text(state, text, 1);
        self.context = outer;
        ways.into_iter().map(|way| way.resumed_after(Flow::Return)).collect()
    }
}

impl Step<'_, '_> {
    /// What our parser refuses, a real shell may take. So the script is not taken to end here.
    fn refuse_text(&mut self, error: SyntaxError) -> Status {
        let doubt = self.shell.doubt(&match error {
            SyntaxError::Malformed => "has a syntax error, or syntax that imglint does not know".to_owned(),
            SyntaxError::TooDeep => format!("nests deeper than the limit of {NESTING_LIMIT}"),
        });
        self.shell.gave_up.get_or_insert(doubt.clone());
        self.state.variables.taint(doubt);
        Status::Unknown
    }

    /// `unseen` names a file, and says why it cannot be read.
    pub fn taint_by(&mut self, verb: &str, unseen: &Doubt) -> Status {
        let doubt = self.shell.doubt(&format!("{verb} {}", unseen.why));
        self.state.variables.taint(Doubt { help: unseen.help.clone().or(doubt.help), why: doubt.why });
        self.print(&unknown());
        Status::Unknown
    }

    /// The file's path, and its text. A bare name is looked for on `PATH`, and by bash in the working folder too.
    fn sourced(&mut self, name: &str) -> (String, Option<Result<String, Doubt>>) {
        let mut file = name.to_owned();
        if !name.contains('/') {
            let mut on_path = self.search_path().into_iter().map(|folder| path::join(&folder, name));
            match on_path.find(|file| matches!(self.look(file), Sight::There(found) if found.node.kind == Kind::File)) {
                Some(found) => file = found,
                None if is_known(name) && (!self.state.is_bash() || self.state.has_option("posix")) => {
                    return (file, None);
                }
                None => {}
            }
        }
        let absolute = path::clean(&self.state.absolute(&file));
        let text = match self.read_script(&file) {
            Some(Err(_)) if let Some(known) = PROGRAMS.host_script(&absolute) => Some(Ok(known.to_owned())),
            None if self.state.world.disk.has_run_unknown && self.look(&file) == Sight::Absent => Some(Err(
                Doubt::new(format!("{absolute}, which is not in the image and which a program may have made")),
            )),
            text => text,
        };
        (file, text)
    }
}
