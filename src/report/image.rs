//! One platform's image at one place.

use serde::{Deserialize, Serialize};

use super::environment::Environment;
use super::finding::Finding;
use super::process::ProcessReport;
use super::stack::{Outcome, Stack};
use super::trace::Traces;
use super::transport::TransportRow;
use crate::assess::{Assessment, Column, OnGpu, Runs, RunsOn, runs_on};
use crate::base::doubt::Unjudged;
use crate::launch::Route;
use crate::mount::{Origin, Start};
use crate::nccl::Readiness;
use crate::policy;
use crate::stack::SYSTEM;
use crate::target::Targets;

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
    #[serde(default)]
    pub(crate) transports: Vec<TransportRow>,
    #[serde(default)]
    pub(crate) environments: Vec<Environment>,
    #[serde(default)]
    pub(crate) runs_on: Vec<RunsOn>,
    /// The findings are about this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) gpu: Option<String>,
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

impl ImageReport {
    pub(crate) fn without_traces(self) -> Self {
        Self { traces: Traces::default(), ..self }
    }

    pub(crate) fn has_unknowns(&self) -> bool {
        !self.unjudged.is_empty() || self.findings.iter().any(|finding| finding.unknown)
    }

    /// Whether a stack that starts is not ready for this fabric, which was not judged.
    pub(crate) fn lacks(&self, fabric: &FabricColumn) -> bool {
        let starting = self.stacks.iter().filter(|stack| stack.outcome != Outcome::Fails);
        !fabric.judged
            && starting.filter_map(|stack| stack.readiness.get(&fabric.target)).any(|cell| *cell < Readiness::Unknown)
    }

    /// The worst of its environments. `None` when none has GPU code.
    pub(crate) fn on_gpu(&self, gpu: &str) -> Option<&OnGpu> {
        self.runs_on.iter().flat_map(|row| &row.gpus).filter(|cell| cell.gpu == gpu).min_by_key(|cell| cell.runs)
    }

    /// For an image whose index has platforms that were not read.
    pub(crate) fn doubt_other_platforms(&mut self) {
        let cells = self.runs_on.iter_mut().flat_map(|row| &mut row.gpus);
        for cell in cells.filter(|cell| cell.needs_architecture.is_some() && Some(&cell.gpu) != self.gpu.as_ref()) {
            cell.runs = Runs::Unknown;
            cell.why = Some("the image's other platforms were not read; add --platform all".into());
        }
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
            transports: Vec::new(),
            environments: Vec::new(),
            runs_on: Vec::new(),
            gpu: None,
            findings: Vec::new(),
            unjudged: Vec::new(),
            waived: Vec::new(),
            baselined: Vec::new(),
            unjudged_in_baseline: Vec::new(),
            fabrics: Vec::new(),
            traces: Traces::default(),
        }
    }

    /// `findings` are the assessment's, less those that were `waived`.
    pub(crate) fn new(
        name: &str,
        assessment: &Assessment,
        targets: &Targets,
        findings: &[policy::Finding],
        waived: Vec<(policy::Finding, String)>,
    ) -> Self {
        let columns = assessment.table(targets);
        let run = assessment.reported();
        let view = &assessment.mounted.view;
        let place = &assessment.mounted.scenario.place;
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
            digest: view.origin.digest().map(ToString::to_string).unwrap_or_default(),
            platform: view.config.platform.to_string(),
            target: assessment.mounted.scenario.place.label(),
            target_reason: assessment.inferred.clone(),
            published_index: match &*view.origin {
                Origin::Layers { trusted: Some((registry, layers)), .. } => {
                    Some(Trusted { registry: registry.clone(), layers: *layers })
                }
                _ => None,
            },
            process: ProcessReport::of(assessment),
            lacks_env: view.origin.lacks_env(),
            launch: assessment.starts.start,
            judged: Judged::of(assessment),
            stacks: run.nccl_stacks().enumerate().map(|(at, nccl)| Stack::new(nccl, columns, at)).collect(),
            transports: TransportRow::all(run, columns),
            runs_on: runs_on(targets, place, &run.facts),
            gpu: place.gpu.as_ref().map(|gpu| gpu.name.clone()),
            environments: run.facts.iter().filter_map(Environment::of).collect(),
            findings: findings.iter().map(|finding| Finding::in_image(finding, view)).collect(),
            unjudged: assessment.all_unjudged(),
            waived: waived.into_iter().map(Finding::waived).collect(),
            baselined: Vec::new(),
            unjudged_in_baseline: Vec::new(),
            fabrics: columns.iter().map(fabric).collect(),
            traces: Traces::of(assessment),
        };
        report.drop_doubts_set_aside();
        report
    }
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Judged {
    /// The ways to start the job whose faults count.
    pub starts: Vec<Route>,
    /// `system` and each Python environment, with or without NCCL.
    pub environments: Vec<String>,
}

impl Judged {
    pub fn of(assessment: &Assessment) -> Self {
        let pythons = assessment.reported().mounted.inventory.pythons.iter().map(|python| python.name.clone());
        Self {
            starts: assessment.starts.routes.iter().filter(|taken| taken.counts).map(|taken| taken.route).collect(),
            environments: [SYSTEM.to_owned()].into_iter().chain(pythons).collect(),
        }
    }
}

impl ImageReport {
    /// After findings have been waived or found in a baseline.
    pub(super) fn drop_doubts_set_aside(&mut self) {
        let is_live =
            |fingerprint: &String| self.findings.iter().any(|finding: &Finding| finding.fingerprint == *fingerprint);
        self.unjudged.retain(|entry| entry.finding.as_ref().is_none_or(is_live));
    }
}
