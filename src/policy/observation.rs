//! What a check says.

use super::evidence::Evidence;
use super::hint::FixHint;
use super::severity::Severity;
use crate::base::doubt::Doubt;

/// One thing that a check found to be so.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// `None` leaves the wording to the rule.
    pub message: Option<String>,
    /// What it is about, such as a variable's name. It stays the same when the wording or the image changes.
    pub key: String,
    pub path: Option<String>,
    pub evidence: Vec<Evidence>,
    /// For a case that is milder than the rule's usual one.
    pub at_most: Option<Severity>,
    pub hint: FixHint,
    /// What to do by hand, where the check knows better than the rule.
    pub remedy: Option<String>,
    /// The place of the stack that it is about, where that is not the one which was asked about.
    pub stack: Option<usize>,
    /// For a node: the command that mends it.
    pub command: Option<String>,
    /// For a node: it stands for what could not be read, beside faults that are certain.
    pub is_unknown: bool,
    /// Why it may not be so.
    pub doubts: Vec<Doubt>,
}

impl Observation {
    pub fn new(key: impl Into<String>, message: impl Into<String>) -> Self {
        Self { key: key.into(), message: Some(message.into()), ..Self::default() }
    }

    /// For the general checks, which state a fact and leave its meaning to the rule.
    pub fn fact(key: impl Into<String>, fact: impl Into<String>) -> Self {
        Self { key: key.into(), ..Self::default() }.line(fact)
    }

    pub fn line(self, text: impl Into<String>) -> Self {
        self.lines([Evidence::line(text)])
    }

    pub fn lines(mut self, evidence: impl IntoIterator<Item = Evidence>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    pub fn at(self, path: &str) -> Self {
        Self { path: Some(path.to_owned()), ..self }
    }

    pub fn at_most(self, severity: Severity, if_so: bool) -> Self {
        Self { at_most: if_so.then_some(severity).or(self.at_most), ..self }
    }

    pub fn command(self, command: impl Into<String>) -> Self {
        Self { command: Some(command.into()), ..self }
    }

    pub fn remedy(self, remedy: Option<String>) -> Self {
        Self { remedy, ..self }
    }

    pub fn hint(self, hint: FixHint) -> Self {
        Self { hint, ..self }
    }
}

/// A rule's objection, for one stack under one launch.
pub struct Hit {
    pub observation: Observation,
    pub unknown: bool,
    /// A place in the launch's stacks.
    pub stack: Option<usize>,
}
