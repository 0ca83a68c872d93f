//! The report's own types. They are the JSON format and the library's API, so fields are only ever added.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::SCHEMA;
use super::coverage::Judged;
use super::fleet::Fleet;
use super::host::HostReport;
use super::pod::PodReport;
use super::process::ProcessReport;
use super::trace::Traces;
use crate::base::doubt::Unjudged;
use crate::base::text::printable;
use crate::lint::{Assessment, Column, Linter, Rules, Subject};
use crate::patch::judge_with_advice;
use crate::policy::{self, Evidence, Readiness, Severity};
use crate::source::Source;
use crate::stack::{self, ComponentFile, Start};

/// What a lint found.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of the JSON format.
    pub schema: u32,
    /// One for each image, platform and place.
    pub images: Vec<ImageReport>,
    pub(crate) pods: Vec<PodReport>,
    #[serde(default)]
    pub(crate) hosts: Vec<HostReport>,
    /// Inputs that were passed over.
    #[serde(default)]
    pub(crate) skipped: Vec<Unjudged>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) errors: Vec<Unread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) fleet: Option<Fleet>,
}

/// An input that could not be judged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unread {
    pub reference: String,
    pub message: String,
}

impl Unread {
    pub fn new(reference: &str, error: &anyhow::Error) -> Self {
        Self { reference: reference.to_owned(), message: format!("{error:#}") }
    }

    pub fn one_line(&self) -> String {
        printable(&self.message.replace("\n  ", "; "))
    }
}

/// One platform's image at one place.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ImageReport {
    /// The image as it was named.
    pub reference: String,
    /// Of the platform's manifest; of the config in a `docker save` archive; of the tables in a squashfs. Empty for a
    /// folder.
    pub digest: String,
    /// Such as `linux/amd64`.
    pub platform: String,
    /// The targets that make up the place, joined by commas.
    pub target: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) target_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) published_index: Option<Trusted>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) process: Option<ProcessReport>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) lacks_env: bool,
    pub(crate) launch: Start,
    #[serde(default)]
    pub(crate) judged: Judged,
    /// What each kind of process loads.
    pub stacks: Vec<Stack>,
    /// Worst first.
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub(crate) unjudged: Vec<Unjudged>,
    pub(crate) waived: Vec<Finding>,
    pub(crate) baselined: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unjudged_in_baseline: Vec<Unjudged>,
    pub(crate) fabrics: Vec<FabricColumn>,
    #[serde(skip)]
    pub(crate) traces: Traces,
}

/// Layers that were not read, since a trusted registry had their indexes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trusted {
    pub registry: String,
    pub layers: usize,
}

/// A column of the readiness table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FabricColumn {
    pub target: String,
    pub title: String,
    /// It is the fabric that the findings are about.
    pub judged: bool,
    /// The value of `--target` that judges for it, under the same runtime.
    #[serde(skip)]
    pub place: String,
    /// Set when `imglint fix` is known to make it ready: whether that needs `--unsafe`.
    #[serde(skip)]
    pub mendable: Option<bool>,
}

/// What one kind of process loads.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stack {
    /// `system`, or a Python environment's prefix.
    pub name: String,
    /// `None` when the process finds none.
    pub nccl: Option<Library>,
    /// What NCCL selects.
    pub outcome: Outcome,
    /// Set when the outcome is [`Outcome::Plugin`].
    pub plugin: Option<Library>,
    /// By target, in the order of the image's `fabrics`.
    pub(crate) readiness: IndexMap<String, Readiness>,
}

/// A file that loads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Library {
    /// `None` when it cannot be read.
    pub version: Option<String>,
    /// With symlinks resolved.
    pub path: String,
    /// Such as `nccl` or `aws-ofi-nccl`. `None` for a plugin of no known family.
    pub component: Option<String>,
}

/// What NCCL selects, supposing that a plugin which loads and accepts its settings finds its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// An external net plugin.
    Plugin,
    /// Built-in `IB` or `Socket`.
    Builtin,
    /// The process cannot load NCCL, or NCCL refuses to start.
    Fails,
    /// Something outside the image decides.
    Unknown,
}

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

impl Report {
    pub(crate) fn empty() -> Self {
        Self {
            schema: SCHEMA,
            images: Vec::new(),
            pods: Vec::new(),
            hosts: Vec::new(),
            skipped: Vec::new(),
            errors: Vec::new(),
            fleet: None,
        }
    }

    /// Whether it gives exit code 1.
    pub(crate) fn fails(&self, rules: &Rules) -> bool {
        let mut images = self.images.iter().chain(self.pods.iter().map(|pod| &pod.image));
        let has_gaps = !self.skipped.is_empty() || images.any(|image| !image.unjudged.is_empty());
        has_gaps && rules.fail_on_unknown
            || self.sections().iter().flat_map(|section| section.findings).any(|finding| finding.fails(rules))
    }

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
                linter.settings.progress.say(&format!("{how} for {name}, {}: {digest}", image.platform));
            }
        }
        Ok(())
    }
}

impl ImageReport {
    pub(crate) fn without_traces(self) -> Self {
        Self { traces: Traces::default(), ..self }
    }

