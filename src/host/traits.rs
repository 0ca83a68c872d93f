//! What should be the same on all the nodes of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::Node;

/// For each trait: the commonest value, how many nodes have it, and how many tell that trait at all.
pub struct Usual(BTreeMap<&'static str, (String, usize, usize)>);

/// `8 × a, 1 × b`
fn tally(values: impl Iterator<Item = String>) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    let parts: Vec<String> = counts.iter().map(|(value, count)| format!("{count} × {value}")).collect();
    if parts.is_empty() { "none".into() } else { parts.join(", ") }
}

impl Node {
    /// Those that are not known are left out.
    fn traits(&self) -> impl Iterator<Item = (&'static str, String)> {
        let devices = || self.gpus.iter().filter_map(|gpu| self.device(&gpu.address));
        let ports = self.nics.iter().flat_map(|nic| &nic.ports).filter(|port| port.is_active());
        let firmware: BTreeSet<&str> = self.nics.iter().filter_map(|nic| nic.firmware.as_deref()).collect();
        let widths = devices()
            .map(|device| device.link().ok().map(|(_, now)| format!("x{}", now.width)))
            .collect::<Option<Vec<_>>>();
        let traits = [
            ("GPUs", self.bus.gap.is_none().then(|| tally(devices().map(|it| format!("{}:{}", it.vendor, it.id))))),
            ("GPU link widths", widths.filter(|it| !it.is_empty()).map(|widths| tally(widths.into_iter()))),
            (
                "NVLinks",
                Some(self.gpus.iter().map(|gpu| gpu.nvlinks.len()).sum::<usize>())
                    .filter(|count| *count > 0)
                    .map(|it| it.to_string()),
            ),
            ("driver", self.driver.as_ref().ok().map(|driver| driver.version.to_string())),
            ("kernel", self.kernel.as_ref().ok().map(ToString::to_string)),
            (
                "active RDMA ports",
                self.nic_gap.is_none().then(|| {
                    tally(ports.map(|port| port.rate.as_ref().map_or("?".into(), |rate| format!("{rate} Gb/s"))))
                }),
            ),
            ("NIC firmware", (!firmware.is_empty()).then(|| Vec::from_iter(firmware).join(", "))),
            (
                "peer memory module",
                self.has_peer_memory.as_ref().ok().map(|has| if *has { "loaded" } else { "not loaded" }.into()),
            ),
            ("instance type", self.instance.clone()),
        ];
        traits.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

impl Usual {
    pub fn among<'a>(nodes: impl Iterator<Item = &'a Node>) -> Self {
        let mut counts = BTreeMap::<&str, IndexMap<String, usize>>::new();
        nodes
            .flat_map(Node::traits)
            .for_each(|(name, value)| *counts.entry(name).or_default().entry(value).or_default() += 1);
        // In a tie, the value that came first.
        let commonest = |values: IndexMap<String, usize>| {
            let all = values.values().sum();
            values.into_iter().rev().max_by_key(|(_, count)| *count).map(|(value, count)| (value, count, all))
        };
        Self(counts.into_iter().filter_map(|(name, values)| Some((name, commonest(values)?))).collect())
    }

    /// For each trait in which the node differs: its name, and a line with both values.
    pub fn differences(&self, node: &Node) -> Vec<(&'static str, String)> {
        let differs = |(name, own): (&'static str, String)| {
            let (usual, count, all) = self.0.get(name).filter(|(usual, ..)| *usual != own)?;
            Some((name, format!("it has {own}, and {count} of {all} nodes have {usual}")))
        };
        node.traits().filter_map(differs).collect()
    }
}
