//! One node.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::finding::{Finding, Proposal};
use crate::base::text::counted;
use crate::host::{Device, Node, config_space};
use crate::policy::{self, Severity};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostReport {
    pub name: String,
    pub summary: String,
    #[serde(rename = "virtual")]
    is_virtual: bool,
    driver: Option<String>,
    gpus: Vec<Value>,
    nics: Vec<Value>,
    bridges: Vec<Value>,
    /// For each GPU and NIC, its distance from each GPU.
    pub matrix: IndexMap<String, IndexMap<String, String>>,
    pub findings: Vec<Finding>,
    pub waived: Vec<Finding>,
    pub baselined: Vec<Finding>,
}

pub fn with_command(finding: &policy::Finding) -> Finding {
    let command = finding.command.clone().filter(|_| finding.severity > Severity::Note);
    Finding {
        fix: command.map(|command| Proposal { actions: vec![command], is_unsafe: false, described: false }),
        ..Finding::from(finding)
    }
}

fn link(device: Option<&Device>) -> Value {
    device.and_then(|device| device.link().ok()).map(|(most, now)| json!({ "max": most, "current": now })).into()
}

impl HostReport {
    pub fn new(node: &Node, findings: Vec<Finding>, waived: Vec<Finding>) -> Self {
        let gpus = node.gpus.iter().map(|gpu| {
            let persistence = gpu.persistence.as_ref().ok();
let link = link(node.device(&gpu.address));
            json!({ "name": gpu.name, "address": gpu.address, "model": gpu.model, "persistence": persistence, "nvlinks": gpu.nvlinks.len(), "link": link })
        });
        let nics = node.nics.iter().map(|nic| {
            let ports = nic.ports.iter().map(|it| json!({ "state": it.state.as_ref().ok(), "gbps": it.rate.as_ref().ok(), "link_layer": it.link_layer }));
            let link = link(nic.address.as_ref().and_then(|address| node.device(address)));
            json!({ "name": nic.name, "address": nic.address, "provider": nic.provider, "firmware": nic.firmware, "ports": ports.collect::<Value>(), "link": link })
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
            json!({ "address": bridge.address, "acs": acs, "link": link(Some(bridge)) })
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
