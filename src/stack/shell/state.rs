//! One way that the scripts can go, and the merging that keeps the number of ways small.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use brush_parser::ast::CompoundCommand;

use crate::base::path;
use crate::base::text::UNKNOWN;
use crate::stack::variables::is_relevant;
use crate::stack::{Launch, Start};

/// Beyond this many ways, those that agree on the relevant variables become one. Beyond the second limit, all do.
const EXACT_LIMIT: usize = 8;
const STATE_LIMIT: usize = 16;
pub const VALUE_LIMIT: usize = 64 << 10;

pub type States = Vec<State>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Running,
    Break,
    Continue,
    Returned,
    /// By `exec`.
    Replaced,
    Exited,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Variable {
    /// One for a scalar. None for a name that is exported and not set.
    pub items: Vec<String>,
    pub exported: bool,
    /// The line that set it.
    source: Option<String>,
}

#[derive(Clone)]
pub struct State {
    pub variables: Rc<BTreeMap<String, Variable>>,
    /// Each with the file that defines it.
    pub functions: Rc<BTreeMap<String, Rc<(String, CompoundCommand)>>>,
    /// `$0`, then the arguments.
    pub arguments: Vec<String>,
    /// The running function's locals, with the values that they hide.
    pub hidden: Vec<(String, Option<Variable>)>,
    pub flow: Flow,
    /// Whether the last command succeeded. `None` when that cannot be known.
    pub status: Option<bool>,
    pub exports_all: bool,
    /// What has been printed, for a command substitution.
    pub output: String,
    pub guesses: BTreeSet<String>,
    pub branches_taken: usize,
    pub opaque: BTreeSet<String>,
}

