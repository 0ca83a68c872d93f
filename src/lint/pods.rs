//! Linting each container of a workload, as its pod will start it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::Linter;
use crate::assess::Scheduled;
use crate::base::doubt::{Doubt, Unjudged};
use crate::image::{Image, Location};
use crate::mount::{ImageStart, Subject};
use crate::patch::{judge_with_advice, pod_advice};
use crate::policy::{self, Evidence, Severity};
use crate::report::{Finding, ImageReport, Line, PodReport, Report, Unread, repository};
use crate::source::Source;
use crate::target::Destination;
use crate::workload::{Container, Manifests, Workload};

impl Report {
    pub(crate) fn of_manifests(linter: &Linter, manifests: &Manifests, images: &[(String, String)]) -> Self {
        let mut report = Self::empty();
        for workload in manifests.workloads() {
            match workload {
                Ok((workload, containers)) => {
                    for (at, part) in &workload.skipped {
                        let (file, line) = manifests.line(at);
                        report
                            .skipped
                            .push(Unjudged { what: format!("{} ({file}:{line})", part.what), ..part.clone() });
                    }
                    containers.into_iter().for_each(|it| {
                        report.add_container(linter, manifests, &workload, &linter.schedule(it), images)
                    });
                }
                Err(error) => report.errors.push(Unread::new("manifest", &error)),
            }
        }
        if report.pods.is_empty() && report.skipped.is_empty() && report.errors.is_empty() {
            report
                .skipped
                .push(Doubt::new("no object in it runs a container, so nothing was judged").about("the input"));
        }
        report
    }

    /// `stand_ins` map names in the manifests to the images to read for them.
    fn add_container(
        &mut self,
        linter: &Linter,
        manifests: &Manifests,
        workload: &Workload,
        scheduled: &Scheduled,
        stand_ins: &[(String, String)],
    ) {
        let container = &scheduled.container;
        let name = &container.image;
        let line = |spot| {
            let (file, line) = manifests.line(spot);
            Line { file: file.to_owned(), line }
        };
        let open = |name: &str| linter.open_with(located(name, stand_ins)?, &scheduled.platform, &linter.settings);
        let judged = open(name).and_then(|source| {
            ImageReport::of_container(linter, &with_launchers_image(scheduled, open), &source, true)
        });
        let at = line(&container.image_at);
        let judged =
            judged.map_err(|error| Unread::new(name, &error.context(format!("{}:{}: {name}", at.file, at.line))));
        let unread = judged.as_ref().err().cloned();
        for mut image in judged.unwrap_or_else(|_| ImageReport::without_image(linter, scheduled)) {
            for finding in image.findings.iter_mut().chain(&mut image.waived) {
                let variable = finding.leads.variables.iter().find_map(|name| container.variables_at.get(name));
                finding.location = Some(line(variable.unwrap_or(&container.image_at)));
            }
            self.pods.push(PodReport {
                kind: workload.kind.clone(),
                name: workload.name.clone(),
                namespace: workload.namespace.clone(),
                role: container.role.clone(),
                container: container.name.clone(),
                location: at.clone(),
                error: unread.as_ref().map(Unread::one_line),
                image,
            });
        }
        self.errors.extend(unread);
    }
}

fn located(name: &str, stand_ins: &[(String, String)]) -> Result<Location> {
    match stand_ins.iter().rfind(|(named, _)| named == name || named == repository(name)) {
        Some((_, image)) => Location::source(image),
        None if name.is_empty() => Err(anyhow::anyhow!("the container names no image")),
        // A folder called nginx must not stand in for that image.
        None if name.starts_with(['/', '.']) => Location::source(name),
        None => Location::spelled(name),
    }
}

/// An MPI launcher passes its own image's variables on. If that cannot be read, they are unknown.
fn with_launchers_image(scheduled: &Scheduled, open: impl Fn(&str) -> Result<Source>) -> Scheduled {
    let mut scheduled = scheduled.clone();
    let launcher = scheduled.container.invocation.ranks.as_mut().and_then(|ranks| ranks.launcher.as_mut());
    if let Some((name, start)) = launcher.and_then(|launcher| launcher.other_image.as_mut()) {
        let config = open(name).ok().and_then(|source| Some(source.images.first()?.config.clone()));
        *start = config.map(|it| ImageStart { env: it.env, entrypoint: it.entrypoint, command: it.command });
    }
    scheduled
}

impl ImageReport {
    /// One for each platform and place.
    pub(crate) fn of_container(
        linter: &Linter,
        scheduled: &Scheduled,
        source: &Source,
        may_read: bool,
    ) -> Result<Vec<Self>> {
        let container = &scheduled.container;
        let mut reports = Vec::new();
        for image in &source.images {
            let mut indexes = linter.indexes(source, image);
            indexes.may_read = may_read;
            let judge = |subject: &Subject| {
                Ok(scheduled.destinations.iter().map(|it| at_place(linter, container, subject, it)).collect::<Vec<_>>())
            };
            reports.extend(linter.examine_with(&mut indexes, &container.invocation, judge)?);
        }
        Ok(reports)
    }

    pub(crate) fn without_image(linter: &Linter, scheduled: &Scheduled) -> Vec<Self> {
        let container = &scheduled.container;
        let report = |destination: &Destination| {
            let mut findings = pod_findings(linter, container, destination, None);
            let waived = linter.rules.waivers.apply(&container.image, &mut findings, &mut BTreeSet::new());
            Self {
                reference: container.image.clone(),
                platform: scheduled.platform.to_string(),
                target: destination.place.label(),
                unjudged: destination.unjudged.clone(),
                findings: findings.iter().map(Finding::from).collect(),
                waived: waived.into_iter().map(Finding::waived).collect(),
                ..Self::blank()
            }
        };
        scheduled.destinations.iter().map(report).collect()
    }
}

fn at_place(linter: &Linter, container: &Container, subject: &Subject, destination: &Destination) -> ImageReport {
    let mut assessment = if container.is_helper {
        linter.judge(subject, &destination.place, 0)
    } else {
        judge_with_advice(linter, &container.image, subject, &destination.place)
    };
    if container.is_helper {
        assessment.unjudged.clear();
        for finding in
            assessment.findings.iter_mut().filter(|finding| finding.severity > Severity::Note || finding.unknown)
        {
            (finding.severity, finding.unknown) = (Severity::Note, false);
            finding.evidence.push(Evidence::line("only a note, since this container asks for no GPU and others do"));
        }
    }
    assessment.findings.extend(pod_findings(linter, container, destination, Some(subject.image)));
    assessment.findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.unknown));
    let mut report = ImageReport::new(linter, &container.image, subject, &assessment, &mut BTreeSet::new());
    report.target_reason = destination.reason.clone().or(report.target_reason);
    if !container.is_helper {
        report.unjudged.extend(destination.unjudged.iter().cloned());
    }
    report
}

fn pod_findings(
    linter: &Linter,
    container: &Container,
    destination: &Destination,
    image: Option<&Image>,
) -> Vec<policy::Finding> {
    let mut findings = linter.pod_findings(container, destination, image);
    findings.iter_mut().for_each(|finding| finding.advice = finding.fixes.first().and_then(pod_advice));
    findings
}
