//! The signs by which a pod shows a target.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Deserialize;

use super::placement::{Link, Placement};
use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;

pub static NODES: LazyLock<Nodes> = LazyLock::new(|| built_in(include_str!("../../rules/nodes.toml")));

/// Any one of these shows that a pod is meant for the target.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Signs {
    /// Resources that it asks for.
    resources: Vec<Glob>,
    /// The DRA device classes of its claims.
    device_classes: Vec<Glob>,
    /// Networks that its annotations attach it to.
    networks: Vec<Glob>,
    /// Words, in lower case, in a claim's conditions or in the name of a resource, network or device class that no
    /// object describes. A word is a run of letters.
    device_words: Vec<Glob>,
    /// Kinds of RDMA device, as an SR-IOV policy or a network object gives them.
    rdma_links: Vec<Link>,
    /// The names or repositories of other containers in the pod.
    sidecars: Vec<Glob>,
    /// Paths at which it mounts a folder of the node.
    host_mounts: Vec<String>,
    /// Paths on the node that it mounts.
    host_paths: Vec<Glob>,
    /// Labels that it requires of its node, each with the values that count.
    node_labels: BTreeMap<String, Vec<Glob>>,
    /// Instance types in lower case, under any label that holds one.
    instance_types: Vec<Glob>,
    /// Instance families in lower case, under any label that holds one.
    instance_families: Vec<String>,
    /// Names such as `h100`. They count as whole words in any label that holds a GPU's model or an instance type.
    gpu_models: Vec<String>,
    /// `NAME=value`, set anywhere in the manifest. These name the fabric only if nothing else does.
    variables: Vec<Glob>,
    /// `NAME=value`. With one of these set, no variable is a sign.
    unless_variables: Vec<Glob>,
    /// Device files of the node that it mounts. These give it the device of whichever fabric its node has, and name
    /// the fabric only if nothing else does.
    device_files: Vec<Glob>,
    /// Not a sign: a container that is not privileged has the fabric's device only if it shows that.
    pub(super) device_must_be_requested: bool,
    /// Not a sign: the architecture that such nodes have, for a pod that names none.
    pub(super) architecture: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Nodes {
    type_labels: Vec<String>,
    type_prefixes: Vec<String>,
    family_labels: Vec<String>,
    pub size_labels: Vec<String>,
    gpu_labels: Vec<String>,
    pub node: Vec<NodeKind>,
}

/// Nodes that have no target of their own.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct NodeKind {
    pub targets: Vec<String>,
    #[serde(default)]
    pub fabric_is: Presence,
    pub shown_by: Signs,
}

/// How far a kind of node tells that its pods use its fabric. `rules/nodes.toml` explains each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Presence {
    Granted,
    #[default]
    Essential,
    Optional,
    Possible,
}

/// What a label holds, the most telling first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holds {
    Type,
    Family,
    Gpu,
    Other,
}

impl Nodes {
    pub fn holds(&self, label: &str) -> Holds {
        let groups =
            [(&self.type_labels, Holds::Type), (&self.family_labels, Holds::Family), (&self.gpu_labels, Holds::Gpu)];
        let group = groups.into_iter().find(|(labels, _)| labels.iter().any(|known| known == label));
        group.map_or(Holds::Other, |(_, holds)| holds)
    }

    pub fn usual_type_label(&self) -> &str {
        &self.type_labels[0]
    }

    pub fn usual_gpu_label(&self) -> &str {
        &self.gpu_labels[0]
    }
}

/// One label of a node, with its value in the forms that signs are compared with.
pub struct Label<'a> {
    key: &'a str,
    value: &'a str,
    holds: Holds,
    lower: String,
    /// With a hyphen for each mark.
    words: String,
}

impl<'a> Label<'a> {
    pub fn new(key: &'a str, value: &'a str) -> Self {
        let lower = value.to_lowercase();
        let bare = NODES.type_prefixes.iter().find_map(|prefix| lower.strip_prefix(prefix)).unwrap_or(&lower);
        let words = bare.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Self { key, value, holds: NODES.holds(key), lower: bare.to_owned(), words }
    }

    /// Vendors join a count or `ib` to the model: `gd-8xh100ib-i128`, `gpu-h100x8`.
    fn has_model(&self, model: &str) -> bool {
        let is_digit = |c: char| c.is_ascii_digit();
        self.words.match_indices(model).any(|(at, _)| {
            let before = self.words[..at].rsplit('-').next().unwrap_or_default();
            let after = self.words[at + model.len()..].split('-').next().unwrap_or_default();
            let starts = before.is_empty() || before.strip_suffix('x').is_some_and(|count| count.ends_with(is_digit));
            let is_counted = after.strip_prefix('x').is_some_and(|count| count.starts_with(is_digit));
            starts && (["", "ib"].contains(&after) || is_counted)
        })
    }
}

impl Signs {
    pub fn reads(&self, label: &str) -> bool {
        self.node_labels.contains_key(label)
    }

    pub fn are_in_label(&self, label: &Label) -> bool {
        self.node_labels.get(label.key).is_some_and(|globs| Glob::any(globs, label.value))
            || label.holds == Holds::Type && Glob::any(&self.instance_types, &label.lower)
            || label.holds == Holds::Family && self.instance_families.contains(&label.lower)
    }

    pub fn name_gpu_in(&self, label: &Label) -> bool {
        label.holds != Holds::Other && self.gpu_models.iter().any(|model| label.has_model(model))
    }

    pub fn are_in_devices(&self, pod: &Placement) -> bool {
        let devices = &pod.devices;
        let has_word = |text: &String| {
            let lower = text.to_lowercase();
            lower.split(|c: char| !c.is_ascii_alphabetic()).any(|word| Glob::any(&self.device_words, word))
        };
        any_matches(&self.resources, &devices.resources)
            || any_matches(&self.device_classes, &devices.classes)
            || any_matches(&self.networks, &devices.networks)
            || any_matches(&self.sidecars, &pod.sidecars)
            || self.rdma_links.iter().any(|link| devices.links.contains(link))
            || !self.device_words.is_empty() && devices.descriptions.iter().any(has_word)
    }

    pub fn are_in_mounts(&self, pod: &Placement) -> bool {
        self.host_mounts.iter().any(|at| pod.host_mounts.contains_key(at))
            || any_matches(&self.host_paths, pod.host_mounts.values())
    }

    pub fn are_in_device_files(&self, pod: &Placement) -> bool {
        any_matches(&self.device_files, pod.host_mounts.values())
    }

    pub fn are_in_variables(&self, pod: &Placement) -> bool {
        let is_set = |glob: &Glob| match glob.literal_start().split_inclusive('=').next().filter(|it| it.ends_with('='))
        {
            Some(name) => pod.variables.lines().rfind(|line| line.starts_with(name)).is_some_and(|it| glob.matches(it)),
            None => pod.variables.lines().any(|line| glob.matches(line)),
        };
        self.variables.iter().any(is_set) && !self.unless_variables.iter().any(is_set)
    }
}

fn any_matches<'a>(globs: &[Glob], texts: impl IntoIterator<Item = &'a String>) -> bool {
    !globs.is_empty() && texts.into_iter().any(|text| Glob::any(globs, text))
}
