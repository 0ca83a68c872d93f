//! From the ways that the scripts have ended in to the launches that are judged.

use std::collections::BTreeSet;

use super::Shell;
use super::disk::Sight;
use super::job::{Job, Rank};
use super::limits::too_many_ways;
use super::state::{Flow, State, States, Trail};
use super::text::{is_known, outside};
use super::variables::Variables;
use crate::base::doubt::{Doubt, Unjudged};
use crate::base::path;
use crate::launch::variables::{VARIABLES, is_relevant};
use crate::loader::{LIBRARY_PATH, has_relative_folder};

const LAUNCH_LIMIT: usize = 16;

/// One way in which the job may start.
#[derive(Clone)]
pub struct Ending {
    pub job: Job,
    pub trail: Trail,
    pub unjudged: BTreeSet<Unjudged>,
}

impl Shell<'_> {
    /// The first leaves out all that is undecidable.
    pub(super) fn endings(&mut self, states: States) -> Vec<Ending> {
        let best = states.iter().flat_map(|state| &state.world.jobs).map(|job| job.rank).max();
        let has_failed = |state: &State| state.flow == Flow::Halted || state.status.is_ok() == Some(false);
        let mut endings = Vec::new();
        for state in &states {
            // A way that fails before its real job has none. One that ends well may have had a lesser one.
            let counts = |job: &&Job| Some(job.rank) == best || !has_failed(state) && job.rank > Rank::Possible;
            let mut jobs: Vec<Job> = state.world.jobs.iter().filter(counts).cloned().collect();
            if best <= Some(Rank::Possible) && has_failed(state) && state.flow != Flow::Halted {
                jobs.clear();
            } else if best.is_none() || best == Some(Rank::Possible) && self.takes_command {
                jobs = vec![Job::of(state, &[], Rank::Possible)];
            }
            endings.extend(jobs.into_iter().map(|job| ending(state, job)));
        }
        if endings.is_empty() {
            for state in &states {
                let mut job = Job::of(state, &[], Rank::Possible);
                let place = state.trail.last_place.as_deref().unwrap_or("its last line");
                let doubt = Doubt::new(format!("the start-up scripts fail at {place}, before they start a job"));
                job.variables
                    .taint(doubt.help("give them the variables and files that they need, with --env and --mount"));
                endings.push(ending(state, job));
            }
        }
        for ending in &mut endings {
            self.gave_up.iter().for_each(|doubt| ending.job.variables.taint(doubt.clone()));
            self.forget_made_folders(&mut ending.job, &states[0]);
        }
        endings.sort_by_key(|ending| ending.trail.branches_taken);
        decided(endings)
    }

    /// A folder of the search path may be one that an unpacking program has made.
    fn forget_made_folders(&mut self, job: &mut Job, like: &State) {
        let list = job.variables.guess(LIBRARY_PATH).unwrap_or_default().to_owned();
        for folder in
            list.split(':').filter(|folder| is_known(folder) && job.disk.may_have_been_made(folder)).collect::<Vec<_>>()
        {
            let mut state = like.clone();
            state.world_mut().disk = job.disk.clone();
            let missing =
                self.forking(state, |step| step.destination(folder).filter(|_| step.look(folder) == Sight::Unknown));
            for real in missing.into_iter().filter_map(|(_, real)| real) {
                job.disk.forget(
                    &real,
                    &format!("{} is not in the image, and a program may have made it", path::clean(folder)),
                );
            }
        }
    }
}

fn ending(state: &State, job: Job) -> Ending {
    Ending { job, trail: state.trail.clone(), unjudged: state.world.unjudged.clone() }
}

/// Makes ways of the possible values of the variables that matter, the deciding ones first. What does not fit stays
/// undecided.
fn decided(endings: Vec<Ending>) -> Vec<Ending> {
    let undecided =
        |ending: &Ending| ending.job.variables.undecided().map(|(name, _)| name.to_owned()).collect::<Vec<_>>();
    let others: BTreeSet<String> = endings.iter().flat_map(undecided).filter(|name| is_relevant(name)).collect();
    let mut endings = distinct(endings);
    if endings.len() > LAUNCH_LIMIT {
        endings = joined(endings);
    }
    for name in VARIABLES.deciding.iter().chain(&others) {
        let ways = |ending: &Ending| {
            let slot = ending.job.variables.slot(name);
            let way = |variable| {
                let mut way = ending.clone();
                way.job.variables.put(name, variable);
                if slot.len() > 1 {
                    let value = outside(way.job.variables.guess(name).unwrap_or("unset"));
                    way.trail.guessed(Doubt::new(format!("the scripts leave {name} {value}")), false);
                }
                way
            };
            slot.iter().cloned().map(way).collect::<Vec<_>>()
        };
        let split = distinct(endings.iter().flat_map(ways).collect());
        if split.len() <= LAUNCH_LIMIT {
            endings = split;
        }
    }
    endings
}

fn relevant(variables: &Variables) -> Variables {
    variables.with_only(|name| is_relevant(name) || name == "HOME")
}

fn folded(endings: Vec<Ending>, is_alike: impl Fn(&Job, &Job) -> bool) -> Vec<Ending> {
    let mut kept: Vec<Ending> = Vec::new();
    for ending in endings {
        match kept.iter_mut().find(|known| is_alike(&known.job, &ending.job)) {
            Some(known) => {
                known.job.variables = known.job.variables.joined(&ending.job.variables, false, &too_many_ways().into());
                known.job.disk.join(&ending.job.disk);
                known.trail.meet(&ending.trail);
                known.unjudged.extend(ending.unjudged);
            }
            None => kept.push(ending),
        }
    }
    kept
}

fn distinct(endings: Vec<Ending>) -> Vec<Ending> {
    folded(endings, |a, b| {
        relevant(&a.variables) == relevant(&b.variables)
            && (&a.user, a.disk.bearing_changes()) == (&b.user, b.disk.bearing_changes())
            && (!a.variables.guess(LIBRARY_PATH).is_some_and(has_relative_folder) || a.folder == b.folder)
    })
}

/// As few as the limit needs.
fn joined(endings: Vec<Ending>) -> Vec<Ending> {
    let by_deciding = folded(endings, |a, b| {
        VARIABLES.deciding.iter().all(|name| a.variables.slot(name) == b.variables.slot(name)) && a.user == b.user
    });
    if by_deciding.len() > LAUNCH_LIMIT { folded(by_deciding, |a, b| a.user == b.user) } else { by_deciding }
}
