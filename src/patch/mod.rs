//! One proved plan, rendered as a Dockerfile, a patched image, or a launcher's settings.

mod advice;
mod apply;
mod commands;
mod definition;
mod dependents;
mod dockerfile;
mod launcher;
mod layer;
mod outcome;
mod output;
mod planner;
mod proof;
mod rewrite;
mod supplied;

use std::collections::BTreeMap;

pub use advice::{assess_with_advice, pod_advice};
pub use definition::definition;
pub use dockerfile::dockerfile;
pub use launcher::{Launcher, launcher_settings};
pub use output::Destination;
pub use planner::{NotFixed, Planner};
pub use supplied::Supplied;

use crate::base::doubt::Unjudged;
use crate::nccl::Readiness;
use crate::policy::{Finding, Fix, Severity};
use crate::rootfs::Change;

/// One finding's fix.
#[derive(Clone, Debug)]
pub struct Step {
    pub rule: String,
    pub message: String,
    cause: proof::Cause,
    pub fix: Fix,
}

impl Step {
    fn new(finding: &Finding, fix: Fix) -> Self {
        Self { rule: finding.rule.id().to_owned(), message: finding.message.clone(), cause: proof::cause(finding), fix }
    }
}

/// A proved patch for one platform's image.
pub struct Plan {
    pub steps: Vec<Step>,
    /// Final values, in the order that they were first touched. `None` unsets.
    pub variables: Vec<(String, Option<String>)>,
    /// By real path, parents first, with what ldconfig does.
    pub files: BTreeMap<String, Change>,
    /// The changes that the steps themselves make, each with its rule.
    pub edits: Vec<(String, Change, String)>,
    /// The rule that has `ld.so.cache` regenerated.
    pub ldconfig: Option<String>,
    /// The supplied files that it uses.
    pub supplied: Vec<Supplied>,
    /// A package for a Dockerfile to install, because the image has no copy. This step is not proved.
    pub install: Option<Install>,
    pub layer: Option<layer::ThinLayer>,
    /// By stack and fabric: before and after.
    pub readiness: Vec<ReadinessChange>,
    /// By stack: the NCCL and the net plugin, before and after.
    pub loads: Vec<(String, String, String)>,
    /// Errors and warnings that are left, each with why it was not mended.
    pub remaining: Vec<(Finding, NotFixed)>,
    /// The folders of the host that the proof rests on.
    pub mounts: Vec<String>,
    /// What has no verdict in the patched image, and so no proof.
    pub unjudged: Vec<Unjudged>,
}

#[derive(Clone)]
pub struct Install {
    pub requirement: String,
    pub folder: String,
    pub library: String,
}

pub struct ReadinessChange {
    pub stack: String,
    pub fabric: String,
    pub before: Readiness,
    pub after: Readiness,
}

impl ReadinessChange {
    /// A fabric that loses its plugin, as InfiniBand does SHARP, is worse even if NCCL can still drive it.
    pub fn is_worse(&self) -> bool {
        self.before.is_ready() && self.after < self.before
    }
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.variables.is_empty() && self.files.is_empty() && self.install.is_none()
    }

    pub fn leaves_errors(&self) -> bool {
        self.remaining.iter().any(|(finding, _)| finding.severity == Severity::Error)
    }

    /// The rules whose fixes touch a variable.
    pub fn rules_that_touch(&self, variable: &str) -> impl Iterator<Item = &str> {
        let touches = move |step: &&Step| step.fix.actions.iter().any(|action| action.variable() == Some(variable));
        self.steps.iter().filter(touches).map(|step| step.rule.as_str())
    }

    fn rules_for(&self, variable: &str) -> String {
        let mut rules: Vec<&str> = self.rules_that_touch(variable).collect();
        rules.dedup();
        rules.join(", ")
    }
}
