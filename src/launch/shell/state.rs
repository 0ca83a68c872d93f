//! One way that the scripts can go.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::disk::Disk;
use super::job::Job;
use super::syntax::{Command, Dialect};
use super::variables::{Slot, Variables};
use crate::base::doubt::{Doubt, Unjudged};
use crate::base::path;
use crate::rootfs::User;

pub type States = Vec<State>;

#[derive(Clone, PartialEq)]
pub struct State {
    pub variables: Variables,
    pub process: Rc<Process>,
    pub world: Rc<World>,
    pub flow: Flow,
    pub status: Status,
    pub trail: Trail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Running,
    /// With the number of loops that it leaves.
    Break(usize),
    Continue(usize),
    Return,
    /// After some errors bash gives up the rest of the line.
    Abandon,
    Exit,
    /// It never ends, or is followed no further. So nothing that waits for it goes on either.
    Halted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Code(u8),
    /// Not 0.
    Failed,
    Unknown,
}

impl Status {
    pub const OK: Self = Self::Code(0);

    pub fn is_ok(self) -> Option<bool> {
        (self != Self::Unknown).then_some(self == Self::OK)
    }
}

impl From<bool> for Status {
    fn from(holds: bool) -> Self {
        Self::Code(u8::from(!holds))
    }
}

/// What a subshell gets a copy of, beside the variables.
#[derive(Clone, PartialEq)]
pub struct Process {
    pub dialect: Dialect,
    /// `$0`
    pub name: String,
    pub arguments: Vec<String>,
    pub functions: Rc<BTreeMap<String, Function>>,
    /// Each with the number of the line that defined it, counted over all scripts.
    pub aliases: BTreeMap<String, (String, usize)>,
    /// Of `set -o` and `shopt`.
    pub options: BTreeSet<&'static str>,
    pub scopes: Vec<Scope>,
    /// As `cd` was given it.
    pub folder: String,
    pub folder_stack: Vec<String>,
    pub user: User,
    pub streams: BTreeMap<u32, Stream>,
    /// How far `getopts` is into a word of several options.
    pub option_letter: usize,
}

#[derive(Clone)]
pub struct Function {
    pub body: Rc<Command>,
    pub text: Rc<str>,
    pub file: Rc<str>,
    pub line_count: usize,
    pub is_exported: bool,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        (&self.text, self.is_exported) == (&other.text, other.is_exported)
    }
}

/// The variables that a function's locals hide, or the assignments before one command.
#[derive(Clone, Default, PartialEq)]
pub struct Scope {
    pub is_function: bool,
    pub hidden: BTreeMap<String, Slot>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stream {
    /// What is written is lost, and what is read is not known.
    Outside,
    /// A place in [`World::pipes`].
    Pipe(usize),
    /// A real path to append to.
    File(String),
}

/// What all processes share.
#[derive(Clone, PartialEq)]
pub struct World {
    pub disk: Disk,
    /// What has been written to each, and not yet read.
    pub pipes: BTreeMap<usize, String>,
    pub jobs: Vec<Job>,
    /// What the scripts do that bears on no variable, and that imglint cannot follow.
    pub unjudged: BTreeSet<Unjudged>,
}

/// How a way came about. Ways that differ only in this are one.
#[derive(Clone, Default)]
pub struct Trail {
    pub guesses: Rc<BTreeSet<Doubt>>,
    /// Tests of the node that were guessed, so that the same test goes the same way again.
    pub facts: Rc<BTreeMap<String, bool>>,
    pub branches_taken: usize,
    /// The line at which the process last failed or ended.
    pub last_place: Option<Rc<str>>,
}

impl PartialEq for Trail {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Process {
    pub fn new(folder: &str, user: User) -> Self {
        Self {
            dialect: Dialect::BashAsSh,
            name: String::new(),
            arguments: Vec::new(),
            functions: Rc::default(),
            aliases: BTreeMap::new(),
            options: BTreeSet::new(),
            scopes: Vec::new(),
            folder: folder.to_owned(),
            folder_stack: Vec::new(),
            user,
            streams: BTreeMap::new(),
            option_letter: 0,
        }
    }
}

impl Trail {
    pub fn guessed(&mut self, guess: Doubt, holds: bool) {
        self.branches_taken += usize::from(holds);
        Rc::make_mut(&mut self.guesses).insert(guess);
    }

    /// Keeps what holds on both ways.
    pub fn meet(&mut self, other: &Self) {
        self.guesses = Rc::new(&*self.guesses & &*other.guesses);
        Rc::make_mut(&mut self.facts).retain(|test, holds| other.facts.get(test) == Some(holds));
        self.branches_taken = self.branches_taken.min(other.branches_taken);
    }
}

impl State {
    pub fn process_mut(&mut self) -> &mut Process {
        Rc::make_mut(&mut self.process)
    }

    pub fn world_mut(&mut self) -> &mut World {
        Rc::make_mut(&mut self.world)
    }

    pub fn is_running(&self) -> bool {
        self.flow == Flow::Running
    }

    pub fn has_option(&self, option: &str) -> bool {
        self.process.options.contains(option)
    }

    pub fn set_option(&mut self, option: &'static str, is_on: bool) {
        let options = &mut self.process_mut().options;
        _ = if is_on { options.insert(option) } else { options.remove(option) };
    }

    pub fn is_bash(&self) -> bool {
        self.process.dialect.is_bash()
    }

    pub fn absolute(&self, file: &str) -> String {
        if file.starts_with('/') || file.is_empty() { file.to_owned() } else { path::join(&self.process.folder, file) }
    }

    pub fn with_status(self, status: Status) -> Self {
        Self { status, ..self }
    }

    pub fn with_flow(self, flow: Flow) -> Self {
        Self { flow, ..self }
    }

    pub fn resumed_after(self, flow: Flow) -> Self {
        if self.flow == flow { self.with_flow(Flow::Running) } else { self }
    }

    pub fn enter_scope(&mut self, is_function: bool) {
        self.process_mut().scopes.push(Scope { is_function, hidden: BTreeMap::new() });
    }

    /// A process that has ended keeps its last variables, since they may be the job's.
    pub fn leave_scope(&mut self) {
        let hidden = self.process_mut().scopes.pop().filter(|_| self.flow != Flow::Exit).map(|scope| scope.hidden);
        hidden.into_iter().flatten().for_each(|(name, slot)| self.variables.put_slot(&name, slot));
    }
}
