//! Starting another program: a shell, a script, a wrapper around a command, a small utility, or the job.

mod conda;
mod new_shell;
mod pam;
mod unfollowed;
mod users;
mod wrappers;

use super::disk::Sight;
use super::job::is_users_command;
use super::search::{Program, SYSTEM_FOLDERS};
use super::state::{Flow, State, States, Status};
use super::step::Step;
use super::text::is_known;
use super::{Shell, utilities};
use crate::base::path;
use crate::elf::{Binary, is_shell};
use crate::launch::programs::{PROGRAMS, is_among};

/// What a file that is run turns out to be.
enum Content {
    Binary,
    /// With the words of its `#!` line.
    Script(Vec<String>),
    /// A shell runs it itself.
    Text,
    Unread,
}

impl Shell<'_> {
    pub(super) fn spawn(&mut self, state: State, words: &[String]) -> States {
        self.subshell(state, |shell, inner| shell.exec(inner, words, false))
    }

    /// The program takes this process's place, so every way ends. With `is_login` its name starts with a hyphen.
    pub(super) fn exec(&mut self, mut state: State, words: &[String], is_login: bool) -> States {
        if words.is_empty() {
            return vec![state.with_flow(Flow::Exit)];
        }
        state.trail.last_place = Some(self.place());
        let ways = self.deeper(state, |shell, state| {
            let found = shell.forking(state, |step| step.find_program(&words[0]));
            found.into_iter().flat_map(|(state, program)| shell.run_program(state, program, words, is_login)).collect()
        });
        ways.into_iter().map(|way| if way.flow == Flow::Halted { way } else { way.with_flow(Flow::Exit) }).collect()
    }

    fn run_program(&mut self, mut state: State, program: Program, words: &[String], is_login: bool) -> States {
        let name = path::file_name(&words[0]);
        state.variables = state.variables.passed_on();
        let file = match &program {
            _ if is_users_command(words) => return self.job(state, words),
            Program::At(file) => Some(file.clone()),
            Program::Missing | Program::Unknown => None,
        };
        if let Some(root) = file.as_ref().and_then(|file| conda::root_of(&state, file, name)) {
            return self.conda(state, &root, words);
        }
        let has_model = utilities::exists(name) || PROGRAMS.knows(name);
        let is_systems = file.as_ref().is_some_and(|file| SYSTEM_FOLDERS.contains(&path::parent(file)));
        let content = match &file {
            Some(file) if !(is_systems && (has_model || is_shell(name))) => content_of(&state, file),
            _ => Content::Binary,
        };
        match (content, file) {
            (Content::Script(line), Some(file)) if runs_shell(&line) => {
                return self.exec(state, &[&line[..], &[file], &words[1..]].concat(), false);
            }
            (Content::Script(line), _) if line.last().is_some_and(|word| word.ends_with('\r')) => {
                return vec![state.with_status(Status::Code(127))];
            }
            (Content::Text, Some(file)) => {
                let shell = if state.is_bash() { "bash" } else { "/bin/sh" };
                return self.exec(state, &[&[shell.to_owned(), file], &words[1..]].concat(), false);
            }
            (Content::Unread, _) if !has_model => return self.unseen_program(state, words),
            _ => {}
        }
        let is_taken_for_granted =
            self.depth <= 1 || is_among(&PROGRAMS.launchers, name) || is_among(&PROGRAMS.interpreters, name);
        match name {
            _ if program == Program::Missing && !is_taken_for_granted && !self.is_given(words) => {
                self.step(state, |step| step.missing(&words[0]))
            }
            _ if is_shell(name) => self.new_shell(state, &program, words, is_login),
            "env" => self.env(state, &words[1..]),
            "xargs" => self.xargs(state, &words[1..]),
            "su" | "runuser" | "sudo" | "gosu" | "su-exec" | "setpriv" => self.as_other_user(state, name, words),
            _ if utilities::exists(name) => self.step(state, |step| utilities::run(step, name, &words[1..])),
            _ if is_among(&PROGRAMS.wrappers, name) => self.wrapper(state, words),
            _ if is_among(&PROGRAMS.launchers, name) => self.launcher(state, words),
            _ if program == Program::Unknown && !has_model && may_be_script(&words[0]) => {
                self.unseen_program(state, words)
            }
            _ => self.unfollowed(state, words),
        }
    }
}

/// A program by a bare name is the system's, and a path into a volume is likely someone's script.
fn may_be_script(command: &str) -> bool {
    command.contains('/') || command.ends_with(".sh") || !is_known(command)
}

fn runs_shell(line: &[String]) -> bool {
    line.iter().flat_map(|word| word.split(' ')).take(3).any(is_shell)
}

fn content_of(state: &State, file: &str) -> Content {
    let files = &state.world.disk.files;
    let read = || match files.binary(&files.resolve(&state.absolute(file)).ok()?)? {
        Binary::Script { for_shell: false } => Some(Content::Script(Vec::new())),
        Binary::Script { .. } => {
            let text = files.text(&state.absolute(file))?;
            let line = text.split('\n').next()?.get(2..)?.trim_matches([' ', '\t']);
            // The kernel passes all that follows the interpreter as one word.
            let words = line.splitn(2, [' ', '\t']).map(|word| word.trim_start_matches([' ', '\t']).to_owned());
            Some(Content::Script(words.collect()))
        }
        Binary::NotElf => Some(Content::Text),
        _ => Some(Content::Binary),
    };
    files.doubts.during(read).0.unwrap_or(Content::Unread)
}

impl Step<'_, '_> {
    fn missing(&mut self, command: &str) -> Status {
        self.complain();
        Status::Code(if command.contains('/') && self.look(command) != Sight::Absent { 126 } else { 127 })
    }
}
