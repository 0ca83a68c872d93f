//! Telling which of the programs that the scripts start is the job.

use super::Shell;
use super::job::{Job, Rank, add, is_users_command};
use super::state::{State, States, Stream};
use crate::base::path;
use crate::launch::programs::{PROGRAMS, is_among};

impl Shell<'_> {
    pub(super) fn is_given(&self, words: &[String]) -> bool {
        is_users_command(words) || !self.given.is_empty() && words == self.given
    }

    pub(super) fn job(&mut self, state: State, words: &[String]) -> States {
        let is_interpreter = is_among(&PROGRAMS.interpreters, &words[0]);
        // Such as `python -c`, or one whose answer the script goes on with.
        let is_errand = self.context.is_substituted || is_interpreter && is_errand(&state, &words[1..]);
        let rank = match () {
            () if self.stops_at_sshd && path::file_name(&words[0]) == "sshd" => Rank::Given,
            () if is_errand || !is_interpreter && self.context.is_tested && !self.context.is_launched => Rank::Possible,
            () if !self.context.is_child || self.context.is_launched => Rank::Sure,
            () if is_interpreter => Rank::Likely,
            () => Rank::Possible,
        };
        self.job_of_rank(state, words, rank)
    }

    pub(super) fn job_of_rank(&mut self, mut state: State, words: &[String], rank: Rank) -> States {
        let is_sought = self.stops_at_mpi && is_among(&PROGRAMS.mpi, words.first().map_or("", String::as_str));
        let rank = if is_sought || self.is_given(words) && !self.stops_at_mpi { Rank::Given } else { rank };
        if !self.context.is_substituted || rank > Rank::Possible {
            let job = Job::of(&state, words, rank);
            add(&mut state.world_mut().jobs, job, true);
        }
        let name = words.first().map_or("", |word| path::file_name(word));
        // What the job itself writes comes too late to matter.
        let written = if rank >= Rank::Sure { &[] } else { words.get(1..).unwrap_or_default() };
        self.step(state, |step| step.ran_unknown(name, written))
    }
}

fn is_errand(state: &State, arguments: &[String]) -> bool {
    let mut words = arguments
        .iter()
        .map(String::as_str)
        .skip_while(|word| ["-u", "-B", "-I", "-E", "-s", "-S", "-O"].contains(word));
    match words.next() {
        Some("-c" | "-V" | "--version") => true,
        Some("-m") => words.next().is_some_and(|module| PROGRAMS.errand_modules.iter().any(|known| known == module)),
        Some("-") | None => state.stream(0) != Stream::Outside,
        Some(_) => false,
    }
}

impl Job {
    pub fn of(state: &State, words: &[String], rank: Rank) -> Self {
        Self {
            rank,
            words: words.to_vec(),
            variables: state.variables.passed_on(),
            user: state.process.user.clone(),
            folder: state.process.folder.clone(),
            disk: state.world.disk.clone(),
        }
    }
}
