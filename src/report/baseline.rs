//! A baseline is an earlier JSON report. Findings that it has do not fail a run.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::SCHEMA;
use super::finding::Finding;
use super::image::ImageReport;
use super::whole::Report;
use crate::base::doubt::{Doubt, Unjudged};
use crate::base::explained::helped;
use crate::base::toml_file::read_text;
use crate::policy::Severity;

#[derive(Deserialize)]
pub struct Baseline {
    schema: u32,
    images: Vec<KnownImage>,
    #[serde(default)]
    pods: Vec<KnownPod>,
    #[serde(default)]
    hosts: Vec<KnownHost>,
}

#[derive(Deserialize)]
struct KnownHost {
    name: String,
    #[serde(flatten)]
    had: KnownFindings,
}

#[derive(Deserialize)]
struct KnownPod {
    kind: String,
    name: String,
    namespace: Option<String>,
    role: Option<String>,
    container: String,
    #[serde(flatten)]
    image: KnownImage,
}

#[derive(Deserialize)]
struct KnownImage {
    reference: String,
    platform: String,
    target: String,
    #[serde(flatten)]
    had: KnownFindings,
}

#[derive(Deserialize)]
struct KnownFindings {
    findings: Vec<KnownFinding>,
    /// A report that was made with a baseline is a whole baseline too.
    #[serde(default)]
    baselined: Vec<KnownFinding>,
    #[serde(default)]
    unjudged: Vec<Doubt>,
    #[serde(default)]
    unjudged_in_baseline: Vec<Doubt>,
}

#[derive(Deserialize)]
struct KnownFinding {
    fingerprint: String,
    severity: Severity,
    stacks: Vec<String>,
}

/// The name without its tag or digest, which change with every build.
pub fn repository(reference: &str) -> &str {
    let name = reference.split('@').next().unwrap_or(reference);
    name.rsplit_once(':')
        .filter(|(start, tag)| !tag.contains('/') && !start.ends_with("archive") && *start != "oci")
        .map_or(name, |(start, _)| start)
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        let no_baseline = |error| {
            helped(
                format!("{} is no baseline: {error}", path.display()),
                "make one with `imglint IMAGE --format json > FILE`",
            )
        };
        let baseline: Self = serde_json::from_str(&read_text(path)?).map_err(no_baseline)?;
        ensure!(
            baseline.schema == SCHEMA,
            "{}: this imglint reads schema {SCHEMA}; a later one may read schema {}",
            path.display(),
            baseline.schema
        );
        Ok(baseline)
    }

    pub fn apply(&self, report: &mut Report) {
        for image in &mut report.images {
            let known: Vec<_> = self.known_as(image).into_iter().map(|known| &known.had).collect();
            set_aside_in(&known, image);
        }
        for host in &mut report.hosts {
            // A baseline of one node serves for all that are like it.
            let known: Vec<_> = self
                .hosts
                .iter()
                .filter(|it| it.name == host.name || self.hosts.len() == 1)
                .map(|it| &it.had)
                .collect();
            host.baselined = set_aside(&known, &mut host.findings);
        }
        for pod in &mut report.pods {
            let is_it = |it: &&KnownPod| {
                // A later release may read more of the place from the same pod.
                let is_there = |old: &str| old == "nvidia" || pod.image.target.split(',').any(|name| name == old);
                (&it.kind, &it.name, &it.namespace, &it.role, &it.container)
                    == (&pod.kind, &pod.name, &pod.namespace, &pod.role, &pod.container)
                    && it.image.target.split(',').all(is_there)
            };
            let known: Vec<_> = self.pods.iter().filter(is_it).map(|known| &known.image.had).collect();
            set_aside_in(&known, &mut pod.image);
        }
    }

    fn known_as(&self, image: &ImageReport) -> Vec<&KnownImage> {
        let mut known: Vec<&KnownImage> = self
            .images
            .iter()
            .filter(|known| known.platform == image.platform && known.target == image.target)
            .collect();
        // A baseline of one image serves whatever name that is given next. One of several is matched by name.
        if self.images.iter().any(|other| other.reference != self.images[0].reference) {
            let exact = known.iter().any(|known| known.reference == image.reference);
            known.retain(|known| {
                if exact {
                    known.reference == image.reference
                } else {
                    repository(&known.reference) == repository(&image.reference)
                }
            });
        }
        known
    }
}

fn set_aside_in(known: &[&KnownFindings], image: &mut ImageReport) {
    image.baselined = set_aside(known, &mut image.findings);
    image.drop_doubts_set_aside();
    let doubts = || known.iter().flat_map(|known| known.unjudged.iter().chain(&known.unjudged_in_baseline));
    let is_known = |entry: &mut Unjudged| entry.finding.is_none() && doubts().any(|old| old.why == entry.doubt.why);
    image.unjudged_in_baseline = image.unjudged.extract_if(.., is_known).collect();
}

/// A finding is new if it is worse than before, or has spread to another stack.
fn set_aside(known: &[&KnownFindings], findings: &mut Vec<Finding>) -> Vec<Finding> {
    let is_known = |finding: &Finding| {
        let alike = || {
            known
                .iter()
                .flat_map(|known| known.findings.iter().chain(&known.baselined))
                .filter(|old| old.fingerprint == finding.fingerprint && old.severity >= finding.severity)
        };
        alike().next().is_some() && finding.stacks.iter().all(|stack| alike().any(|old| old.stacks.contains(stack)))
    };
    findings.extract_if(.., |finding| is_known(finding)).collect()
}
