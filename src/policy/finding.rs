//! What a rule makes of what its check says.

use std::sync::Arc;

use indexmap::IndexSet;

use super::action::Fix;
use super::evidence::Evidence;
use super::observation::Observation;
use super::rule::Rule;
use super::severity::Severity;
use crate::base::doubt::Doubt;
use crate::image::Digest;
use crate::mount::Start;

const DOUBTS_SHOWN: usize = 3;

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
    pub remedy: String,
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
            remedy: observation.remedy.unwrap_or_else(|| rule.remedy.clone()),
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
