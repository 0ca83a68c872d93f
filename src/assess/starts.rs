//! The ways that an image's job may start at a place, and the stacks under each.

use std::collections::BTreeSet;
use std::rc::Rc;

use tracing::debug;

use crate::base::doubt::{Doubt, Unjudged};
use crate::base::text::counted;
use crate::launch::{Launch, Route};
use crate::mount::{MountedImage, Start};
use crate::nccl::Nccl;
use crate::policy::{Facts, nccl_stacks};
use crate::stack::Stack;
use crate::transport::Transport;

/// The stacks under one launch.
pub struct Run {
    pub launch: Launch,
    /// As the launch's scripts leave it.
    pub mounted: Rc<MountedImage>,
    /// One for each stack. The first is that of a plain program.
    pub facts: Vec<Facts>,
    /// Why more of them may use NCCL.
    pub doubts: Vec<Doubt>,
}

impl Run {
    fn of(mounted: &MountedImage, launch: &Launch) -> Self {
        let mounted =
            Rc::new(launch.changes.as_ref().map_or_else(|| mounted.clone(), |changes| mounted.after(changes)));
        let facts: Vec<Facts> = Stack::all(&mounted, &launch.env).into_iter().map(Facts::of).collect();
        let ((), mut doubts) = mounted.files().doubts.during(|| facts.iter().for_each(|facts| facts.nccl.rely()));
        if nccl_stacks(&facts).next().is_none() {
            doubts.extend(mounted.doubts.iter().cloned());
        }
        Self { launch: launch.clone(), mounted, facts, doubts }
    }

    pub fn nccl_stacks(&self) -> impl Iterator<Item = &Nccl> + Clone {
        nccl_stacks(&self.facts)
    }

    /// Those of each stack.
    pub fn transports(&self) -> impl Iterator<Item = (&Facts, &Transport)> {
        let doubts = &self.mounted.files().doubts;
        self.facts.iter().flat_map(|facts| doubts.during(|| facts.transports()).0.all.iter().map(move |it| (facts, it)))
    }

    pub fn nccl_in(&self, stack: &str) -> Option<&Nccl> {
        self.nccl_stacks().find(|nccl| nccl.stack.name == stack)
    }
}

/// One way that a route's scripts can go.
pub struct Way {
    /// A place in [`Starts::runs`].
    pub run: usize,
    pub guesses: Vec<Doubt>,
}

pub struct Taken {
    pub route: Route,
    /// Otherwise the user has said that the job starts in another way, and its faults are notes.
    pub counts: bool,
    pub ways: Vec<Way>,
}

pub struct Starts {
    /// Before any script has run.
    pub direct: Launch,
    /// Launches that are alike share one. The first is shown.
    pub runs: Vec<Run>,
    /// The first is shown.
    pub routes: Vec<Taken>,
    /// What the report says that it shows.
    pub start: Start,
    /// What the scripts of the routes that count do beside setting variables, and imglint cannot follow.
    pub unjudged: Vec<Unjudged>,
}

impl Starts {
    pub fn all(mounted: &MountedImage) -> Self {
        Self::new(mounted, usize::MAX)
    }

    /// With the route that is shown, and no other.
    pub fn shown(mounted: &MountedImage) -> Self {
        Self::new(mounted, 1)
    }

    fn new(mounted: &MountedImage, most_routes: usize) -> Self {
        let direct = Launch::direct(mounted);
        let mut launches = direct.routes(mounted);
        let has = |route: Route| launches.iter().any(|launch| launch.route == route);
        let known = [Route::Ranks, Route::Command].into_iter().find(|route| has(*route));
        // enroot has no start without a login shell.
        if has(Route::Pyxis) {
            launches.retain(|launch| launch.route != Route::Direct);
        }
        let named = mounted.scenario.invocation.start;
        let counts = |route: Route| known.map_or_else(|| route.is_meant_by(named), |known| known == route);
        launches.sort_by_key(|launch| !counts(launch.route));
        let mut starts =
            Self { direct, runs: Vec::new(), routes: Vec::new(), start: Start::Direct, unjudged: Vec::new() };
        for ways in launches.chunk_by(|a, b| a.route == b.route).take(most_routes) {
            let route = ways[0].route;
            if counts(route) {
                starts.unjudged.extend(ways.iter().flat_map(|launch| launch.unjudged.clone()));
            }
            debug!("following {}, which can go {}", route.words(), counted(ways.len(), "way"));
            let ways = ways.iter().map(|launch| starts.add_way(mounted, launch)).collect();
            starts.routes.push(Taken { route, counts: counts(route), ways });
        }
        let is_scripted = || starts.shown_runs().any(|run| !run.launch.is_like(&starts.direct));
        starts.start = match starts.routes[0].route {
            Route::Command if !is_scripted() => Start::Direct,
            route => route.start(),
        };
        starts.doubt_where_ways_differ();
        starts
    }

    fn add_way(&mut self, mounted: &MountedImage, launch: &Launch) -> Way {
        let known = self.runs.iter().position(|run| run.launch.is_like(launch));
        if known.is_none() {
            self.runs.push(Run::of(mounted, launch));
        }
        Way { run: known.unwrap_or(self.runs.len() - 1), guesses: launch.guesses.clone() }
    }

    /// Each way of the route that is shown.
    pub fn shown_runs(&self) -> impl Iterator<Item = &Run> {
        self.routes[0].ways.iter().map(|way| &self.runs[way.run])
    }

    /// The launch that rules on ENV judge, whatever a profile script does to `PATH`.
    pub fn described(&self) -> &Launch {
        if self.start == Start::Shell { &self.runs[0].launch } else { &self.direct }
    }

    /// One answer is shown, so it must hold whichever way the scripts go.
    fn doubt_where_ways_differ(&mut self) {
        let [shown, others @ ..] = &self.routes[0].ways[..] else { return };
        for at in 0..self.runs[0].facts.len() {
            let Some(nccl) = self.runs[0].facts[at].nccl.guess() else { continue };
            let mut doubts = BTreeSet::from_iter(nccl.outcome.doubts.clone());
            for way in others {
                match self.runs[way.run].nccl_in(&nccl.stack.name) {
                    Some(other) if other.choice() == nccl.choice() => doubts.extend(other.outcome.doubts.clone()),
                    _ => doubts.extend(way.apart_from(shown)),
                }
            }
            if let Some(nccl) = self.runs[0].facts[at].nccl.guess_mut() {
                nccl.outcome.doubts = doubts.into_iter().collect();
            }
        }
    }
}

impl Way {
    /// What decides between it and another way of its route.
    pub fn apart_from(&self, other: &Self) -> Vec<Doubt> {
        let only_in = |one: &Self, other: &Self| -> Vec<Doubt> {
            let own = one.guesses.iter().filter(|guess| !other.guesses.contains(guess));
            own.map(|guess| Doubt { why: format!("it differs if {}", guess.why), ..guess.clone() }).collect()
        };
        let apart = [only_in(self, other), only_in(other, self)].into_iter().find(|doubts| !doubts.is_empty());
        apart.unwrap_or_else(|| vec![Doubt::new("it depends on how the start-up scripts go")])
    }
}
