//! What `rules/transports.toml` knows. That file explains the keys.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;
use crate::base::version::Range;

pub static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/transports.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Data {
    pub stock_variables: Vec<String>,
    pub verbs_providers: BTreeMap<String, Vec<String>>,
    #[serde(rename = "use")]
    pub signs: BTreeMap<String, Signs>,
    pub ucx: Ucx,
    pub nixl: Nixl,
    pub nvshmem: Nvshmem,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Signs {
    pub variables: Vec<String>,
    pub words: Vec<String>,
    pub packages: Vec<Glob>,
    pub optional_for: Vec<Glob>,
    pub linked_by: Vec<Glob>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Ucx {
    pub aliases: BTreeMap<String, Vec<String>>,
    pub devices: BTreeMap<String, Device>,
    pub socket_devices: Vec<Glob>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Device {
    pub module: String,
    #[serde(default)]
    pub may_load: Vec<String>,
    pub transports: Vec<String>,
    pub name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Nixl {
    pub opened_by: Vec<String>,
    pub c_library: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Nvshmem {
    pub module_suffixes: Vec<Suffix>,
    pub use_ibgda: Vec<Glob>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Suffix {
    pub releases: Range,
    pub suffix: String,
}
