//! Linting the workloads of manifests, and placing each finding at its line.

use anyhow::Result;

use super::container::{lint_container, lint_without_image};
use super::linter::Linter;
use crate::assess::Scheduled;
use crate::base::doubt::{Doubt, Unjudged};
use crate::image::Location;
use crate::input::{Access, Input};
use crate::mount::ImageStart;
use crate::report::{Line, PodReport, Report, Unread, repository};
use crate::workload::{Manifests, Workload};

pub fn lint_manifests(linter: &Linter, manifests: &Manifests, images: &[(String, String)]) -> Report {
    let mut report = Report::empty();
    for workload in manifests.workloads() {
        match workload {
            Ok((workload, containers)) => {
                for (at, part) in &workload.skipped {
                    let (file, line) = manifests.line(at);
                    report.skipped.push(Unjudged { what: format!("{} ({file}:{line})", part.what), ..part.clone() });
                }
                containers.into_iter().for_each(|it| {
                    add_container(&mut report, linter, manifests, &workload, &linter.schedule(it), images)
                });
            }
            Err(error) => report.errors.push(Unread::new("manifest", &error)),
        }
    }
    if report.pods.is_empty() && report.skipped.is_empty() && report.errors.is_empty() {
        report.skipped.push(Doubt::new("no object in it runs a container, so nothing was judged").about("the input"));
    }
    report
}

/// `stand_ins` map names in the manifests to the images to read for them.
fn add_container(
    report: &mut Report,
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
    let judged = open_for(linter, scheduled, stand_ins)
        .and_then(|(scheduled, input)| lint_container(linter, &scheduled, &input, Access::Layers));
    let at = line(&container.image_at);
    let judged = judged.map_err(|error| Unread::new(name, &error.context(format!("{}:{}: {name}", at.file, at.line))));
    let unread = judged.as_ref().err().cloned();
    for mut image in judged.unwrap_or_else(|_| lint_without_image(&linter.rules, scheduled)) {
        for finding in image.findings.iter_mut().chain(&mut image.waived) {
            let variable = finding.leads.variables.iter().find_map(|name| container.variables_at.get(name));
            finding.location = Some(line(variable.unwrap_or(&container.image_at)));
        }
        report.pods.push(PodReport {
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
    report.errors.extend(unread);
}

/// Its image, and the container with what it takes from another.
pub(super) fn open_for(
    linter: &Linter,
    scheduled: &Scheduled,
    stand_ins: &[(String, String)],
) -> Result<(Scheduled, Input)> {
    let open = |name: &str| linter.open_with(located(name, stand_ins)?, &scheduled.platform, &linter.reader.settings);
    let input = open(&scheduled.container.image)?;
    Ok((with_launchers_image(scheduled, open), input))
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
fn with_launchers_image(scheduled: &Scheduled, open: impl Fn(&str) -> Result<Input>) -> Scheduled {
    let mut scheduled = scheduled.clone();
    let launcher = scheduled.container.invocation.ranks.as_mut().and_then(|ranks| ranks.launcher.as_mut());
    if let Some((name, start)) = launcher.and_then(|launcher| launcher.other_image.as_mut()) {
        let config = open(name).ok().and_then(|input| Some(input.images().first()?.config().clone()));
        *start = config.map(|it| ImageStart { env: it.env, entrypoint: it.entrypoint, command: it.command });
    }
    scheduled
}
