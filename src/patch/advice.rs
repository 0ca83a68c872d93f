//! The fixes that a report prints. Each has been tried on the image, and is written so that it can be pasted.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Step;
use super::apply::{Patched, apply, variables_of};
use super::commands::file_commands;
use super::dockerfile::{as_root, assignment, list_edit};
use super::planner::{Job, Planner, State};
use super::proof::{Caches, Snapshot, cause};
use crate::assess::{Assessment, assess};
use crate::mount::Invoked;
use crate::policy::{Action, Advice, Fix, Rules, Severity};
use crate::target::Place;

/// A lint must stay quick. `imglint fix` tries more.
const PROOF_LIMIT: usize = 24;

/// Judges it, and gives advice for each finding whose fix holds at this place.
pub fn assess_with_advice(rules: &Rules, name: &str, invoked: &Invoked, place: &Place) -> Assessment {
    let assessment = assess(&rules.policy, invoked, place, 1);
    if assessment.findings.iter().all(|finding| finding.severity == Severity::Note || finding.fixes.is_empty()) {
        return assessment;
    }
    let is_root = invoked.view.origin.layers().is_empty();
    let variables_only = is_root && invoked.view.origin.runtime() != Some("apptainer");
    let planner =
        Planner { rules, image_name: name, supplied: &[], allow_unsafe: true, variables_only, for_dockerfile: false };
    let places = [assessment.mounted.scenario.place.clone()];
    let job = Job::new(invoked, &places, &[], Caches::Own, PROOF_LIMIT);
    let firsts = planner.first_fixes(&planner.open_among([&assessment]));
    let mut start =
        State { steps: Vec::new(), snapshot: Snapshot { invoked: invoked.clone(), places: vec![vec![assessment]] } };
    let together = planner.mend_together(&job, &start, &firsts);
    let (one_by_one, _) = planner.mend_each(&job, together.as_ref().unwrap_or(&start));
    let steps = one_by_one.or(together).map(|state| state.steps).unwrap_or_default();
    let mut assessment = start.snapshot.places.swap_remove(0).swap_remove(0);
    let Ok(whole) = apply(invoked, &[], &steps, planner.is_at_launch(invoked)) else { return assessment };
    let writer = Writer { planner: &planner, invoked, steps: &steps, whole: &whole };
    for finding in &mut assessment.findings {
        let own: Vec<Step> = steps.iter().filter(|step| step.cause == cause(finding)).cloned().collect();
        if !own.is_empty() {
            finding.advice = Some(writer.advice(&own));
            finding.fixes = own.into_iter().map(|step| step.fix).collect();
        }
    }
    assessment
}

struct Writer<'w> {
    planner: &'w Planner<'w>,
    invoked: &'w Invoked,
    /// For all findings, and the image with all of them.
    steps: &'w [Step],
    whole: &'w Patched,
}

fn actions(steps: &[Step]) -> impl Iterator<Item = &Action> {
    steps.iter().flat_map(|step| &step.fix.actions)
}

impl Writer<'_> {
    fn advice(&self, own: &[Step]) -> Advice {
        let is_unsafe = own.iter().any(|step| step.fix.is_unsafe);
        match self.lines(own) {
            Ok(Some(lines)) => Advice { lines, is_unsafe, is_literal: true },
            _ => Advice { lines: actions(own).map(ToString::to_string).collect(), is_unsafe, is_literal: false },
        }
    }

    /// `None` when no line can say it: a Dockerfile cannot unset a variable.
    fn lines(&self, own: &[Step]) -> Result<Option<Vec<String>>> {
        let invocation = &self.invoked.invocation;
        let is_at_launch = self.planner.is_at_launch(self.invoked);
        let before = variables_of(self.invoked, is_at_launch);
        let after = variables_of(&self.whole.invoked, is_at_launch);
        let mut lines = Vec::new();
        for (action, name) in actions(own).filter_map(|action| Some((action, action.variable()?))) {
            let is_given = invocation.env.iter().any(|(given, _)| given == name);
            let has_no_dockerfile =
                invocation.running.is_some() || self.invoked.view.origin.lacks_env() || is_at_launch && is_given;
            let line = match (action, after.get(name)) {
                (_, value) if invocation.is_pod => pod_setting(name, value.map(String::as_str)),
                (_, Some(value)) if has_no_dockerfile => {
                    format!("export {}={}", shlex::try_quote(name)?, shlex::try_quote(value)?)
                }
                (_, None) if has_no_dockerfile => format!("unset {}", shlex::try_quote(name)?),
                (_, None) => return Ok(None),
                (Action::EnvPrepend { value, .. } | Action::EnvAppend { value, .. }, Some(_))
                    if before.get(name).is_some_and(|old| !old.is_empty()) && self.only_adds_to(name) =>
                {
                    format!("ENV {}", list_edit(name, value, matches!(action, Action::EnvPrepend { .. }))?)
                }
                (_, Some(value)) => format!("ENV {}", assignment(name, value)?),
            };
            lines.extend((!lines.contains(&line)).then_some(line));
        }
        if own.iter().any(|step| step.fix.changes_files()) {
            let alone = apply(self.invoked, &[], own, is_at_launch).map_err(anyhow::Error::msg)?;
            let paths: BTreeSet<&String> = alone.edits.iter().map(|(path, ..)| path).collect();
            let edits = self.whole.edits.iter().filter(|(path, ..)| paths.contains(path));
            let commands = file_commands(edits, self.whole.overlay.changes(), alone.ldconfig.as_ref())?;
            let text = as_root(&self.invoked.view.config, &commands)?;
            lines.extend(text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned));
        }
        Ok(Some(lines))
    }

    /// Otherwise the lines of several findings must each give the whole value, to be right in any order.
    fn only_adds_to(&self, name: &str) -> bool {
        let mut changes = actions(self.steps).filter(|action| action.variable() == Some(name));
        changes.all(|action| matches!(action, Action::EnvPrepend { .. } | Action::EnvAppend { .. }))
    }
}

fn pod_setting(name: &str, value: Option<&str>) -> String {
    match value {
        Some(value) => format!("set {name}={value} in the container's env"),
        None => format!("take {name} out of the container's env"),
    }
}

/// For a rule on the pod itself, whose fix gives whole values.
pub fn pod_advice(fix: &Fix) -> Option<Advice> {
    let line = |action: &Action| match action {
        Action::EnvSet { name, value } => Some(pod_setting(name, Some(value))),
        Action::EnvUnset { name } => Some(pod_setting(name, None)),
        _ => None,
    };
    Some(Advice { lines: fix.actions.iter().map(line).collect::<Option<_>>()?, is_unsafe: false, is_literal: true })
}
