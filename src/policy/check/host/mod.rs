//! Checks on a node.

mod pci;
mod rdma;
mod system;

use schemars::JsonSchema;
use serde::Deserialize;

use super::verdict::Verdict;
use crate::base::pattern::Regex;
use crate::base::text::shortened;
use crate::host::{Node, Probe, Usual};
use crate::policy::evidence::Evidence;
use crate::policy::observation::Observation;

pub struct HostContext<'a> {
    pub node: &'a Node,
    pub probe: &'a Probe,
    /// Among all the nodes of the run.
    pub usual: &'a Usual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Host {
    HasGpus,
    /// No bridge between a GPU and a peer under its switch redirects.
    AcsOff,
    IommuPassesThrough,
    /// There is a peer memory module, or what DMA-BUF needs.
    Gpudirect,
    Persistence,
    PortsActive,
    /// No RDMA port is slower than its siblings.
    PortsAlike,
    /// Each PCIe link to a GPU or NIC runs as both its ends allow.
    LinksFull,
    NicsNear,
    EfaComplete,
    MemoryLockable,
    /// It is like most of the nodes that were given.
    LikeTheRest,
}

/// A file of the node, such as one in sysfs. With the path alone, it must exist.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostFile {
    path: String,
    /// Its first 16 KiB are searched.
    matches: Option<Regex>,
}

/// What a check found, and what it could not read. Each unread thing might have been a fault.
#[derive(Default)]
struct Found {
    faults: Vec<Observation>,
    gaps: Vec<String>,
}

impl Found {
    fn known<T>(&mut self, fact: Result<T, impl ToString>) -> Option<T> {
        fact.map_err(|cause| self.gaps.push(cause.to_string())).ok()
    }

    fn verdict(self, question: &str) -> Verdict {
        let more = self.gaps.len().checked_sub(4).map(|more| format!("and {} more", more + 1));
        let lines = self.gaps.into_iter().take(3).chain(more).map(Evidence::line).collect::<Vec<_>>();
        let unknown =
            (!lines.is_empty()).then(|| Observation::new("unknown", format!("cannot tell {question}")).lines(lines));
        match unknown {
            Some(unknown) if self.faults.is_empty() => Verdict::Unknown(unknown),
            unknown => Verdict::faults(Some(
                self.faults.into_iter().chain(unknown.map(|it| Observation { is_unknown: true, ..it })),
            )),
        }
    }
}

impl HostContext<'_> {
    pub fn analyse(&self, check: Host) -> Verdict {
        let node = self.node;
        let mut found = Found::default();
        let (question, analysis): (&str, fn(&Node, &mut Found)) = match check {
            Host::LikeTheRest => return Verdict::faults(Some(system::differences(node, self.usual))),
            Host::HasGpus => ("which GPUs it has", system::gpus),
            _ if node.gpus.is_empty() => return Verdict::NotApplicable,
            Host::AcsOff => ("whether ACS redirects peer-to-peer traffic", pci::acs),
            Host::IommuPassesThrough => ("the IOMMU's mode", pci::iommu),
            Host::LinksFull => ("whether each PCIe link has its full width and speed", pci::links),
            Host::NicsNear => ("whether each GPU has a near NIC", pci::nearness),
            Host::Gpudirect => ("whether GPUDirect RDMA is available", rdma::gpudirect),
            Host::PortsActive => ("whether each RDMA port is active", rdma::down_ports),
            Host::PortsAlike => ("the rate of each RDMA port", rdma::slow_ports),
            Host::EfaComplete => ("whether it has all its EFA devices", rdma::efa),
            Host::Persistence => ("whether persistence mode is on", system::persistence),
            Host::MemoryLockable => ("the limit on locked memory", system::locked_memory),
        };
        analysis(node, &mut found);
        found.verdict(question)
    }

    pub fn has_file(&self, HostFile { path, matches }: &HostFile) -> Verdict {
        let read = if matches.is_some() { self.probe.text(path) } else { self.probe.real(path) };
        let fact = |text: String| Observation::fact(path, text).at(path);
        match (read, matches) {
            (Ok(text), Some(pattern)) => {
                Verdict::holds(pattern.0.is_match(&text), fact(format!("{path} says {:?}", shortened(&text, 160))))
            }
            (Ok(_), None) => Verdict::holds(true, fact(format!("{path} exists"))),
            (Err(gap), _) if gap.is_absent => Verdict::holds(false, fact(gap.to_string())),
            (Err(gap), _) => Verdict::Unknown(fact(gap.to_string())),
        }
    }
}