    /// Whether a stack that starts is not ready for this fabric, which was not judged.
    pub(super) fn lacks(&self, fabric: &FabricColumn) -> bool {
        let starting = self.stacks.iter().filter(|stack| stack.outcome != Outcome::Fails);
        !fabric.judged
            && starting.filter_map(|stack| stack.readiness.get(&fabric.target)).any(|cell| *cell < Readiness::Unknown)
    }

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

    pub(crate) fn blank() -> Self {
        Self {
            reference: String::new(),
            digest: String::new(),
            platform: String::new(),
            target: String::new(),
            target_reason: None,
            published_index: None,
            process: None,
            lacks_env: false,
            launch: Start::Direct,
            judged: Judged::default(),
            stacks: Vec::new(),
            findings: Vec::new(),
            unjudged: Vec::new(),
            waived: Vec::new(),
            baselined: Vec::new(),
            unjudged_in_baseline: Vec::new(),
            fabrics: Vec::new(),
            traces: Traces::default(),
        }
    }

    pub(crate) fn new(
        linter: &Linter,
        name: &str,
        subject: &Subject,
        assessment: &Assessment,
        used_waivers: &mut BTreeSet<usize>,
    ) -> Self {
        let run = assessment.reported();
        let mut findings = assessment.findings.clone();
        let waived = linter.rules.waivers.apply(name, &mut findings, used_waivers);
        let columns = linter.table(subject, assessment);
        let place = &assessment.mounted.place;
        let is_named = place.runtime_is_named && place.names.contains(&place.runtime.name);
        let runtime = if is_named { format!(",{}", place.runtime.name) } else { String::new() };
        let fabric = |column: &Column| FabricColumn {
            target: column.target.clone(),
            title: column.title.clone(),
            judged: column.is_judged,
            place: format!("{}{runtime}", column.target),
            mendable: None,
        };
        let mut report = Self {
            reference: name.to_owned(),
            digest: if subject.implied.is_folder { String::new() } else { subject.image.digest.to_string() },
            platform: subject.image.platform.to_string(),
            target: assessment.mounted.place.label(),
            target_reason: assessment.inferred.clone(),
            published_index: subject
                .trusted
                .map(|(registry, layers)| Trusted { registry: registry.to_owned(), layers }),
            process: ProcessReport::of(assessment),
            lacks_env: subject.implied.lacks_env,
            launch: assessment.starts.start,
            judged: Judged::of(assessment),
            stacks: run.stacks.iter().enumerate().map(|(at, stack)| Stack::new(stack, columns, at)).collect(),
            findings: findings.iter().map(|finding| Finding::in_image(finding, subject)).collect(),
            unjudged: assessment.all_unjudged(),
            waived: waived.into_iter().map(Finding::waived).collect(),
            baselined: Vec::new(),
            unjudged_in_baseline: Vec::new(),
            fabrics: columns.iter().map(fabric).collect(),
            traces: Traces::of(subject, assessment),
        };
        report.drop_doubts_set_aside();
        report
    }
}

impl Stack {
    fn new(stack: &stack::Stack, columns: &[Column], at: usize) -> Self {
        let outcome = match stack.outcome.guess() {
            _ if !stack.outcome.doubts.is_empty() => Outcome::Unknown,
            stack::Outcome::Plugin => Outcome::Plugin,
            stack::Outcome::Builtin => Outcome::Builtin,
            stack::Outcome::Fails => Outcome::Fails,
        };
        let plugin = stack.net.selected().filter(|_| outcome == Outcome::Plugin);
        Self {
            name: stack.name.clone(),
            nccl: stack.nccl.as_ref().map(|nccl| Library::new(&nccl.installed.path, Some(&nccl.installed))),
            outcome,
            plugin: plugin.map(|plugin| Library::new(&plugin.path, plugin.installed.as_ref())),
            readiness: columns.iter().map(|column| (column.target.clone(), column.cells[at])).collect(),
        }
    }

    pub(crate) fn nccl_version(&self) -> &str {
        self.nccl.as_ref().map_or("none", |nccl| nccl.version.as_deref().unwrap_or("unknown"))
    }
}

impl Library {
    pub(super) fn new(path: &str, installed: Option<&ComponentFile>) -> Self {
        let version = installed.and_then(|installed| installed.version.as_ref()).map(ToString::to_string);
        Self { version, path: path.to_owned(), component: installed.map(|installed| installed.component.name.clone()) }
    }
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
            remedy: finding.rule.remedy.clone(),
            fingerprint: finding.fingerprint(),
            defined_at: finding.rule.place.clone(),
            waiver_reason: None,
            location: None,
            leads: Leads { variables: variables.map(str::to_owned).collect(), step: None },
        }
    }

    pub(super) fn waived((finding, reason): (policy::Finding, String)) -> Self {
        Self { waiver_reason: Some(reason), ..Self::from(&finding) }
    }

    fn in_image(judged: &policy::Finding, subject: &Subject) -> Self {
        let mut finding = Self::from(judged);
        let layer = judged.path.as_ref().and_then(|path| subject.ground.files.tree.layer(path));
        finding.leads.step = layer.and_then(|layer| subject.image.layers.get(layer)?.step.clone());
        finding
    }

    pub(crate) fn fails(&self, rules: &Rules) -> bool {
        rules.fail_on.fails(self.severity) || self.unknown && rules.fail_on_unknown
    }

    pub(crate) fn word(&self) -> &'static str {
        if self.unknown { "unknown" } else { self.severity.word() }
    }
}
