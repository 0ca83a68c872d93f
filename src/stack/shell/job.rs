//! Following a start command that is known in full, such as a pod's, to the program that is its job.

use std::sync::LazyLock;

use serde::Deserialize;

use super::Shell;
use super::state::{self, Flow, State, States};
use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;
use crate::index::elf::is_shell;
use crate::stack::Launch;

static PROGRAMS: LazyLock<Programs> = LazyLock::new(|| built_in(include_str!("../../../rules/programs.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Programs {
    launchers: Vec<Glob>,
    interpreters: Vec<Glob>,
    wrappers: Vec<Glob>,
    mpi: Vec<Glob>,
}

/// How likely a program is to be the job. Only those of the highest rank count.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Other,
    Interpreter,
    Launcher,
}

fn is(programs: &[Glob], word: &str) -> bool {
    Glob::any(programs, path::file_name(word))
}

pub fn is_interpreter(word: &str) -> bool {
    is(&PROGRAMS.interpreters, word)
}

pub fn is_mpi(word: &str) -> bool {
    is(&PROGRAMS.mpi, word)
}

/// The word is `NAME=value` to `env`, or to `mpirun -x`.
pub fn is_setting(words: &[String], at: usize) -> bool {
    let before = &words[..at];
    let to_mpi = before.last().is_some_and(|flag| flag == "-x") && before.iter().any(|word| is_mpi(word));
    to_mpi || before.iter().any(|word| path::file_name(word) == "env") && !words[at].starts_with('-')
}

/// Other words are arguments, such as a folder of data on a volume.
pub fn may_be_script(words: &[String], at: usize) -> bool {
    let is_prefix = |word: &String| word.contains('=') || path::file_name(word) == "env";
    words[..at].iter().all(is_prefix) || words[at].ends_with(".sh")
}

pub fn has_flag(flags: &[String], letter: char) -> bool {
    flags.iter().any(|flags| flags.starts_with('-') && !flags.starts_with("--") && flags.contains(letter))
}

impl Shell<'_> {
    /// One launch for each way in which the job may start.
    pub fn job_launches(mut self, command: &[String]) -> Vec<Launch> {
        self.jobs = Some(Vec::new());
        self.start(command, false);
        let jobs = self.jobs.take().unwrap_or_default();
        if let Some(best) = jobs.iter().map(|(rank, _)| *rank).max() {
            let ended = std::mem::take(&mut self.states).into_iter().filter(|_| best == Rank::Other);
            let started = jobs.into_iter().filter(|(rank, _)| *rank == best).map(|(_, state)| state);
            self.states = state::merged(started.chain(ended).collect());
        }
        self.launches()
    }

    /// What a new shell reads before its commands. A start that is only supposed has read all of it already.
    pub(super) fn enter(&mut self, state: State, program: &str, flags: &[String]) -> States {
        let outer = std::mem::replace(&mut self.states, vec![state]);
        if self.jobs.is_some() {
            if has_flag(flags, 'l') || flags.iter().any(|flag| flag == "--login") {
                self.log_in();
            }
            if program.contains("bash") {
                self.source_variable("BASH_ENV");
            }
        }
        std::mem::replace(&mut self.states, outer)
    }

    pub(super) fn enter_script(&mut self, state: State, script: &str) -> States {
        let text = self.site.files().doubting(|| self.site.files().text(script)).0.unwrap_or_default();
        let first = text.lines().next().unwrap_or_default();
        self.enter(state, first, &first.split_whitespace().map(str::to_owned).collect::<Vec<_>>())
    }

    pub(super) fn note_job(&mut self, state: &State, words: &[String]) {
        let has = |programs: &[Glob]| words.iter().any(|word| is(programs, word));
        if has(&PROGRAMS.launchers) {
            self.add_job(Rank::Launcher, state);
        } else if has(&PROGRAMS.interpreters) {
            self.add_job(Rank::Interpreter, state);
        }
    }

    fn add_job(&mut self, rank: Rank, state: &State) {
        let Some(jobs) = &mut self.jobs else { return };
        let is_known = |(known, other): &(Rank, State)| {
            *known == rank && other.opaque == state.opaque && other.relevant().eq(state.relevant())
        };
        if !jobs.iter().any(is_known) {
            jobs.push((rank, state.clone().ended()));
        }
    }

    pub(super) fn starts_program(&self, state: &State, words: &[String]) -> bool {
        self.jobs.is_some() && words.first().is_some_and(|name| !state.functions.contains_key(name))
    }

    /// A child's variables die with it, so all that is kept is whether it was the job.
    pub(super) fn follow_child(&mut self, parent: &State, child: State, words: &[String]) {
        let (name, programs) = (&words[0], &*PROGRAMS);
        let runs_its_arguments = is_shell(name)
            || [&programs.wrappers, &programs.launchers, &programs.interpreters].iter().any(|it| is(it, name));
        let is_script = || self.site.files().doubting(|| self.script(&child, name)).0.is_some();
        // Any other program only takes them as data, as `chmod +x run.sh` does.
        let words = match () {
            () if runs_its_arguments || name.contains('/') && is_script() => words,
            () if name.contains('/') || name.ends_with(".sh") || child.relevant().ne(parent.relevant()) => &words[..1],
            () => return,
        };
        let line = self.line;
        for ended in self.exec(child, words).iter().filter(|ended| ended.flow != Flow::Exited) {
            if ended.opaque.len() > parent.opaque.len() {
                self.add_job(Rank::Interpreter, ended);
            } else if ended.relevant().ne(parent.relevant()) {
                self.add_job(Rank::Other, ended);
            }
        }
        self.line = line;
    }
}
