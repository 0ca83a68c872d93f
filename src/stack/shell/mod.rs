//! Follows start-up scripts far enough to learn what they export. Nothing is ever run.
//!
//! Where a condition cannot be decided, both ways are followed, each in its own [`State`]. A value that cannot be known
//! holds [`UNKNOWN`].

mod builtins;
mod control;
mod expand;
mod job;
mod parse;
mod state;
mod test;

use std::collections::HashSet;

use super::{Launch, Site, Start};
use crate::base::path;
use crate::base::text::UNKNOWN;
use crate::index::elf::{Binary, is_shell};
pub use job::is_mpi;
use state::{Flow, State, States};

const DEPTH_LIMIT: usize = 60;
const STEP_LIMIT: usize = 50_000;

pub struct Shell<'a> {
    site: &'a Site,
    states: States,
    /// The script and line being followed.
    file: String,
    line: usize,
    sourced: HashSet<String>,
    depth: usize,
    steps: usize,
    /// Set when the whole start command is known: the state in which each program that may be the job starts.
    jobs: Option<Vec<(job::Rank, State)>>,
}

impl<'a> Shell<'a> {
    pub fn new(site: &'a Site, launch: &Launch) -> Self {
        let states = vec![State::new(launch, &site.files().working_folder)];
        Self { site, states, file: String::new(), line: 0, sourced: HashSet::new(), depth: 0, steps: 0, jobs: None }
    }

    /// What a login shell reads.
    pub fn log_in(&mut self) {
        self.source_once("/etc/profile");
        let home = self.states.first().and_then(|state| state.get("HOME")).unwrap_or_default().to_owned();
        if let Some(own) = [".bash_profile", ".bash_login", ".profile"]
            .map(|name| path::join(&home, name))
            .iter()
            .find(|file| self.site.files().exists(file))
        {
            self.source_once(own);
        }
    }

    pub fn source_variable(&mut self, name: &str) {
        if let Some(file) = self.states.first().and_then(|state| state.get(name)).map(str::to_owned) {
            self.source_once(&file);
        }
    }

    pub fn source_once(&mut self, file: &str) {
        if self.site.files().real_path(file).is_some_and(|real| !self.sourced.contains(&real)) {
            let states = std::mem::take(&mut self.states);
            self.states = self.each(states, |shell, state| shell.source(state, file));
        }
    }

    /// Follows the image's start command. An entrypoint is given the user's own command, which we do not know.
    pub fn start(&mut self, command: &[String], takes_command: bool) {
        let words: Vec<String> = command.iter().cloned().chain(takes_command.then(|| UNKNOWN.to_string())).collect();
        (self.file, self.line) = ("the image's start command".into(), 1);
        let states = std::mem::take(&mut self.states);
        self.states = self.each(states, |shell, state| shell.exec(state, &words));
    }

    /// Ways that end the container are dropped, unless all do.
    pub fn launches(self) -> Vec<Launch> {
        let (failed, started): (States, States) = self.states.into_iter().partition(|state| state.flow == Flow::Exited);
        let mut states = state::merged_by_relevance(
            if started.is_empty() { failed } else { started }.into_iter().map(State::ended).collect(),
        );
        states.sort_by_key(|state| state.branches_taken);
        states.into_iter().map(|state| state.into_launch(Start::Shell)).collect()
    }

    fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }

    /// Runs `step` on each state that is still running.
    fn each(&mut self, states: States, mut step: impl FnMut(&mut Self, State) -> States) -> States {
        let mut next = Vec::new();
        for state in states {
            if state.flow == Flow::Running { next.extend(step(self, state)) } else { next.push(state) }
        }
        state::merged(next)
    }

    fn opaque(&self, mut state: State, what: &str) -> States {
        state.opaque.insert(format!("{}: {what}", self.place()));
        state.output.push(UNKNOWN);
        state.with_status(None)
    }

    fn source(&mut self, state: State, file: &str) -> States {
        let file = state.absolute(file);
        if file.contains(UNKNOWN) || self.site.is_host_path(&file) && !self.site.files().exists(&file) {
            return self.opaque(state, "sources a file that is not in the image");
        }
        let (text, doubts) = self.site.files().doubting(|| self.site.files().text(&file));
        let Some(text) = text else {
            return if doubts.is_empty() { state.with_status(Some(false)) } else { self.opaque(state, &doubts[0]) };
        };
        self.sourced.extend(self.site.files().real_path(&file));
        let outer = (std::mem::replace(&mut self.file, file), std::mem::replace(&mut self.line, 1));
        let states = self.run_text(state, &text, true);
        (self.file, self.line) = outer;
        states.into_iter().map(|state| state.resume_after(Flow::Returned)).collect()
    }

    /// `own_lines` is false for text that has no file of its own, such as that of an `eval`.
    fn run_text(&mut self, state: State, text: &str, own_lines: bool) -> States {
        match parse::program(text, if own_lines { 0 } else { self.line.saturating_sub(1) }) {
            Ok(program) => program.complete_commands.iter().fold(vec![state], |states, list| self.list(states, list)),
            Err(cause) => self.opaque(state, cause),
        }
    }

    /// Replaces the shell with a program. If that is a shell script, or a wrapper around one, it is followed too.
    fn exec(&mut self, mut state: State, words: &[String]) -> States {
        let is_exact = self.jobs.is_some();
        for (at, word) in
            words.iter().enumerate().take_while(|(_, word)| !word.contains(UNKNOWN) || word.contains('=') || is_exact)
        {
            if let Some((name, value)) = word.split_once('=').filter(|_| job::is_setting(words, at)) {
                state.set(name, vec![value.to_owned()], self.place());
                state.export(name, true);
                continue;
            } else if is_exact && job::is_interpreter(word) {
                break;
            }
            let rest = &words[at + 1..];
            let operand = rest.iter().position(|word| !word.starts_with('-') && word != "pipefail");
            let states = match (is_shell(word), operand) {
                (true, Some(operand)) if rest[operand].contains(UNKNOWN) && !is_exact => break,
                (true, Some(operand)) => {
                    let (flags, text) = (&rest[..operand], &rest[operand]);
                    let entered = self.enter(state, word, flags);
                    self.each(entered, |shell, state| {
                        if job::has_flag(flags, 'c') {
                            shell.run_text(
                                state.in_new_shell(word, rest.get(operand + 2..).unwrap_or_default()),
                                text,
                                false,
                            )
                        } else {
                            shell.source(state.in_new_shell(text, &rest[operand + 1..]), text)
                        }
                    })
                }
                (true, None) => break,
                (false, _) => match self.site.files().doubting(|| self.script(&state, word)) {
                    (Some(script), _) => {
                        let entered = self.enter_script(state, &script);
                        self.each(entered, |shell, state| shell.source(state.in_new_shell(&script, rest), &script))
                    }
                    (None, doubts)
                        if is_exact
                            && job::may_be_script(words, at)
                            && (!doubts.is_empty() || word.contains(UNKNOWN)) =>
                    {
                        self.opaque(state, &format!("runs {word}, which is not in the image"))
                    }
                    (None, _) => continue,
                },
            };
            return states
                .into_iter()
                .map(|state| if state.flow == Flow::Exited { state } else { state.with_flow(Flow::Replaced) })
                .collect();
        }
        self.note_job(&state, words);
        vec![state.with_flow(Flow::Replaced)]
    }

    /// The path of a command, if it is a shell script.
    fn script(&self, state: &State, command: &str) -> Option<String> {
        let files = self.site.files();
        let search = state
            .get("PATH")
            .unwrap_or("/usr/local/bin:/usr/bin:/bin")
            .split(':')
            .map(|folder| path::join(folder, command));
        let candidates: Vec<String> =
            if command.contains('/') { vec![state.absolute(command)] } else { search.collect() };
        let found = candidates.into_iter().filter(|file| !file.contains(UNKNOWN)).find(|file| files.exists(file))?;
        let binary = files.binary(&files.resolve(&found).ok()?)?;
        matches!(binary, Binary::Script { for_shell: true }).then_some(found)
    }
}
