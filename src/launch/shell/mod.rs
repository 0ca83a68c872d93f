//! Follows start-up scripts to learn what the job starts with. Nothing is ever run.
//!
//! Where a condition cannot be decided, both ways are followed, each in a [`State`] of its own. Text that cannot be known
//! holds a mark. What may have changed any variable, such as an `eval` of unknown text, taints them all until they are
//! assigned again. The work is counted in steps, so that no answer depends on the clock.

mod arithmetic;
mod assignment;
mod braces;
mod builtins;
mod computed;
mod conditions;
mod control;
mod disk;
mod endings;
mod escapes;
mod expand;
mod file_access;
mod job;
mod job_choice;
mod limits;
mod loops;
mod merge;
mod mpi;
mod options;
mod parameters;
mod pattern;
mod posix_regex;
mod programs;
mod scripts;
mod search;
mod simple;
mod starts;
mod state;
mod step;
mod streams;
mod syntax;
mod text;
mod utilities;
mod variables;

use std::rc::Rc;

pub use text::USERS_COMMAND;

use super::set_by::SetBy;
use crate::base::doubt::Doubt;
use crate::mount::MountedImage;
use limits::{BY_HAND, STEP_LIMIT};

pub struct Shell<'a> {
    mounted: &'a MountedImage,
    context: Context,
    depth: usize,
    steps: usize,
    lines_read: usize,
    /// Set when some of what the scripts do was not followed, so that no variable is sure in the end.
    gave_up: Option<Doubt>,
    /// The command that the container is given, if it is known.
    given: Vec<String>,
    /// That command names a program, so whatever is handed it may run it.
    takes_command: bool,
    /// The program that is sought is mpirun, or sshd, in place of the job.
    stops_at_mpi: bool,
    stops_at_sshd: bool,
}

/// Where in the scripts the model is. It is the same for all ways.
#[derive(Clone, Default)]
struct Context {
    file: Rc<str>,
    line: usize,
    /// Of the lines of all scripts, how many had been read when this one was.
    line_count: usize,
    /// The functions and files that are running, outermost first: each name, and the file that it is in.
    calls: Rc<Vec<(Rc<str>, Rc<str>)>>,
    loops: usize,
    can_return: bool,
    /// In a condition, where a failure ends no shell.
    is_tested: bool,
    /// Not in the container's first process.
    is_child: bool,
    is_substituted: bool,
    /// Under a launcher such as mpirun.
    is_launched: bool,
}

impl Context {
    fn enter(&mut self, name: &str, file: Rc<str>) {
        Rc::make_mut(&mut self.calls).push((name.into(), Rc::clone(&file)));
        self.file = file;
        self.can_return = true;
    }
}

impl<'a> Shell<'a> {
    pub fn new(mounted: &'a MountedImage) -> Self {
        Self {
            mounted,
            context: Context { file: "the start command".into(), line: 1, ..Context::default() },
            depth: 0,
            steps: 0,
            lines_read: 0,
            gave_up: None,
            given: Vec::new(),
            takes_command: false,
            stops_at_mpi: false,
            stops_at_sshd: false,
        }
    }

    /// False once the limit is passed.
    fn spend(&mut self, steps: usize) -> bool {
        self.steps = self.steps.saturating_add(steps);
        self.steps <= STEP_LIMIT
    }

    /// For work whose result may be left unknown, so that the rest can still be followed.
    fn affords(&mut self, steps: usize) -> bool {
        steps <= STEP_LIMIT / 16 && self.spend(steps)
    }

    fn this_line(&self) -> SetBy {
        SetBy::Script { name: text::outside(&self.context.file).into(), line: self.context.line }
    }

    fn place(&self) -> Rc<str> {
        text::outside(&format!("{}:{}", self.context.file, self.context.line)).into()
    }

    fn doubt(&self, what: &str) -> Doubt {
        Doubt::new(text::outside(&format!("{}: {what}", self.place()))).help(BY_HAND)
    }

    fn guess(&self, holds: bool, help: Option<String>) -> Doubt {
        let why = format!("{} {}", self.place(), if holds { "holds" } else { "does not hold" });
        Doubt::new(why).help(help.unwrap_or_else(|| BY_HAND.to_owned()))
    }
}
