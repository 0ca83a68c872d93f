//! Linting images.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use tracing::info;

use super::Linter;
use crate::assess::Assessment;
use crate::mount::Subject;
use crate::patch::judge_with_advice;
use crate::policy::Severity;
use crate::report::{FabricColumn, Finding, ImageReport, Report, Unread};
use crate::source::Source;

impl Report {
    /// Lints each image. One that cannot be read goes into `errors`, and the others are still judged.
    pub(crate) fn of(linter: &Linter, names: &[String], publish: bool) -> Self {
        let mut report = Self::empty();
        let mut used = BTreeSet::new();
        for name in names {
            if let Err(error) =
                linter.open(name).and_then(|source| report.add(linter, name, &source, publish, &mut used))
            {
                report.errors.push(Unread::new(name, &error.context(name.clone())));
            }
        }
        let mut told = BTreeSet::new();
        for image in &mut report.images {
            let upkeep = linter.rules.waivers.upkeep(&linter.rules.policy, &image.reference, &used);
            image.findings.extend(
                upkeep.iter().filter(|finding| told.insert(format!("{:?}", finding.evidence))).map(Finding::from),
            );
            image.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        }
        report
    }

    /// Judges each platform of one input. If publishing fails, the findings still stand.
    pub(crate) fn add(
        &mut self,
        linter: &Linter,
        name: &str,
        source: &Source,
        publish: bool,
        used_waivers: &mut BTreeSet<usize>,
    ) -> Result<()> {
        ensure!(!publish || source.store.repository().is_some(), "--publish needs an image in a registry");
        self.skipped.extend(source.skipped(name));
        for image in &source.images {
            let judge = |subject: &Subject| {
                let mut used = BTreeSet::new();
                let reports = linter.rules.places.iter().map(|place| {
                    let assessment = judge_with_advice(linter, name, subject, place);
                    let mut report = ImageReport::new(linter, name, subject, &assessment, &mut used);
                    report.find_mendable_fabrics(linter, subject, &assessment);
                    report
                });
                Ok((reports.collect::<Vec<_>>(), used))
            };
            let (images, used) = linter.examine(source, image, judge)?;
            used_waivers.extend(used);
            self.images.extend(images.clone());
            if publish {
                let report = serde_json::to_vec(&Self { images, ..Self::empty() })?;
                let (digest, is_new) =
                    linter.publish(source, image, &report).context("cannot publish its report and index")?;
                let how = if is_new { "published" } else { "already published" };
                info!("{how} for {name}, {}: {digest}", image.platform);
            }
        }
        Ok(())
    }
}

impl ImageReport {
    /// Each costs a lint, so it tries only the fabrics whose plugin lies unused in the image.
    fn find_mendable_fabrics(&mut self, linter: &Linter, subject: &Subject, assessment: &Assessment) {
        let mendable = |fabric: &FabricColumn| {
            let names: Vec<String> = fabric.place.split(',').map(str::to_owned).collect();
            let place = linter.rules.policy.targets.place(&names).ok().filter(|_| self.lacks(fabric))?;
            let families = &place.fabric.as_ref().filter(|fabric| !fabric.built_in)?.plugins;
            assessment
                .mounted
                .inventory
                .installed
                .iter()
                .find(|it| families.contains(&it.component.name) && !it.is_from_host())?;
            let findings = judge_with_advice(linter, &self.reference, subject, &place).findings;
            let errors = findings.iter().filter(|finding| finding.severity == Severity::Error);
            errors
                .map(|finding| Some(finding.advice.as_ref()?.is_unsafe))
                .collect::<Option<Vec<_>>>()?
                .into_iter()
                .max()
        };
        let found: Vec<_> = self.fabrics.iter().map(mendable).collect();
        self.fabrics.iter_mut().zip(found).for_each(|(fabric, mendable)| fabric.mendable = mendable);
    }
}
