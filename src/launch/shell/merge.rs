//! Keeping the number of ways small. A merge may lose what went with what, and never a possibility.

use std::rc::Rc;

use super::job;
use super::limits::{WAY_LIMIT, too_many_ways};
use super::state::{Process, State, States, Status};
use super::text::{SPREAD, covering};
use crate::launch::variables::VARIABLES;

/// Beyond this many ways, those that differ only in variables become one.
const EXACT_LIMIT: usize = 8;
pub fn merged(states: States) -> States {
    if states.len() < 2 {
        return states;
    }
    let is_alike =
        |a: &State, b: &State| (a.flow, a.status, &a.process, &a.world) == (b.flow, b.status, &b.process, &b.world);
    let decides_alike = |a: &State, b: &State| {
        VARIABLES.deciding.iter().all(|name| a.variables.slot(name) == b.variables.slot(name)) && is_alike(a, b)
    };
    let mut states = folded(states, |a, b| a == b);
    if states.len() > EXACT_LIMIT {
        states = folded(states, decides_alike);
    }
    if states.len() > 2 * EXACT_LIMIT {
        states = folded(states, is_alike);
    }
    if states.len() > WAY_LIMIT {
        states = folded(states, |a, b| (a.flow, a.status.is_ok()) == (b.flow, b.status.is_ok()));
    }
    states
}

fn folded(states: States, belong_together: impl Fn(&State, &State) -> bool) -> States {
    let mut kept: States = Vec::new();
    for state in states {
        match kept.iter_mut().find(|known| belong_together(known, &state)) {
            Some(known) => *known = known.joined(&state, false),
            None => kept.push(state),
        }
    }
    kept
}

impl State {
    /// A state that stands for both. With `widens`, joining ever more states comes to rest.
    pub fn joined(&self, other: &Self, widens: bool) -> Self {
        let mut joined = self.clone();
        joined.trail.meet(&other.trail);
        if self == other {
            return joined;
        }
        joined.variables = self.variables.joined(&other.variables, widens, &Rc::new(too_many_ways()));
        if self.status != other.status {
            let both_fail = [self, other].iter().all(|it| it.status.is_ok() == Some(false));
            joined.status = if both_fail { Status::Failed } else { Status::Unknown };
        }
        if self.world != other.world {
            let world = joined.world_mut();
            world.disk.join(&other.world.disk);
            for (pipe, text) in &mut world.pipes {
                *text = covering(text, other.world.pipes.get(pipe).map_or("", String::as_str));
            }
            for job in &other.world.jobs {
                job::add(&mut world.jobs, job.clone(), false);
            }
            world.unjudged.extend(other.world.unjudged.iter().cloned());
        }
        if self.process != other.process {
            let process = joined.process_mut();
            if process.arguments != other.process.arguments {
                process.arguments = vec![SPREAD.into()];
            }
            process.folder = covering(&process.folder, &other.process.folder);
            let rest = Process {
                arguments: process.arguments.clone(),
                folder: process.folder.clone(),
                ..Process::clone(&other.process)
            };
            if rest != *process {
                joined.variables.taint(too_many_ways());
            }
        }
        joined
    }
}
