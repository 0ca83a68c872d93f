//! What a pod says of where a container will run.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::base::doubt::Unjudged;

/// The values that each label of a node may have. An empty value stands for any.
pub type NodeLabels = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    /// One for each kind of node that the pod may land on.
    pub nodes: Vec<NodeLabels>,
    pub devices: Devices,
    /// Texts that may name its GPU: its resource, and the products that its claims choose from.
    pub gpu_models: BTreeSet<String>,
    /// The node's path for each path at which it mounts one.
    pub host_mounts: BTreeMap<String, String>,
    /// The names and repositories of the containers beside it.
    pub sidecars: BTreeSet<String>,
    /// A line `NAME=value` for each that the manifest sets for its job: in `env`, a mounted file or a command.
    pub variables: String,
    pub span: Span,
    pub has_gpus: bool,
    pub is_privileged: bool,
    pub is_on_host_network: bool,
    pub gaps: Vec<Gap>,
}

/// What a container is given, by any of the ways to ask.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Devices {
    pub resources: BTreeSet<String>,
    pub networks: BTreeSet<String>,
    pub classes: BTreeSet<String>,
    /// The kinds of RDMA device that other objects, such as an SR-IOV policy, say it gets.
    pub links: BTreeSet<Link>,
    /// Texts that only their words can tell about: names that no object describes, and the conditions of claims.
    pub descriptions: BTreeSet<String>,
    /// It has a resource or a network that may be a NIC.
    pub has_others: bool,
    /// It has a claim whose devices cannot be seen.
    pub has_unseen: bool,
}

impl Devices {
    pub fn extend(&mut self, other: &Self) {
        self.resources.extend(other.resources.iter().cloned());
        self.networks.extend(other.networks.iter().cloned());
        self.classes.extend(other.classes.iter().cloned());
        self.links.extend(&other.links);
        self.descriptions.extend(other.descriptions.iter().cloned());
        self.has_others |= other.has_others;
        self.has_unseen |= other.has_unseen;
    }
}

/// A kind of RDMA device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    Infiniband,
    Ethernet,
    /// One of GKE's networks whose device mode is RDMA.
    Gke,
}

/// On how many nodes a container's job runs. Replicas that do not work together are jobs of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Span {
    One,
    #[default]
    Unknown,
    Many,
}

/// Something about a container that the input leaves open.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gap {
    pub unjudged: Unjudged,
    pub matters: Matters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Matters {
    Always,
    WithoutFabric,
    WithoutGpu,
    WithoutFabricOrGpu,
}

impl Placement {
    /// One line of `variables`. A value is no path, so a glob's `*` must not stop at a slash in it.
    pub fn setting(name: &str, value: &str) -> String {
        format!("{name}={value}").replace(['/', '\n'], "_") + "\n"
    }

    /// About the memory that it takes.
    pub fn size(&self) -> usize {
        let devices = &self.devices;
        let labels = self.nodes.iter().flatten().flat_map(|(label, values)| values.iter().chain([label]));
        let sets = [
            &devices.resources,
            &devices.networks,
            &devices.classes,
            &devices.descriptions,
            &self.sidecars,
            &self.gpu_models,
        ];
        let pairs = self.host_mounts.iter().flat_map(|(key, value)| [key, value]);
        let gaps = self.gaps.iter().flat_map(|gap| [&gap.unjudged.what, &gap.unjudged.doubt.why]);
        labels
            .chain(sets.into_iter().flatten())
            .chain(pairs)
            .chain(gaps)
            .chain([&self.variables])
            .map(|text| text.len() + 64)
            .sum()
    }
}
