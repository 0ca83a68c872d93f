//! Linting one container, as its pod will start it. `pod` and the gate share this.

use std::collections::BTreeSet;

use anyhow::Result;

use super::images::image_report;
use super::linter::Linter;
use crate::assess::{Scheduled, assess};
use crate::image::Config;
use crate::input::{Access, Input};
use crate::mount::Invoked;
use crate::patch::{assess_with_advice, pod_advice};
use crate::policy::{self, Rules};
use crate::report::{Finding, ImageReport};
use crate::target::Destination;

/// One for each platform and place.
pub fn lint_container(
    linter: &Linter,
    scheduled: &Scheduled,
    input: &Input,
    access: Access,
) -> Result<Vec<ImageReport>> {
    let at_each_place = |invoked: &Invoked| {
        Ok(scheduled.destinations.iter().map(|it| at_place(&linter.rules, scheduled, invoked, it)).collect::<Vec<_>>())
    };
    let mut reports = Vec::new();
    for image in input.images() {
        reports.extend(linter.reader.examine(image, &scheduled.container.invocation, access, at_each_place)?);
    }
    Ok(reports)
}

/// By the rules on the pod's own spec alone.
pub fn lint_without_image(rules: &Rules, scheduled: &Scheduled) -> Vec<ImageReport> {
    let name = &scheduled.container.image;
    let report = |destination: &Destination| {
        let mut findings = pod_findings(rules, scheduled, destination, None);
        let waived = rules.waivers.apply(name, &mut findings, &mut BTreeSet::new());
        ImageReport {
            reference: name.clone(),
            platform: scheduled.platform.to_string(),
            target: destination.place.label(),
            unjudged: destination.unjudged.clone(),
            findings: findings.iter().map(Finding::from).collect(),
            waived: waived.into_iter().map(Finding::waived).collect(),
            ..ImageReport::blank()
        }
    };
    scheduled.destinations.iter().map(report).collect()
}

fn at_place(rules: &Rules, scheduled: &Scheduled, invoked: &Invoked, destination: &Destination) -> ImageReport {
    let container = &scheduled.container;
    let mut assessment = if container.is_helper {
        let mut assessment = assess(&rules.policy, invoked, &destination.place, 0);
        assessment.lower_to_notes();
        assessment
    } else {
        assess_with_advice(rules, &container.image, invoked, &destination.place)
    };
    assessment.findings.extend(pod_findings(rules, scheduled, destination, Some(&invoked.view.config)));
    assessment.findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.unknown));
    let mut report = image_report(rules, &container.image, &assessment, &mut BTreeSet::new());
    report.target_reason = destination.reason.clone().or(report.target_reason);
    if !container.is_helper {
        report.unjudged.extend(destination.unjudged.iter().cloned());
    }
    report
}

fn pod_findings(
    rules: &Rules,
    scheduled: &Scheduled,
    destination: &Destination,
    image: Option<&Config>,
) -> Vec<policy::Finding> {
    let mut findings = scheduled.findings(&rules.policy, destination, image);
    findings.iter_mut().for_each(|finding| finding.advice = finding.fixes.first().and_then(pod_advice));
    findings
}
