//! One finding.

use serde::{Deserialize, Serialize};

use crate::mount::{ImageView, Start};
use crate::policy::{self, Evidence, Severity, Threshold};

/// One cause, however many stacks it shows in.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The rule's id.
    pub rule: String,
    /// A finding that is unknown is always a note.
    pub severity: Severity,
    /// One line.
    pub message: String,
    /// It may or may not be so: the image alone does not tell.
    pub unknown: bool,
    /// Empty when it is about the image as a whole.
    pub stacks: Vec<String>,
    /// The file that it is about.
    pub path: Option<String>,
    pub(crate) launch: Option<Start>,
    /// Why imglint says so.
    pub evidence: Vec<Evidence>,
    pub(crate) fix: Option<Proposal>,
    pub(crate) remedy: String,
    pub(crate) fingerprint: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) defined_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waiver_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) location: Option<Line>,
    #[serde(skip)]
    pub(crate) leads: Leads,
}

impl Finding {
    pub(crate) fn from(finding: &policy::Finding) -> Self {
        let changed = finding.fixes.iter().take(1).flat_map(|fix| &fix.actions).filter_map(policy::Action::variable);
        let variables = [finding.key.as_str()].into_iter().chain(changed);
        let proposal = |advice: &policy::Advice| Proposal {
            actions: advice.lines.clone(),
            is_unsafe: advice.is_unsafe,
            described: !advice.is_literal,
        };
        Self {
            rule: finding.rule.id().to_owned(),
            severity: finding.severity,
            message: finding.message.clone(),
            unknown: finding.unknown,
            stacks: finding.stacks.clone(),
            path: finding.path.clone(),
            launch: finding.only_under,
            evidence: finding.evidence.clone(),
            fix: finding.advice.as_ref().filter(|_| finding.severity > Severity::Note).map(proposal),
            remedy: finding.remedy.clone(),
            fingerprint: finding.fingerprint(),
            defined_at: finding.rule.place.clone(),
            waiver_reason: None,
            location: None,
            leads: Leads { variables: variables.map(str::to_owned).collect(), step: None },
        }
    }

    pub(crate) fn waived((finding, reason): (policy::Finding, String)) -> Self {
        Self { waiver_reason: Some(reason), ..Self::from(&finding) }
    }

    pub(crate) fn in_image(judged: &policy::Finding, view: &ImageView) -> Self {
        let mut finding = Self::from(judged);
        let layer = judged.path.as_ref().and_then(|path| view.files.tree.layer(path));
        finding.leads.step = layer.and_then(|layer| view.origin.layers().get(layer)?.step.clone());
        finding
    }

    pub(crate) fn fails(&self, threshold: Threshold) -> bool {
        threshold.level.fails(self.severity) || self.unknown && threshold.counts_unknown
    }

    pub(crate) fn word(&self) -> &'static str {
        if self.unknown { "unknown" } else { self.severity.word() }
    }
}

/// A line of a Dockerfile or a manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    pub file: String,
    pub line: usize,
}

/// What may lead from a finding to the line behind it.
#[derive(Clone, Debug, Default)]
pub struct Leads {
    /// Its subject, which may be a variable, and the variables that its fix changes.
    pub variables: Vec<String>,
    /// The build step that made its file.
    pub step: Option<String>,
}

/// What mends a finding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub actions: Vec<String>,
    #[serde(rename = "unsafe")]
    pub is_unsafe: bool,
    /// The actions describe the fix, and are no lines to paste.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub described: bool,
}