impl State {
    pub fn new(launch: &Launch, working_folder: &str) -> Self {
        let variable = |(name, value): (&String, &String)| {
            (
                name.clone(),
                Variable { items: vec![value.clone()], exported: true, source: launch.sources.get(name).cloned() },
            )
        };
        let mut state = Self {
            variables: Rc::new(launch.env.iter().map(variable).collect()),
            functions: Rc::default(),
            arguments: vec!["bash".into()],
            hidden: Vec::new(),
            flow: Flow::Running,
            status: Some(true),
            exports_all: false,
            output: String::new(),
            guesses: BTreeSet::new(),
            branches_taken: 0,
            opaque: BTreeSet::new(),
        };
        for (name, value) in [("PWD", working_folder), ("BASH", "/bin/bash"), ("BASH_VERSION", "5")] {
            state.set(name, vec![value.to_owned()], String::new());
        }
        state
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name)?.items.first().map(String::as_str)
    }

    pub fn set(&mut self, name: &str, items: Vec<String>, place: String) {
        let items = if items.iter().map(|item| item.len() + 1).sum::<usize>() > VALUE_LIMIT {
            vec![UNKNOWN.into()]
        } else {
            items
        };
        let variable = Rc::make_mut(&mut self.variables).entry(name.to_owned()).or_default();
        variable.exported |= self.exports_all;
        if variable.items != items {
            (variable.items, variable.source) = (items, Some(place));
        }
    }

    pub fn export(&mut self, name: &str, exported: bool) {
        Rc::make_mut(&mut self.variables).entry(name.to_owned()).or_default().exported = exported;
    }

    pub fn restore(&mut self, name: &str, variable: Option<Variable>) {
        let variables = Rc::make_mut(&mut self.variables);
        _ = match variable {
            Some(variable) => variables.insert(name.to_owned(), variable),
            None => variables.remove(name),
        };
    }

    pub fn absolute(&self, file: &str) -> String {
        if file.starts_with('/') || file.is_empty() {
            file.to_owned()
        } else {
            path::join(self.get("PWD").unwrap_or("/"), file)
        }
    }

    pub fn with_status(self, status: Option<bool>) -> States {
        vec![Self { status, ..self }]
    }

    pub fn with_flow(self, flow: Flow) -> Self {
        Self { flow, ..self }
    }

    pub fn resume_after(self, flow: Flow) -> Self {
        if self.flow == flow { self.with_flow(Flow::Running) } else { self }
    }

    pub fn ended(self) -> Self {
        Self { flow: Flow::Running, status: None, ..self }
    }

    pub fn in_new_shell(self, name: &str, arguments: &[String]) -> Self {
        Self { arguments: [&[name.to_owned()], arguments].concat(), exports_all: false, ..self }
    }

    /// One state for each status that the last command may have had.
    pub fn decided(self, place: &str) -> States {
        if self.status.is_some() || self.flow != Flow::Running {
            return vec![self];
        }
        let way = |status: bool| {
            let mut state = Self {
                status: Some(status),
                branches_taken: self.branches_taken + usize::from(status),
                ..self.clone()
            };
            state.guesses.insert(format!("{place} {}", if status { "holds" } else { "does not hold" }));
            state
        };
        vec![way(false), way(true)]
    }

    pub fn into_launch(self, start: Start) -> Launch {
        let exported = || self.variables.iter().filter(|(_, variable)| variable.exported);
        Launch {
            start,
            env: exported()
                .filter_map(|(name, variable)| Some((name.clone(), variable.items.first()?.clone())))
                .collect(),
            sources: exported().filter_map(|(name, variable)| Some((name.clone(), variable.source.clone()?))).collect(),
            guesses: self.guesses.into_iter().collect(),
            opaque: self.opaque.into_iter().collect(),
        }
    }

    pub fn relevant(&self) -> impl Iterator<Item = (&String, &[String], bool)> {
        self.variables
            .iter()
            .filter(|(name, _)| is_relevant(name))
            .map(|(name, variable)| (name, variable.items.as_slice(), variable.exported))
    }

    /// Whatever differs becomes unknown. A guess that made no difference drops out.
    fn absorb(&mut self, other: Self) {
        for name in self.variables.keys().chain(other.variables.keys()).cloned().collect::<BTreeSet<_>>() {
            let (ours, theirs) = (
                self.variables.get(&name).cloned().unwrap_or_default(),
                other.variables.get(&name).cloned().unwrap_or_default(),
            );
            if ours.items != theirs.items || ours.exported != theirs.exported {
                self.restore(
                    &name,
                    Some(Variable {
                        items: vec![UNKNOWN.into()],
                        exported: ours.exported || theirs.exported,
                        source: theirs.source.or(ours.source),
                    }),
                );
            }
        }
        if !Rc::ptr_eq(&self.functions, &other.functions) {
            Rc::make_mut(&mut self.functions)
                .extend(other.functions.iter().map(|(name, body)| (name.clone(), Rc::clone(body))));
        }
        self.status = self.status.filter(|_| self.status == other.status);
        if self.output != other.output {
            self.output = UNKNOWN.into();
        }
        self.guesses.retain(|guess| other.guesses.contains(guess));
        self.branches_taken = self.branches_taken.min(other.branches_taken);
        self.opaque.extend(other.opaque);
    }
}

fn merged_by(states: States, same: impl Fn(&State, &State) -> bool) -> States {
    let mut merged = States::new();
    for state in states {
        match merged.iter_mut().find(|known| known.flow == state.flow && same(known, &state)) {
            Some(known) => known.absorb(state),
            None => merged.push(state),
        }
    }
    merged
}

pub fn merged_by_relevance(states: States) -> States {
    merged_by(states, |a, b| a.relevant().eq(b.relevant()))
}

pub fn merged(states: States) -> States {
    let mut states = merged_by(states, |a, b| {
        a.status == b.status
            && a.arguments == b.arguments
            && a.exports_all == b.exports_all
            && a.variables == b.variables
    });
    if states.len() > EXACT_LIMIT {
        states = merged_by_relevance(states);
    }
    if states.len() > STATE_LIMIT { merged_by(states, |_, _| true) } else { states }
}
