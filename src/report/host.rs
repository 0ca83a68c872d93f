//! One node.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::finding::{Finding, Proposal};
use crate::base::text::counted;
use crate::host::{Device, Link, Node, Port, config_space};
use crate::policy::{self, Severity};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostReport {
    pub name: String,
    pub summary: String,
    #[serde(rename = "virtual")]
    is_virtual: bool,
    driver: Option<String>,
    gpus: Vec<GpuReport>,
    nics: Vec<NicReport>,
    bridges: Vec<BridgeReport>,
    /// For each GPU and NIC, its distance from each GPU.
    pub matrix: IndexMap<String, IndexMap<String, String>>,
    pub findings: Vec<Finding>,
    pub waived: Vec<Finding>,
    pub baselined: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct GpuReport {
    name: String,
    address: String,
    model: Option<String>,
    persistence: Option<bool>,
    nvlinks: usize,
    link: Option<LinkReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct NicReport {
    name: String,
    address: Option<String>,
    provider: Option<String>,
    firmware: Option<String>,
    ports: Vec<PortReport>,
    link: Option<LinkReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct PortReport {
    state: Option<String>,
    gbps: Option<f32>,
    link_layer: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct BridgeReport {
    address: String,
    acs: Option<String>,
    link: Option<LinkReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct LinkReport {
    max: Link,
    current: Link,
}

pub fn with_command(finding: &policy::Finding) -> Finding {
    let command = finding.command.clone().filter(|_| finding.severity > Severity::Note);
    Finding {
        fix: command.map(|command| Proposal { actions: vec![command], is_unsafe: false, described: false }),
        ..Finding::from(finding)
    }
}

fn link(device: Option<&Device>) -> Option<LinkReport> {
    device?.link().ok().map(|(max, current)| LinkReport { max, current })
}

impl HostReport {
    pub fn new(node: &Node, findings: Vec<Finding>, waived: Vec<Finding>) -> Self {
        let gpus = node.gpus.iter().map(|gpu| GpuReport {
            name: gpu.name.clone(),
            address: gpu.address.clone(),
            model: gpu.model.clone(),
            persistence: gpu.persistence.clone().ok(),
            nvlinks: gpu.nvlinks.len(),
            link: link(node.device(&gpu.address)),
        });
        let port = |port: &Port| PortReport {
            state: port.state.clone().ok(),
            gbps: port.rate.clone().ok(),
            link_layer: port.link_layer.clone(),
        };
        let nics = node.nics.iter().map(|nic| NicReport {
            name: nic.name.clone(),
            address: nic.address.clone(),
            provider: nic.provider.map(str::to_owned),
            firmware: nic.firmware.clone(),
            ports: nic.ports.iter().map(port).collect(),
            link: link(nic.address.as_ref().and_then(|address| node.device(address))),
        });
        let ends = node
            .gpus
            .iter()
            .map(|gpu| (&gpu.name, Some(gpu.address.as_str())))
            .chain(node.nics.iter().map(|nic| (&nic.name, nic.address.as_deref())));
        let above: BTreeSet<&String> =
            ends.clone().filter_map(|(_, address)| node.device(address?)).flat_map(|device| &device.above).collect();
        let bridges = above.into_iter().filter_map(|address| node.device(address)).map(|bridge| {
            let acs = bridge
                .details
                .as_ref()
                .and_then(|details| details.acs.clone().ok())
                .map(|it| it.map_or("none".into(), config_space::acs_flags));
            BridgeReport { address: bridge.address.clone(), acs, link: link(Some(bridge)) }
        });
        let row =
            |address| node.gpus.iter().map(|gpu| (gpu.name.clone(), node.distance(gpu, address).to_string())).collect();
        let driver = node.driver.as_ref().ok().map(|driver| driver.version.to_string());
        let summary = [
            Some(match node.gpus.first().map(|gpu| gpu.model.as_deref().or(gpu.target)) {
                Some(Some(model)) => format!("{} × {model}", node.gpus.len()),
                Some(None) => counted(node.gpus.len(), "GPU"),
                None => "no GPU".into(),
            }),
            driver.as_ref().map(|version| format!("driver {version}")),
            Some(counted(node.nics.len(), "RDMA device")),
            node.instance.clone().or_else(|| node.is_virtual.then(|| "a virtual machine".into())),
        ];
        Self {
            name: node.name.clone(),
            summary: summary.into_iter().flatten().collect::<Vec<_>>().join(", "),
            is_virtual: node.is_virtual,
            driver,
            gpus: gpus.collect(),
            nics: nics.collect(),
            bridges: bridges.collect(),
            matrix: ends
                .filter(|_| !node.gpus.is_empty())
                .map(|(name, address)| (name.clone(), row(address)))
                .collect(),
            findings,
            waived,
            baselined: Vec::new(),
        }
    }
}
