//! The report on a whole run.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::SCHEMA;
use super::fleet::{Fleet, Images};
use super::host::HostReport;
use super::image::ImageReport;
use super::log::LogReport;
use super::pod::PodReport;
use super::stack::Outcome;
use crate::base::doubt::Unjudged;
use crate::base::explained::Explained;
use crate::base::text::printable;
use crate::nccl::Readiness;
use crate::policy::Threshold;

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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) logs: Vec<LogReport>,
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
    /// The cause and what to try, in one line.
    pub message: String,
    /// The same for a terminal. A report that was read from a file lacks it.
    #[serde(skip)]
    explained: Option<Explained>,
}

impl Unread {
    pub fn new(reference: &str, error: &anyhow::Error) -> Self {
        let explained = Explained::of(error.as_ref());
        Self { reference: reference.to_owned(), message: explained.one_line(), explained: Some(explained) }
    }

    pub fn one_line(&self) -> String {
        printable(&self.message)
    }

    pub fn explained(&self) -> Explained {
        self.explained.clone().unwrap_or_else(|| Explained { cause: self.message.clone(), notes: Vec::new() })
    }
}

impl Report {
    pub(crate) fn empty() -> Self {
        Self {
            schema: SCHEMA,
            images: Vec::new(),
            pods: Vec::new(),
            hosts: Vec::new(),
            logs: Vec::new(),
            skipped: Vec::new(),
            errors: Vec::new(),
            fleet: None,
        }
    }

    /// Whether it gives exit code 1.
    pub(crate) fn fails(&self, threshold: Threshold) -> bool {
        let images = || self.images.iter().chain(self.pods.iter().map(|pod| &pod.image));
        let has_gaps = !self.skipped.is_empty()
            || images().any(|image| !image.unjudged.is_empty())
            || self.logs.iter().any(|log| !log.unjudged.is_empty());
        let of_hosts = self.hosts.iter().flat_map(|host| &host.findings);
        let mut findings = images()
            .flat_map(|image| &image.findings)
            .chain(of_hosts)
            .chain(self.logs.iter().flat_map(|log| &log.findings));
        has_gaps && threshold.counts_unknown || findings.any(|finding| finding.fails(threshold))
    }
}

impl Report {
    /// Puts the entries in order, so that the report does not depend on who judged what, and sums them up.
    pub(crate) fn summed_up(mut self, scan: String, shard: Option<(u32, u32)>, skipped: Images) -> Self {
        self.images.sort_by(|a, b| a.reference.cmp(&b.reference));
        self.errors.sort_by(|a: &Unread, b| a.reference.cmp(&b.reference));
        self.errors.dedup_by(|a, b| a.reference == b.reference);
        let mut fleet = Fleet { scan, shard, skipped, ..Fleet::default() };
        fleet.images = self.images.chunk_by(|a, b| a.reference == b.reference).count();
        for entries in self.images.chunk_by(|a, b| a.reference == b.reference) {
            let cells = entries.iter().flat_map(|image| &image.runs_on).flat_map(|row| &row.gpus);
            for gpu in cells.map(|cell| &cell.gpu).collect::<IndexSet<_>>() {
                // The machine gets the platform that is its own.
                let cells = entries.iter().filter_map(|image| image.on_gpu(gpu));
                let Some(cell) = cells.min_by_key(|cell| (cell.needs_architecture.is_some(), cell.runs)) else {
                    continue;
                };
                fleet
                    .gpus
                    .entry(gpu.clone())
                    .or_default()
                    .entry(cell.runs)
                    .or_default()
                    .insert(entries[0].reference.clone());
            }
        }
        for image in &self.images {
            let versions =
                image.stacks.iter().map(|stack| stack.nccl_version()).chain(image.stacks.is_empty().then_some("none"));
            versions.for_each(|version| {
                _ = fleet.nccl.entry(version.to_owned()).or_default().insert(image.reference.clone())
            });
            let judged = image.fabrics.iter().find(|fabric| fabric.judged);
            fleet.unknown.extend((!image.unjudged.is_empty()).then(|| image.reference.clone()));
            for stack in &image.stacks {
                let list = match (stack.outcome, judged.and_then(|fabric| stack.readiness.get(&fabric.target))) {
                    (Outcome::Fails, _) | (_, Some(Readiness::Fails)) => &mut fleet.fails,
                    (Outcome::Unknown, _) | (_, Some(Readiness::Unknown)) => &mut fleet.unknown,
                    (_, Some(Readiness::TcpFallback)) => &mut fleet.tcp_fallback,
                    _ => continue,
                };
                list.insert(image.reference.clone());
            }
        }
        Self { fleet: Some(fleet), ..self }
    }
}
