//! The programs that may be the job, each as it starts.

use super::disk::Disk;
use super::limits::too_many_ways;
use super::text::USERS_COMMAND;
use super::variables::Variables;
use crate::rootfs::User;

const JOB_LIMIT: usize = 16;

/// How likely a program is to be the job. On each way, only those of the highest rank count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// Any program that imglint does not know. Only the last one counts.
    Possible,
    /// An interpreter with a script.
    Likely,
    /// A launcher, or the program that takes the first process's place.
    Sure,
    /// The command that the container was given.
    Given,
}

/// A program as it starts.
#[derive(Clone, PartialEq)]
pub struct Job {
    pub rank: Rank,
    pub words: Vec<String>,
    pub variables: Variables,
    pub user: User,
    pub folder: String,
    pub disk: Disk,
}

pub fn is_users_command(words: &[String]) -> bool {
    words.first().is_some_and(|word| word.starts_with(USERS_COMMAND))
}

/// With `outranks`, it ran after the others on the same way. Otherwise it is from another way.
pub fn add(jobs: &mut Vec<Job>, job: Job, outranks: bool) {
    if outranks {
        if jobs.iter().any(|known| known.rank > job.rank) {
            return;
        }
        jobs.retain(|known| known.rank == job.rank && job.rank != Rank::Possible);
    }
    if jobs.iter().any(|known| {
        (known.rank, &known.variables, &known.user) == (job.rank, &job.variables, &job.user) && known.disk == job.disk
    }) {
        return;
    }
    let is_full = jobs.len() >= JOB_LIMIT;
    match jobs.last_mut().filter(|_| is_full) {
        Some(last) => {
            last.variables = last.variables.joined(&job.variables, true, &too_many_ways().into());
            last.disk.join(&job.disk);
            last.rank = last.rank.max(job.rank);
        }
        None => jobs.push(job),
    }
}
