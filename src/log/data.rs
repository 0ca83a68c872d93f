//! What `rules/log.toml` knows. That file explains the keys.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::base::pattern::{Glob, Regex};
use crate::base::toml_file::built_in;

pub static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/log.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Data {
    pub own_variables: Vec<Glob>,
    pub tcp: Vec<Glob>,
    pub target: Vec<TargetSigns>,
    pub line: Vec<Meaning>,
    pub causes: BTreeMap<String, Vec<Glob>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TargetSigns {
    pub name: String,
    pub values: Vec<Glob>,
    pub nodes: Vec<Glob>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Meaning {
    pub start: String,
    pub pattern: Regex,
    pub value: Option<Aspect>,
    pub clue: Option<ClueKind>,
    pub otherwise: Option<String>,
    pub becomes: Option<String>,
    #[serde(default)]
    pub counts_from_zero: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Aspect {
    Nccl,
    Plugin,
    PluginRelease,
    PluginFile,
    Libfabric,
    Network,
    Provider,
    Nics,
    Gpudirect,
    Driver,
}

impl Aspect {
    /// Each with what reports call it.
    pub const ALL: [(Self, &str); 10] = [
        (Self::Nccl, "NCCL"),
        (Self::Plugin, "net plugin"),
        (Self::PluginRelease, "plugin's release"),
        (Self::PluginFile, "plugin's file"),
        (Self::Libfabric, "libfabric"),
        (Self::Network, "network"),
        (Self::Provider, "provider"),
        (Self::Nics, "NICs"),
        (Self::Gpudirect, "GPUDirect"),
        (Self::Driver, "driver's CUDA"),
    ];

    pub fn title(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClueKind {
    PluginAbsent,
    PluginUnloadable,
    NoVerbs,
    NoDevice,
    NoGpudirect,
    /// Any line that NCCL wrote at the level WARN.
    Warning,
}
