//! What a check says, and what a rule makes of it.

use std::sync::Arc;

use indexmap::IndexSet;

use super::action::Fix;
use super::cure::FixHint;
use super::evidence::Evidence;
use super::rule::{Rule, Severity};
use crate::base::doubt::Doubt;
use crate::image::Digest;
use crate::stack::Start;

const DOUBTS_SHOWN: usize = 3;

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

/// A fix that is known to mend a finding.
#[derive(Clone, Debug)]
pub struct Advice {
    pub lines: Vec<String>,
    pub is_unsafe: bool,
    /// The lines do it as they stand. Otherwise they only describe it.
    pub is_literal: bool,
}

/// One cause, however many stacks and launches it shows in.
#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: Arc<Rule>,
    pub severity: Severity,
    /// It may or may not be so. That makes it a note.
    pub unknown: bool,
    pub message: String,
    pub key: String,
    pub path: Option<String>,
    pub evidence: Vec<Evidence>,
    /// Empty when it is about the image as a whole.
    pub stacks: Vec<String>,
    /// Set when the other start is free of it.
    pub only_under: Option<Start>,
    /// Best first, and not yet proved.
    pub fixes: Vec<Fix>,
    pub advice: Option<Advice>,
    pub command: Option<String>,
    /// Why it is unknown.
    pub doubts: Vec<Doubt>,
}

impl Finding {
    pub fn new(rule: &Arc<Rule>, observation: Observation, unknown: bool) -> Self {
        let cap = observation.at_most.filter(|_| !rule.severity_is_fixed).unwrap_or(Severity::Error);
        Self {
            rule: Arc::clone(rule),
            severity: if unknown { Severity::Note } else { rule.severity.min(cap) },
            unknown,
            message: observation.message.unwrap_or_else(|| rule.summary.clone()),
            key: observation.key,
            path: observation.path,
            evidence: observation.evidence,
            stacks: Vec::new(),
            only_under: None,
            fixes: Vec::new(),
            advice: None,
            command: observation.command,
            doubts: Vec::new(),
        }
    }

    /// Says why it is unknown, and what would settle that.
    pub fn doubt(&mut self, doubts: impl IntoIterator<Item = Doubt>) {
        self.doubts = doubts.into_iter().collect::<IndexSet<_>>().into_iter().collect();
        let (shown, rest) = self.doubts.split_at(self.doubts.len().min(DOUBTS_SHOWN));
        let whys = shown.iter().map(|doubt| format!("not known: {}", doubt.why));
        let more = (!rest.is_empty()).then(|| format!("and {} more, which --format json lists", rest.len()));
        let helps: IndexSet<_> =
            shown.iter().filter_map(|doubt| Some(format!("to settle it, {}", doubt.help.as_ref()?))).collect();
        self.evidence.extend(whys.chain(more).chain(helps).map(Evidence::line));
    }

    /// Baselines store it, so how it is made must never change.
    pub fn fingerprint(&self) -> String {
        Digest::of(format!("{}\0{}", self.rule.id(), self.key).as_bytes()).hex()[..16].to_owned()
    }
}
