//! Linting a job's log, alone or with its image.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::images::image_report;
use super::linter::Linter;
use crate::assess::Assessment;
use crate::base::pattern::Glob;
use crate::log::{DATA, Log};
use crate::mount::Invoked;
use crate::patch::assess_with_advice;
use crate::policy::{self, Case, Evidence, LogContext, Prediction, Rules, Severity};
use crate::report::{Finding, LogReport, Report};

pub fn lint_log(linter: &Linter, name: &str, log: &Log, image: Option<&str>) -> Result<Report> {
    let rules = &linter.rules;
    let Some(image) = image else { return Ok(Report { logs: vec![judge(rules, name, log, None)], ..Report::empty() }) };
    let input = linter.open(image).with_context(|| image.to_owned())?;
    // A job ran on one platform, at one place.
    let (first, named) = (input.images()[0], &rules.places[0]);
    let with_image = |invoked: &Invoked| {
        let mut assessment = assess_with_advice(rules, image, invoked, named);
        let shown = rules.policy.targets.place(&[&[log.target().to_owned()], &named.names[..]].concat());
        let has_own = assessment.mounted.scenario.place.fabric.is_some() && log.ranks.iter().any(|it| log.uses_tcp(it));
        if let Some(place) = shown.ok().filter(|_| named.fabric.is_none() && !has_own) {
            assessment = assess_with_advice(rules, image, invoked, &place);
            assessment.inferred =
                Some(format!("judged for {}, since no fabric was named and the log suggests it", log.target()));
        }
        let images = vec![image_report(rules, image, &assessment, &mut BTreeSet::new())];
        Ok(Report { images, logs: vec![judge(rules, name, log, Some(&assessment))], ..Report::empty() })
    };
    linter.examine(first, with_image).with_context(|| image.to_owned())
}

fn judge(rules: &Rules, name: &str, log: &Log, image: Option<&Assessment>) -> LogReport {
    let prediction = image.map(|image| Prediction::among(image.reported().nccl_stacks(), log));
    let stack = prediction.as_ref().and_then(|it| it.nccl).map(|nccl| &nccl.stack.name);
    let mut findings = rules.policy.findings(Case::Log(&LogContext { log, prediction }));
    for finding in &mut findings {
        image.zip(stack).into_iter().for_each(|(image, stack)| add_cause(finding, image, stack));
    }
    let waived = rules.waivers.apply(name, &mut findings, &mut BTreeSet::new());
    LogReport::new(
        name,
        log,
        findings.iter().map(Finding::from).collect(),
        waived.into_iter().map(Finding::waived).collect(),
    )
}

fn add_cause(finding: &mut policy::Finding, image: &Assessment, stack: &String) {
    let Some(rules) = DATA.causes.get(finding.rule.id()) else { return };
    let is_cause = |it: &&policy::Finding| {
        it.severity > Severity::Note
            && Glob::any(rules, it.rule.id())
            && (it.stacks.is_empty() || it.stacks.contains(stack))
    };
    if let Some(cause) = image.findings.iter().find(is_cause) {
        finding.evidence.push(Evidence::line(format!(
            "the image predicts it, as {}: {}",
            cause.rule.id(),
            cause.message
        )));
        finding.advice.clone_from(&cause.advice);
        finding.remedy.clone_from(&cause.remedy);
    }
}
