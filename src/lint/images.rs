//! Linting images.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use tracing::info;

use super::linter::Linter;
use super::publish::publish;
use crate::assess::Assessment;
use crate::input::{Input, InputImage};
use crate::mount::Invoked;
use crate::patch::assess_with_advice;
use crate::policy::{Rules, Severity};
use crate::report::{FabricColumn, Finding, ImageReport, Report, Unread};
use crate::target::Place;

/// An image that cannot be read goes into `errors`, and the others are still judged.
pub fn lint_images(linter: &Linter, names: &[String], publishes: bool) -> Report {
    let mut report = Report::empty();
    let mut used = BTreeSet::new();
    for name in names {
        if let Err(error) =
            linter.open(name).and_then(|input| lint_input(linter, name, &input, publishes, &mut report, &mut used))
        {
            report.errors.push(Unread::new(name, &error.context(name.clone())));
        }
    }
    let mut told = BTreeSet::new();
    for image in &mut report.images {
        let upkeep = linter.rules.waivers.upkeep(&linter.rules.policy, &image.reference, &used);
        let untold = upkeep.into_iter().filter(|(waiver, _)| told.insert(*waiver));
        image.findings.extend(untold.map(|(_, finding)| Finding::from(&finding)));
        image.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    }
    report
}

/// Adds each platform of one input to `report`. If publishing fails, the findings still stand.
pub fn lint_input(
    linter: &Linter,
    name: &str,
    input: &Input,
    publishes: bool,
    report: &mut Report,
    used_waivers: &mut BTreeSet<usize>,
) -> Result<()> {
    let rules = &linter.rules;
    let is_in_registry = input.source().is_some_and(|source| source.store.repository().is_some());
    ensure!(!publishes || is_in_registry, "--publish needs an image in a registry");
    report.skipped.extend(input.source().into_iter().flat_map(|source| source.skipped(name)));
    let at_each_place = |invoked: &Invoked, places: &[Place]| {
        let mut used = BTreeSet::new();
        let reports = places.iter().map(|place| {
            let assessment = assess_with_advice(rules, name, invoked, place);
            let mut report = image_report(rules, name, &assessment, &mut used);
            find_mendable_fabrics(&mut report, rules, invoked, &assessment);
            report
        });
        Ok((reports.collect::<Vec<_>>(), used))
    };
    for image in input.images() {
        let places = linter.places_for(input, image);
        let (mut images, used) = linter.examine(image, |invoked| at_each_place(invoked, &places))?;
        if input.source().is_some_and(|source| source.platform_count > source.images.len()) {
            images.iter_mut().for_each(ImageReport::doubt_other_platforms);
        }
        used_waivers.extend(used);
        report.images.extend(images.clone());
        if let (true, InputImage::Layered(source, image)) = (publishes, image) {
            let json = serde_json::to_vec(&Report { images, ..Report::empty() })?;
            let (digest, is_new) =
                publish(linter, source, image, &json).context("cannot publish its report and index")?;
            let how = if is_new { "published" } else { "already published" };
            info!("{how} for {name}, {}: {digest}", image.platform);
        }
    }
    Ok(())
}

/// With the waivers applied. `used_waivers` gains those that matched.
pub fn image_report(
    rules: &Rules,
    name: &str,
    assessment: &Assessment,
    used_waivers: &mut BTreeSet<usize>,
) -> ImageReport {
    let mut findings = assessment.findings.clone();
    let waived = rules.waivers.apply(name, &mut findings, used_waivers);
    ImageReport::new(name, assessment, &rules.policy.targets, &findings, waived)
}

/// Each costs a lint, so it tries only the fabrics whose plugin lies unused in the image.
fn find_mendable_fabrics(report: &mut ImageReport, rules: &Rules, invoked: &Invoked, assessment: &Assessment) {
    let mendable = |fabric: &FabricColumn| {
        let names: Vec<String> = fabric.place.split(',').map(str::to_owned).collect();
        let place = rules.policy.targets.place(&names).ok().filter(|_| report.lacks(fabric))?;
        let families = &place.fabric.as_ref().filter(|fabric| !fabric.built_in)?.plugins;
        let mut installed = assessment.mounted.inventory.installed.iter();
        installed.find(|it| families.contains(&it.component.name) && !it.is_from_host())?;
        let findings = assess_with_advice(rules, &report.reference, invoked, &place).findings;
        let errors = findings.iter().filter(|finding| finding.severity == Severity::Error);
        let are_unsafe: Option<Vec<bool>> = errors.map(|finding| Some(finding.advice.as_ref()?.is_unsafe)).collect();
        are_unsafe?.into_iter().max()
    };
    let found: Vec<_> = report.fabrics.iter().map(mendable).collect();
    report.fabrics.iter_mut().zip(found).for_each(|(fabric, mendable)| fabric.mendable = mendable);
}
